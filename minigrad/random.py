"""The default generator."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from .ops._random.draw import default_generator, manual_seed
from .ops._random.sampling import get_rng_state, initial_seed, seed, set_rng_state

__all__ = ["default_generator", "fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


@contextlib.contextmanager
def fork_rng(devices: Any = None, enabled: bool = True, device_type: str = "cuda") -> Iterator[None]:
    """After the `with` block the default generator, which serves every device, is as it was before."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)

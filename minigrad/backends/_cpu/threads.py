"""How many threads the CPU kernels use. NumPy's own BLAS threads are left as they are."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable

from . import cores

_count: int | None = None
_tell_pool: Callable[[int], None] | None = None


def _allowed() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return int(asked)
    return cores.usable()


def get_num_threads() -> int:
    """The number of threads that CPU kernels use.

    At first it is OMP_NUM_THREADS, or else one for each physical core that the process may run on, leaving out much
    slower cores, and no more than its cgroup's CPU quota. A process with a single core uses two of its hyperthreads.
    """
    global _count
    _count = _count or _allowed()
    return _count


def set_num_threads(count: int, /) -> None:
    """Set the number of threads that CPU kernels use."""
    global _count
    if operator.index(count) < 1:
        raise ValueError(f"set_num_threads: expected a positive number, got {count}")
    _count = operator.index(count)
    if _tell_pool:
        _tell_pool(_count)


def follow(tell_pool: Callable[[int], None]) -> None:
    """Keep the pool told of the number, from now on."""
    global _tell_pool
    _tell_pool = tell_pool
    tell_pool(get_num_threads())

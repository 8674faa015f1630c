"""Switches that each thread sets for itself."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._base.dtypes import dtype

if TYPE_CHECKING:
    from .dispatch_modes import DispatchMode


class _Modes(threading.local):
    grad_enabled = True
    autocast: Mapping[str, dtype] = {}  # for each type of device where it is on. Replaced, never changed.
    dispatch_modes: tuple[DispatchMode, ...] = ()
    transforms: tuple[Any, ...] = ()  # those of `minigrad.func` that this thread is inside, the outermost first


modes = _Modes()


class grad_mode:
    """Turns recording on or off for one `with` block."""

    __slots__ = ("before", "enabled")

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled

    def __enter__(self) -> None:
        self.before, modes.grad_enabled = modes.grad_enabled, self.enabled

    def __exit__(self, *exception: object) -> None:
        modes.grad_enabled = self.before


class autocast_mode:
    """Sets the whole of autocast's state for one `with` block: by default, off."""

    __slots__ = ("before", "state")

    def __init__(self, state: Mapping[str, dtype] = _Modes.autocast) -> None:
        self.state = state

    def __enter__(self) -> None:
        self.before, modes.autocast = modes.autocast, self.state

    def __exit__(self, *exception: object) -> None:
        modes.autocast = self.before

"""Switches that each thread sets for itself."""

from __future__ import annotations

import functools
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._base.dtypes import dtype
from .._base.interrupts import SafeExit

if TYPE_CHECKING:
    from .dispatch_modes import DispatchMode


class _Modes(threading.local):
    grad_enabled = True
    autocast: Mapping[str, dtype] = {}  # for each type of device where it is on. Replaced, never changed.
    dispatch_modes: tuple[DispatchMode, ...] = ()
    transforms: tuple[Any, ...] = ()  # those of `minigrad.func` that this thread is inside, the outermost first
    streams: Mapping[
        Any, Any
    ] = {}  # random generators, and the private ones that this thread draws from in their place


modes = _Modes()


class set_mode(SafeExit):
    """Sets one of the modes for one `with` block."""

    def __init__(self, name: str, value: Any) -> None:
        self.name, self.value = name, value

    def __enter__(self) -> None:  # type: ignore[override]
        self.close = functools.partial(setattr, modes, self.name, getattr(modes, self.name))
        modes.__dict__[self.name] = self.value


class grad_mode(set_mode):
    """Turns recording on or off for one `with` block."""

    def __init__(self, enabled: bool) -> None:
        self.name, self.value = "grad_enabled", enabled


class autocast_mode(set_mode):
    """Sets the whole of autocast's state for one `with` block: by default, off."""

    def __init__(self, state: Mapping[str, dtype] = _Modes.autocast) -> None:
        self.name, self.value = "autocast", state

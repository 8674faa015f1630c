"""Switches that each thread sets for itself."""

from __future__ import annotations

import threading


class _Modes(threading.local):
    grad_enabled = True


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

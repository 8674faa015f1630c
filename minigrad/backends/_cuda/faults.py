"""Errors that only a kernel can see. It notes the first in device memory, and the host raises it when it next waits."""

from __future__ import annotations

from typing import Any

import numpy as np

_BAD_INDEX, _BAD_LABEL, _ZERO_DIVISOR = 1, 2, 3  # any other kind is an error from `number_of`


class Faults:
    """The struct of this name in prelude.cuh, on one GPU."""

    def __init__(self, xp: Any) -> None:
        self.record = xp.zeros(3, np.int64)
        self._current_stream = xp.cuda.get_current_stream
        self._unread: set[int] = set()  # the streams that were given a kernel that can fault, and not waited for since
        self._errors: dict[int, tuple[type[Exception], str]] = {}

    def number_of(self, error: Exception) -> int:
        """The number that a kernel reports for this error to be raised. Equal errors share one."""
        number = hash(described := (type(error), str(error)))
        self._errors[number] = described
        return number

    def expect(self) -> None:
        """Note that a kernel that can fault has just been launched."""
        self._unread.add(self._current_stream().ptr)

    def retract(self) -> bool:
        """Take back what the current stream was to expect, since it only captured. Say whether there was any."""
        expected = (stream := self._current_stream().ptr) in self._unread
        self._unread.discard(stream)
        return expected

    def check(self, device: object, every_stream: bool = False) -> None:
        """Raise the fault, if there is one, and forget it. The current stream, or every one, has been waited for."""
        if not self._unread:
            return
        self._unread -= set(self._unread) if every_stream else {self._current_stream().ptr}
        kind, value, limit = self.record.get().tolist()
        if not kind:
            return
        self.record.fill(0)
        error, message = {
            _BAD_INDEX: (IndexError, f"out of range: index {value} is out of bounds for an axis with size {limit}"),
            _BAD_LABEL: (
                IndexError, f"cross_entropy: label {value} is out of range for {limit} classes; use 0 to {limit - 1}"
            ),
            _ZERO_DIVISOR: (ZeroDivisionError, "integer division by zero; convert with .float() to get inf"),
        }.get(kind) or self._errors[value]  # fmt: skip
        raise error(f"{message} (in an earlier op on {device}, whose results are not valid; the CPU shows which)")

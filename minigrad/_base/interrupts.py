"""`with` blocks that end properly wherever Ctrl-C lands.

Python raises KeyboardInterrupt only as a function starts, after a call into C, and as a loop goes round. So an
`__enter__` is safe if it makes its change last, by plain assignments. An `__exit__` written in Python is never safe,
since it can be stopped before its first line.
"""

from __future__ import annotations

import functools
import io
import opcode
import sys
from collections.abc import Callable, Iterator
from typing import Any


class SafeExit(io.IOBase):
    """A context manager that borrows the `__exit__` of files, which is in C and calls `close`. That must be C too."""

    closed = True  # or `close` would also be called when the block is freed
    close: Any


class always_runs:
    """Decorates an `__exit__`, which is run again if Ctrl-C stops it. So it must be safe to repeat until it is done.

    It is not told of the exception that ended the block.
    """

    def __init__(self, method: Callable[..., None]) -> None:
        self.method = method

    def __get__(self, manager: Any, owner: Any = None) -> Callable[..., None]:
        if manager is None:
            return self.method
        next(run := self._run(manager))
        block = SafeExit()
        block.close = functools.partial(next, run, None)
        return block.__exit__

    def _run(self, manager: Any) -> Iterator[None]:
        try:
            yield  # unlike a function, a generator can start inside a `try`
            self.method(manager)
        except KeyboardInterrupt:
            self.method(manager)
            raise


def made_for_with() -> bool:
    """Whether the object whose `__init__` asks is about to be entered, as in `with set_grad_enabled(False):`.

    Then it must leave its change to `__enter__`: nothing would undo it after a Ctrl-C between the two.
    """
    frame = sys._getframe(2)
    following = [opcode.opname[code] for code in frame.f_code.co_code[frame.f_lasti + 2 : frame.f_lasti + 32 : 2]]
    return next(name for name in following if name not in ("CACHE", "COPY")) in ("BEFORE_WITH", "LOAD_SPECIAL")

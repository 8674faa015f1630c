"""PyTorch's spelling of `minigrad.profile`, for its plain use in a `with` block."""

from __future__ import annotations

import contextlib
import enum
import os
from collections.abc import Iterable
from typing import Any, NoReturn, Self

from . import _debug

__all__ = ["ProfilerActivity", "profile", "record_function", "schedule", "tensorboard_trace_handler"]


class ProfilerActivity(enum.Enum):
    """A kind of device. Ops on every device are measured, whichever are named."""

    CPU = 0
    CUDA = 1


class profile:
    """Measures the ops within a `with` block. Shapes, memory, lines and layers are always recorded."""

    def __init__(
        self, *, activities: Iterable[ProfilerActivity] | None = None, record_shapes: bool = False,
        profile_memory: bool = False, with_stack: bool = False, with_modules: bool = False,
    ) -> None:  # fmt: skip
        self._profile = _debug.profile()

    def __enter__(self) -> Self:
        self._profile.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._profile.__exit__()

    def step(self) -> None:
        """Nothing: without a schedule every step is measured."""

    def key_averages(self) -> Self:
        """The totals of each op, for `table`."""
        return self

    def table(self, sort_by: str | None = None, row_limit: int = 100) -> str:
        """minigrad's own table, in the order that a key such as "cpu_time_total" or "cpu_memory_usage" asks."""
        order = "calls" if sort_by == "count" else "memory" if "memory" in (sort_by or "") else "time"
        return str(self._profile.table(sort_by=order, row_limit=None if row_limit < 0 else row_limit))

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """See `minigrad.profile`."""
        self._profile.export_chrome_trace(path)


class record_function(contextlib.nullcontext[None], contextlib.ContextDecorator):
    """A label that changes nothing: minigrad charges each op to its layer and its line."""

    def __init__(self, name: str, args: str | None = None) -> None:
        super().__init__()


def schedule(**options: Any) -> NoReturn:
    """An error that names what to use instead."""
    raise NotImplementedError("profiler.schedule: not supported; put only the steps to measure in `with profile():`")


def tensorboard_trace_handler(dir_name: str, **options: Any) -> NoReturn:
    """An error that names what to use instead."""
    raise NotImplementedError("profiler.tensorboard_trace_handler: not supported; use export_chrome_trace")

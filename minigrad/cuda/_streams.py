"""Streams and events. All of a GPU's work is in one queue, which keeps every order that several streams could ask."""

from __future__ import annotations

import contextlib
import time

from .._base import devices
from .._base.devices import DeviceLike
from ..backends._cuda import cuda_backend


class Stream:
    """A name for a GPU's one queue of work."""

    def __init__(self, device: DeviceLike | None = None, priority: int = 0) -> None:
        self.device = cuda_backend(None if device is None else devices.device(device).index).device

    def synchronize(self) -> None:
        """Wait for the GPU."""
        cuda_backend(self.device.index).synchronize()

    def wait_stream(self, stream: Stream) -> None:
        """Nothing to do: later work already waits for earlier work."""

    def wait_event(self, event: Event) -> None:
        """Nothing to do: an event has passed as soon as it is recorded."""


class Event:
    """A moment in a GPU's work. Recording one waits for the GPU, and reads the host's clock."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self._time: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Mark the end of the work that has been launched so far."""
        (stream or Stream()).synchronize()
        self._time = time.perf_counter()

    def synchronize(self) -> None:
        """Nothing to do: `record` has waited."""

    def query(self) -> bool:
        """True: `record` has waited."""
        return True

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to another."""
        if self._time is None or end_event._time is None:
            raise RuntimeError("elapsed_time: both events must be recorded first")
        return (end_event._time - self._time) * 1e3


def current_stream(device: DeviceLike | None = None) -> Stream:
    """A GPU's one queue of work."""
    return Stream(device)


default_stream = current_stream


def stream(stream: Stream | None) -> contextlib.AbstractContextManager[None]:
    """A `with` block that changes nothing, since every stream is the same queue."""
    return contextlib.nullcontext()

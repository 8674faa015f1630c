"""Copies from the host. CuPy stages each in pinned memory, which it holds until the GPU gets round to the copy."""

from __future__ import annotations

import collections
import threading
from typing import Any

import numpy as np

from .._interface import Array

MOST_PENDING = 256 << 20  # bytes, besides the latest copy
_LARGE = 1 << 16  # CUDA's queue is too short to hold many bytes in smaller copies


class Uploads:
    """Keeps a host that runs ahead of one GPU from pinning memory without bound."""

    def __init__(self, xp: Any) -> None:
        self._xp, self._lock = xp, threading.Lock()
        self._pending: collections.deque[tuple[Any, int]] = collections.deque()  # each copy's event and size
        self._bytes = 0

    def send(self, array: np.ndarray) -> Array:
        """A contiguous copy on the current GPU."""
        self._wait(MOST_PENDING)
        # CuPy does not stage memory that is pinned already, and before the copy the caller may have written to it.
        pinned = self._xp.cuda.pinned_memory.is_memory_pinned(array.ctypes.data)
        out = self._xp.asarray(array.copy() if pinned else array, order="C")
        if array.nbytes >= _LARGE:
            done = self._xp.cuda.Event(disable_timing=True)
            self._xp.cuda.get_current_stream().record(done)
            with self._lock:
                self._pending.append((done, array.nbytes))
                self._bytes += array.nbytes
        return out

    def release(self) -> None:
        """Wait for the copies, and give their pinned memory back."""
        self._wait(0)
        self._xp.cuda.alloc_pinned_memory(0)  # CuPy lets go of finished copies only when it is asked for more
        self._xp.get_default_pinned_memory_pool().free_all_blocks()

    def _wait(self, most: int) -> None:
        with self._lock:
            while self._pending:
                event, size = self._pending[0]
                if not event.done:
                    if self._bytes <= most:
                        return
                    event.synchronize()
                self._pending.popleft()
                self._bytes -= size

"""Reuses large buffers, because the page faults of fresh ones can cost a third of a training step."""

from __future__ import annotations

import contextlib
import functools
import math
import mmap
import sys
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

_SMALLEST = 1 << 16  # malloc recycles smaller blocks well
_HUGE = 1 << 22  # from here on, huge pages save most of the first faults
_MOST_IDLE = 1 << 30
_PRIVATE: dict[str, Any] = {} if sys.platform == "win32" else {"flags": mmap.MAP_PRIVATE}  # or a fork would share it

# No lock: a buffer can come back inside any allocation, by garbage collection. Each step below is atomic, and
# the byte counts only steer when to trim.
_idle: dict[int, list[mmap.mmap]] = {}
_lent: dict[int, tuple[weakref.ref, mmap.mmap]] = {}
_returned: deque[weakref.ref] = deque()
_idle_bytes = _lent_bytes = _peak_bytes = 0


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Like `np.empty`. A large array's memory comes back here when it and all its views are gone."""
    global _idle_bytes, _lent_bytes, _peak_bytes
    size = math.prod(shape) * dtype.itemsize
    if not _SMALLEST <= size <= _MOST_IDLE:
        return np.empty(shape, dtype)
    _collect()
    grain = 1 << (size.bit_length() - 3)  # four sizes to an octave, so that near misses share buffers
    size = -(-size // grain) * grain
    try:
        buffer = _idle[size].pop()
        _idle_bytes -= size
    except (KeyError, IndexError):
        _peak_bytes = max(_peak_bytes, _lent_bytes + size)
        _trim(min(_MOST_IDLE, _peak_bytes * 3 // 2 - _lent_bytes - size))
        try:
            buffer = mmap.mmap(-1, size, **_PRIVATE)
        except OSError:
            return np.empty(shape, dtype)  # which raises a MemoryError that gives the size
        if size >= _HUGE and hasattr(mmap, "MADV_HUGEPAGE"):
            with contextlib.suppress(OSError):  # a kernel built without huge pages
                buffer.madvise(mmap.MADV_HUGEPAGE)
    _lent_bytes += size
    array = np.ndarray(shape, dtype, buffer)
    # A callback written in Python swallows a Ctrl-C that arrives in it, so it is only for memory too great to wait.
    watcher = weakref.ref(array, _returned.append if _lent_bytes <= _MOST_IDLE else _take_back)
    _lent[id(watcher)] = watcher, buffer
    return array


def maker(shape: tuple[int, ...], dtype: np.dtype) -> Callable[[], np.ndarray]:
    """`empty` for one shape that is asked for again and again."""
    return functools.partial(np.empty if math.prod(shape) * dtype.itemsize < _SMALLEST else empty, shape, dtype)


def release() -> None:
    """Give all idle memory back to the system."""
    global _peak_bytes
    _collect()
    _trim(0)
    _peak_bytes = _lent_bytes


def _collect() -> None:
    while _returned:
        try:
            watcher = _returned.popleft()
        except IndexError:  # another thread took it
            break
        _take_back(watcher)


def _take_back(watcher: weakref.ref) -> None:
    global _idle_bytes, _lent_bytes
    buffer = _lent.pop(id(watcher))[1]
    size = len(buffer)
    _lent_bytes -= size
    if _idle_bytes + size <= _MOST_IDLE:
        _idle_bytes += size
        _idle[size] = same_size = _idle.pop(size, [])  # moved to the end: sizes stand in order of last use
        same_size.append(buffer)


def _trim(allowed: int) -> None:
    """Give the longest-unused sizes back to the system until at most `allowed` bytes are idle."""
    global _idle_bytes
    for size in list(_idle):
        if _idle_bytes <= allowed:
            return
        _idle_bytes -= size * len(_idle.pop(size, ()))
    _idle_bytes = 0

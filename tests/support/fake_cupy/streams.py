"""Streams, events and graphs. Work runs at once, unless its stream is capturing.

A capture runs nothing, keeps each launch's addresses and numbers as they are, and owns no memory. A transfer or a
wait spoils it.
"""

import ctypes
import functools
import itertools
import threading
import types
import weakref

from . import compiler

settings = types.SimpleNamespace(
    gpus=2, major=9, nvrtc=(13, 0), memory=1 << 32, stream=0, used=0, pinned=(),
    behind=False,  # whether an event is done only once it has been waited for
    staged=0, pooled=0,  # the bytes of pinned memory that uploads hold, and that they have given back
)  # fmt: skip
launched = []  # the names of kernels, and "graph", which a test may clear
_thread = threading.local()
_addresses = itertools.count(1 << 20, 8)
_launches = {}  # for each GPU, how many graphs it has been given


def get_device():
    return getattr(_thread, "device", 0)


def set_device(device):
    assert 0 <= device < 2
    _thread.device = device


def enqueue(work, *memories):
    """Give the current stream some work, which uses these blocks of memory."""
    captured = get_current_stream()._captured
    if captured is None:
        work()
    else:
        captured.append((work, [weakref.ref(memory) for memory in memories]))


def refuse_capture(what):
    if (stream := get_current_stream())._captured is not None:
        stream._spoilt = True
        raise RuntimeError(f"cudaErrorStreamCaptureUnsupported: {what} is not permitted when the stream is capturing")


class Event:
    def __init__(self, *, disable_timing=False):
        self._follows, self._waited = 0, False

    @property
    def done(self):
        return self._waited or not settings.behind

    def synchronize(self):
        self._waited = True


class Stream:
    def __init__(self, *, non_blocking=False):
        self.ptr, self._device, self._non_blocking = next(_addresses), get_device(), non_blocking
        self._captured, self._follows = None, 0  # the number of the last graph launch that it is ordered after

    def __enter__(self):
        assert self._device == get_device()
        _thread.streams = [*getattr(_thread, "streams", ()), self]
        return self

    def __exit__(self, *error):
        _thread.streams.pop()

    def record(self, event=None):
        event._follows = self._follows

    def wait_event(self, event):
        self._follows = max(self._follows, event._follows)

    def is_capturing(self):
        return self._captured is not None

    def begin_capture(self):
        assert self._non_blocking and self._captured is None, "any use of the default stream would spoil the capture"
        self._captured, self._spoilt = [], False
        self._keep = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._keep_product)
        _cublas().capture(ctypes.c_void_p(self.ptr), self._keep)

    def _keep_product(self, product):
        self._captured.append((functools.partial(_cublas().run_product, ctypes.c_void_p(product)), []))

    def end_capture(self):
        captured, self._captured = self._captured, None
        _cublas().capture(None, None)
        if self._spoilt:
            raise RuntimeError("cudaErrorStreamCaptureInvalidated")
        return Graph(captured)


class Graph:
    def __init__(self, captured):
        self._captured, self._device = captured, get_device()

    def launch(self, stream=None):
        assert stream is get_current_stream() and self._device == get_device(), "out of order with the caller's work"
        assert stream._follows == _launches.get(self._device, 0), "it could race with a graph on another stream"
        assert all(memory() for _, memories in self._captured for memory in memories), "the graph uses freed memory"
        stream._follows = _launches[self._device] = stream._follows + 1
        before = len(launched)
        for work, _ in self._captured:
            work()
        launched[before:] = ["graph"]


@functools.cache
def _cublas():
    return ctypes.CDLL(compiler.cublas_path())


@functools.cache
def _default_stream(device, ptr):
    stream = Stream()
    stream.ptr = ptr
    return stream


def get_current_stream():
    own = [stream for stream in getattr(_thread, "streams", ()) if stream._device == get_device()]
    return own[-1] if own else _default_stream(get_device(), settings.stream)

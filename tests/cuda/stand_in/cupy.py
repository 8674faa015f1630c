"""A strict stand-in for CuPy 14, over host memory. It has only what minigrad uses, and is no kinder than CuPy.

Arrays do almost no arithmetic and never turn into NumPy's. Fresh memory holds junk, with guard bytes on both sides.
An empty array has the null pointer and strides of 0.
`test_real_cupy.py` holds every public name and keyword here to the real wheel.
"""

import collections
import ctypes
import functools
import re
import threading
import types
import weakref

import numpy as np

from . import compiler

_GUARD, _JUNK = 256, 0xFF  # the junk is NaN as any float
_GPUS = 2
_counts = collections.Counter()  # of "uploads", "downloads", "waits" and "launches"
_launched = []  # the names of kernels, which a test may clear
_settings = types.SimpleNamespace(gpus=_GPUS, memory=1 << 32, stream=0, used=0, pinned=())
_thread = threading.local()
_one_launch = threading.Lock()


class _Memory:
    def __init__(self, size):
        if _settings.used + size > _settings.memory:
            raise _OutOfMemoryError(f"Out of memory allocating {size:,} bytes (allocated so far: {_settings.used:,}).")
        raw = np.full(size + 3 * _GUARD, _JUNK, np.uint8)
        start = _GUARD + -raw.ctypes.data % _GUARD
        self.bytes, self.device = raw[start : start + size], _get_device()
        self.guards = raw[start - _GUARD : start], raw[start + size : start + size + _GUARD]
        _settings.used += size
        weakref.finalize(self, _release, size)

    def is_intact(self):
        return self.guards[0].tobytes() == self.guards[1].tobytes() == bytes([_JUNK]) * _GUARD


def _release(size):
    _settings.used -= size


class ndarray:
    def __init__(self, host, memory):
        assert type(host) is np.ndarray
        self._host, self._memory = host, memory
        for name in "shape", "strides", "dtype", "size", "ndim", "itemsize", "nbytes":
            setattr(self, name, getattr(host, name))
        self.flags = types.SimpleNamespace(c_contiguous=host.flags.c_contiguous, f_contiguous=host.flags.f_contiguous)
        self.data = types.SimpleNamespace(ptr=host.ctypes.data if memory.bytes.size else 0, device_id=memory.device)

    def _derive(self, host):
        """A view, or the result of one of CuPy's kernels."""
        if not host.size or np.may_share_memory(host, self._memory.bytes):
            return ndarray(host, self._memory)
        return _computed(host, self)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __bool__(self):
        return bool(self.get())

    def __eq__(self, other):
        return _ufunc(np.equal, self, other)

    def __ne__(self, other):
        return _ufunc(np.not_equal, self, other)

    def __truediv__(self, other):
        return _ufunc(np.divide, self, other)

    def __len__(self):
        return len(self._host)

    def __getitem__(self, key):
        key = key if type(key) is tuple else (key,)
        assert all(part is None or part is ... or type(part) in (int, slice) for part in key), "CuPy wraps bad indices"
        return self._derive(self._host[key if ... in key else (*key, ...)])

    def __dlpack_device__(self):
        return 2, self.data.device_id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        _check_device(self)
        return self  # in place of a capsule

    @property
    def __cuda_array_interface__(self):
        return {"shape": self.shape, "typestr": self.dtype.str, "data": (self.data.ptr, False), "version": 3}

    def reshape(self, *shape, copy=None):
        return self._derive(self._host.reshape(*shape, copy=copy))

    def transpose(self, *axes):
        return self._derive(self._host.transpose(*axes))

    def swapaxes(self, axis1, axis2):
        return self._derive(self._host.swapaxes(axis1, axis2))

    def diagonal(self, offset=0, axis1=0, axis2=1):
        return self._derive(self._host.diagonal(offset, axis1, axis2))

    def view(self, dtype=None):
        return self._derive(self._host.view(self.dtype if dtype is None else dtype))

    def astype(self, dtype, *, copy=True):
        return self if dtype == self.dtype and not copy else _computed(self._host.astype(dtype), self)

    def fill(self, value):
        _check_device(self)
        self._host.fill(value)

    def get(self):
        _counts.update(["downloads", "waits"])
        return self._host.copy()

    def argmax(self, axis=None, *, keepdims=False):
        return _computed(_full_width(self).argmax(axis, keepdims=keepdims).astype(np.longlong), self)

    def argmin(self, axis=None, *, keepdims=False):
        return _computed(_full_width(self).argmin(axis, keepdims=keepdims).astype(np.longlong), self)

    def cumsum(self, axis=None):
        return _computed(_full_width(self).cumsum(axis), self)

    @np.errstate(all="ignore")
    def cumprod(self, axis=None):
        return _computed(_full_width(self).cumprod(axis), self)


def _check_device(x):
    assert type(x) is ndarray, f"CuPy does not take a {type(x).__name__} here"
    assert x.data.device_id == _get_device() or not x.size, "the array's GPU is not the current one"


def _full_width(x):
    _check_device(x)
    assert x.dtype.name not in ("float16", "bfloat16"), "CuPy's support for halves has gaps"
    return x._host


@np.errstate(all="ignore")
def _ufunc(function, *operands):
    return _computed(function(*[x if type(x) in (int, float) else _full_width(x) for x in operands]))


def _computed(values, *inputs):
    for x in inputs:
        _check_device(x)
    out = empty(np.shape(values), values.dtype)
    out._host[...] = values
    return out


def empty(shape, dtype=float):
    memory = _Memory(int(np.prod(shape, dtype=object)) * np.dtype(dtype).itemsize)
    return ndarray(memory.bytes.view(dtype).reshape(shape) if memory.bytes.size else np.empty(shape, dtype), memory)


def zeros(shape, dtype=float):
    out = empty(shape, dtype)
    out.fill(0)
    return out


def empty_like(prototype, dtype=None):
    order = sorted(range(prototype.ndim), key=lambda axis: -abs(prototype.strides[axis]))
    out = empty([prototype.shape[axis] for axis in order], prototype.dtype if dtype is None else dtype)
    return out.transpose(np.argsort(order))


def arange(start, *, dtype=None):
    return _computed(np.arange(start, dtype=dtype))


def asarray(a, dtype=None, order=None):
    if hasattr(a, "__cuda_array_interface__"):
        return getattr(a, "_array", a) if dtype is None else a.astype(dtype, copy=False)
    assert dtype is None
    assert type(a) is np.ndarray and order == "C"
    _counts["uploads"] += 1
    assert a.ctypes.data not in _settings.pinned, "CuPy would read this memory after returning"
    return _computed(a)


def from_dlpack(array):
    return array.__dlpack__(stream=1, max_version=(1, 0)).view()


def broadcast_to(array, shape):
    return array._derive(np.broadcast_to(array._host, shape))  # no flag of ours says that it is read-only


def argsort(a, axis=-1, kind=None):
    assert kind in (None, "stable")
    return _computed(np.argsort(_full_width(a), axis, kind="stable"), a)


def count_nonzero(a):
    return _computed(np.int64(np.count_nonzero(_full_width(a))))


def nonzero(a):
    _counts["waits"] += 1
    return tuple(_computed(index, a) for index in np.nonzero(_full_width(a)))


def _solver(name):
    """Where NumPy raises LinAlgError, CuPy by default gives no sign but NaN or inf."""

    def solve(*arrays, **options):
        hosts = [_full_width(x) for x in arrays]
        try:
            out = getattr(np.linalg, name)(*hosts, **options)
        except np.linalg.LinAlgError:
            out = np.full(hosts[-1].shape, np.nan, hosts[-1].dtype)
        return tuple(_computed(part) for part in out) if isinstance(out, tuple) else _computed(out)

    return solve


linalg = types.SimpleNamespace(
    solve=lambda a, b: _solver("solve")(a, b),
    cholesky=lambda a: _solver("cholesky")(a),
    slogdet=lambda a: _solver("slogdet")(a),
    svd=lambda a, full_matrices=True: _solver("svd")(a, full_matrices=full_matrices),
)


class RawKernel:
    def __init__(self, code, name):
        self._code, self._name, self._backwards = code, name, True
        body = re.search(rf"^KERNEL {name}\(.*?^}}", code, re.DOTALL | re.MULTILINE)[0]
        self._waits = bool(re.search(r"__syncthreads|EACH_BLOCK", body))

    @functools.cached_property
    def _compiled(self):
        library, kinds = compiler.kernels(self._code), (ctypes.c_int * 64)()
        count = getattr(library, f"describe_{self._name}")(kinds)
        assert sum(max(kind, 8) for kind in kinds[:count]) <= 4096, "too many bytes of arguments"
        return ctypes.cast(getattr(library, f"call_{self._name}"), ctypes.c_void_p), kinds[:count]

    def __call__(self, grid, block, args):
        (blocks,), (threads,), (call, kinds) = grid, block, self._compiled
        assert type(grid) is type(block) is type(args) is tuple
        assert 0 < blocks < 1 << 31 and 0 < threads <= 1024 and threads % 32 == 0
        values = [_argument(value, kind) for value, kind in zip(args, kinds, strict=True)]
        addresses = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        with _one_launch:
            _counts["launches"] += 1
            _launched.append(self._name)
            self._backwards = not self._backwards
            agreed = compiler.threads().launch(call, addresses, blocks, threads, self._waits, self._backwards)
        assert agreed, f"{self._name}: the threads of a block parted ways at a barrier"
        assert all(x._memory.is_intact() for x in args if type(x) is ndarray), f"{self._name} wrote out of bounds"


def _argument(value, kind):
    """CuPy passes each argument by its own type, whatever the kernel expects."""
    if kind == -1:
        if value is not None:
            _check_device(value)
        return ctypes.c_void_p(None if value is None else value.data.ptr)
    if kind == -2:
        assert type(value) is int and -(1 << 63) <= value < 1 << 63
        return ctypes.c_longlong(value)
    if kind == -3:
        assert type(value) is float
        return ctypes.c_double(value)
    assert type(value) is np.ndarray and value.size == 1 and value.nbytes == kind
    return ctypes.create_string_buffer(value.tobytes(), kind)


class _OutOfMemoryError(MemoryError):
    pass


def _get_device():
    return getattr(_thread, "device", 0)


def _set_device(device):
    assert 0 <= device < _GPUS
    _thread.device = device


def _count_devices():
    if not _settings.gpus:
        raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return _settings.gpus


class _Device:
    def __init__(self, device):
        self._index = device

    def __enter__(self):
        self._before = _get_device()
        _set_device(self._index)

    def __exit__(self, *error):
        _set_device(self._before)

    def synchronize(self):
        _counts["waits"] += 1


class _MemoryPool:
    def used_bytes(self):
        return _settings.used

    def total_bytes(self):
        return _settings.used

    def free_all_blocks(self):
        _counts["trims"] += 1


def get_default_memory_pool():
    return _MemoryPool()


cuda = types.SimpleNamespace(
    Device=_Device,
    get_current_stream=lambda: types.SimpleNamespace(ptr=_settings.stream),
    memory=types.SimpleNamespace(OutOfMemoryError=_OutOfMemoryError),
    pinned_memory=types.SimpleNamespace(is_memory_pinned=lambda data: data in _settings.pinned),
    runtime=types.SimpleNamespace(
        getDevice=_get_device,
        setDevice=_set_device,
        getDeviceCount=_count_devices,
        getDeviceProperties=lambda device: {"name": b"stand-in", "major": 9, "minor": 0},
    ),
)

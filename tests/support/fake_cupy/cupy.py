"""A strict fake CuPy 14, over host memory. It has only what minigrad uses, and is no kinder than CuPy.

Arrays do almost no arithmetic and never turn into NumPy's. Fresh memory holds junk, with guard bytes on both sides.
An empty array has the null pointer and strides of 0.
`test_real_cupy.py` holds every public name and keyword here to the real wheel.
"""

import collections
import contextlib
import ctypes
import functools
import re
import threading
import types
import weakref

import numpy as np

from . import compiler, streams

__name__, __version__ = "cupy", "14.2.0"  # `compile` knows the array library by its name

_GUARD, _JUNK = 256, 0xFF  # the junk is NaN as any float
_counts = collections.Counter()  # of "uploads", "downloads", "waits" and "launches"
_launched, _settings = streams.launched, streams.settings
_get_device, _set_device = streams.get_device, streams.set_device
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


class _Pointer:
    """`lease` is whatever keeps a pool from handing the memory out again."""

    def __init__(self, memory, offset=0, lease=None):
        self._memory, self._offset, self._lease = memory, offset, lease
        self.ptr, self.device_id = memory.bytes.ctypes.data + offset if memory.bytes.size else 0, memory.device

    @property
    def mem(self):
        return types.SimpleNamespace(ptr=self.ptr - self._offset, size=self._memory.bytes.size)

    def __add__(self, offset):
        assert self.ptr or not offset
        return _Pointer(self._memory, self._offset + offset, self._lease)


def _operators(ufunc):
    return lambda a, b: _ufunc(ufunc, a, b), lambda a, b: _ufunc(ufunc, b, a)


class ndarray:
    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        self._init(shape, dtype, memptr, strides)

    def _init(self, shape, dtype=float, memptr=None, strides=None):
        if memptr is None:
            malloc = getattr(_thread, "malloc", None) or get_default_memory_pool().malloc
            memptr = malloc(int(np.prod(shape, dtype=object)) * np.dtype(dtype).itemsize)
        if 0 in shape:
            self._show(np.empty(shape, dtype), memptr)
        else:  # NumPy refuses a view that leaves the memory
            self._show(np.ndarray(shape, dtype, memptr._memory.bytes, memptr._offset, strides), memptr)

    def _show(self, host, pointer):
        assert type(host) is np.ndarray
        self._host, self._memory, self.data = host, pointer._memory, pointer
        for name in "shape", "strides", "dtype", "size", "ndim", "itemsize", "nbytes":
            setattr(self, name, getattr(host, name))
        self.flags = types.SimpleNamespace(c_contiguous=host.flags.c_contiguous, f_contiguous=host.flags.f_contiguous)
        self._c_contiguous = host.flags.c_contiguous
        return self

    @property
    def T(self):
        return self.transpose()

    def _derive(self, function):
        """A view, or the result of one of CuPy's kernels."""
        host = function(self._host)
        if host.size and not np.may_share_memory(host, self._memory.bytes):
            return _computed(function, self)
        moved = host.ctypes.data - self.data.ptr if host.size else 0
        return object.__new__(ndarray)._show(host, self.data + moved)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __bool__(self):
        return bool(self.get())

    def __eq__(self, other):
        return _ufunc(np.equal, self, other)

    def __ne__(self, other):
        return _ufunc(np.not_equal, self, other)

    def __array_ufunc__(self, ufunc, method, *inputs):
        assert method == "__call__" and any(np.iscomplexobj(getattr(x, "_host", x)) for x in inputs), "use our kernels"
        return _ufunc(ufunc, *inputs)

    def __array_function__(self, func, types, args, kwargs):
        if func is np.result_type:
            return func(*[getattr(x, "dtype", x) for x in args])
        return self.__array_ufunc__(func, "__call__", *args) if func is np.where else NotImplemented

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)

    def __neg__(self):
        return np.negative(self)

    def __len__(self):
        return len(self._host)

    def __getitem__(self, key):
        key = key if type(key) is tuple else (key,)
        assert all(part is None or part is ... or type(part) in (int, slice) for part in key), "CuPy wraps bad indices"
        return self._derive(lambda host: host[key if ... in key else (*key, ...)])

    def __dlpack_device__(self):
        return 2, self.data.device_id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        _check_device(self)
        return self  # in place of a capsule

    @property
    def __cuda_array_interface__(self):
        return {"shape": self.shape, "typestr": self.dtype.str, "data": (self.data.ptr, False), "version": 3}

    def reshape(self, *shape, copy=None):
        return self._derive(lambda host: host.reshape(*shape, copy=copy))

    def transpose(self, *axes):
        return self._derive(lambda host: host.transpose(*axes))

    def swapaxes(self, axis1, axis2):
        return self._derive(lambda host: host.swapaxes(axis1, axis2))

    def diagonal(self, offset=0, axis1=0, axis2=1):
        return self._derive(lambda host: host.diagonal(offset, axis1, axis2))

    def view(self, dtype=None):
        return self._derive(lambda host: host.view(self.dtype if dtype is None else dtype))

    def astype(self, dtype, *, copy=True):
        return self if dtype == self.dtype and not copy else _computed(lambda host: host.astype(dtype), self)

    def fill(self, value):
        _check_device(self)
        streams.enqueue(functools.partial(self._host.fill, value), self._memory)

    def get(self):
        streams.refuse_capture("a download")
        _counts.update(["downloads", "waits"])
        return self._host.copy()

    def argmax(self, axis=None, *, keepdims=False):
        return _computed(lambda x: x.argmax(axis, keepdims=keepdims).astype(np.longlong), _full_width(self))

    def argmin(self, axis=None, *, keepdims=False):
        return _computed(lambda x: x.argmin(axis, keepdims=keepdims).astype(np.longlong), _full_width(self))

    def prod(self, axis=None, *, keepdims=False):
        return _computed(lambda x: x.prod(axis, keepdims=keepdims), _full_width(self))

    def cumsum(self, axis=None):
        return _computed(lambda x: x.cumsum(axis), _full_width(self))

    def cumprod(self, axis=None):
        return _computed(lambda x: x.cumprod(axis), _full_width(self))


def _check_device(x):
    assert type(x) is ndarray, f"CuPy does not take a {type(x).__name__} here"
    assert x.data.device_id == _get_device() or not x.size, "the array's GPU is not the current one"


def _full_width(x):
    _check_device(x)
    assert x.dtype.name not in ("float16", "bfloat16"), "CuPy's support for halves has gaps"
    return x


def _ufunc(function, *operands):
    return _computed(function, *[x if type(x) in (bool, int, float, complex) else _full_width(x) for x in operands])


def _computed(function, *operands):
    """One of CuPy's own kernels."""
    arrays = [x for x in operands if type(x) is ndarray]
    for x in arrays:
        _check_device(x)
    hosts = [x._host if type(x) is ndarray else x for x in operands]
    compute = np.errstate(all="ignore")(lambda: np.asarray(function(*hosts)))
    model = compute()
    out = empty(model.shape, model.dtype)
    target = out._host
    streams.enqueue(lambda: np.copyto(target, compute()), *[x._memory for x in (out, *arrays)])
    return out


def _waited(values):
    """The result of a routine that needs the host."""
    streams.refuse_capture("a transfer or a wait")
    return _computed(lambda: values)


def empty(shape, dtype=float):
    return ndarray(tuple(np.ravel(np.array(shape, object))), dtype)


def zeros(shape, dtype=float):
    out = empty(shape, dtype)
    out.fill(0)
    return out


def empty_like(prototype, dtype=None):
    order = sorted(range(prototype.ndim), key=lambda axis: -abs(prototype.strides[axis]))
    out = empty([prototype.shape[axis] for axis in order], prototype.dtype if dtype is None else dtype)
    return out.transpose(np.argsort(order))


def arange(start, *, dtype=None):
    return _computed(lambda: np.arange(start, dtype=dtype))


def asarray(a, dtype=None, order=None):
    if hasattr(a, "__cuda_array_interface__"):
        assert type(a) is ndarray or "V" not in a.__cuda_array_interface__["typestr"], "CuPy would see raw bytes"
        return getattr(a, "_array", a) if dtype is None else a.astype(dtype, copy=False)
    if hasattr(a, "__cupy_get_ndarray__"):
        return a.__cupy_get_ndarray__()
    assert dtype is None
    assert type(a) is np.ndarray and order == "C"
    _counts["uploads"] += 1
    assert a.ctypes.data not in _settings.pinned, "CuPy would read this memory after returning"
    _settings.staged += a.nbytes
    return _waited(a)


def from_dlpack(array):
    return array.__dlpack__(stream=1, max_version=(1, 0)).view()


def broadcast_to(array, shape):
    return array._derive(lambda host: np.broadcast_to(host, shape))  # no flag of ours says that it is read-only


def argsort(a, axis=-1, kind=None):
    assert kind in (None, "stable")
    keys = _full_width(a)._host
    if keys.ndim == 1 and keys.dtype.kind == "f":  # a radix sort, in which a NaN with its sign set comes first
        keys = np.where(np.isnan(keys) & np.signbit(keys), -np.inf, keys)
    return _waited(np.argsort(keys, axis, kind="stable"))


def multiply(x1, x2, *, out):
    product = _ufunc(np.multiply, x1, x2)
    streams.enqueue(functools.partial(np.copyto, out._host, product._host), out._memory, product._memory)
    return out


def _transform(name):
    def transform(a, n=None, axis=-1, norm=None):
        assert a.size, "cuFFT takes no empty array"
        streams.refuse_capture("a cuFFT plan")  # whose work area CuPy's cache may free while a graph lives
        if name == "irfft":
            assert not a._host.take([0] if n % 2 else [0, n // 2], axis).imag.any(), "undefined in cuFFT"
        return _computed(lambda x: getattr(np.fft, name)(x, n, axis, norm), _full_width(a))

    return transform


fft = types.SimpleNamespace(**{name: _transform(name) for name in ("fft", "ifft", "rfft", "irfft")})


def count_nonzero(a):
    return _computed(lambda x: np.int64(np.count_nonzero(x)), _full_width(a))


def nonzero(a):
    _counts["waits"] += 1
    return tuple(_waited(index) for index in np.nonzero(_full_width(a)._host))


def _solver(name):
    """Where NumPy raises LinAlgError, CuPy by default gives no sign, and its result may look right."""

    def solve(*arrays, **options):
        hosts = [_full_width(x)._host for x in arrays]
        try:
            out = getattr(np.linalg, name)(*hosts, **options)
        except np.linalg.LinAlgError:
            if getattr(_thread, "linalg_errors", None) == "raise":
                raise
            out = np.ones_like(hosts[-1])
        return tuple(map(_waited, out)) if isinstance(out, tuple) else _waited(out)

    return solve


@contextlib.contextmanager
def _errstate(*, linalg=None):
    before, _thread.linalg_errors = getattr(_thread, "linalg_errors", None), linalg
    try:
        yield
    finally:
        _thread.linalg_errors = before


linalg = types.SimpleNamespace(
    solve=lambda a, b: _solver("solve")(a, b),
    cholesky=lambda a: _solver("cholesky")(a),
    slogdet=lambda a: _solver("slogdet")(a),
    svd=lambda a, full_matrices=True, compute_uv=True: _solver("svd")(
        a, full_matrices=full_matrices, compute_uv=compute_uv
    ),
    qr=lambda a, mode="reduced": _solver("qr")(a, mode=mode),
    inv=lambda a: _solver("inv")(a),
    det=lambda a: _solver("det")(a),
    eig=lambda a: _solver("eig")(a),
    eigh=lambda a: _solver("eigh")(a),
    eigvalsh=lambda a: _solver("eigvalsh")(a),
)


class RawKernel:
    def __init__(self, code, name, options=()):
        assert options in ((), ("--fmad=false",))
        self._code, self._name, self._backwards = code, name, True
        body = re.search(rf"^KERNEL {name}\(.*?^}}", code, re.DOTALL | re.MULTILINE)[0]
        self._waits = bool(re.search(r"__syncthreads|EACH_BLOCK|EACH_JOB|block_sum|Ticket|rows_that_count", body))

    @property
    def kernel(self):
        return self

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
        memories = [x._memory for x in args if type(x) is ndarray]
        _counts["launches"] += 1
        work = functools.partial(self._run, call, values, blocks, threads, [*map(weakref.ref, memories)])
        streams.enqueue(work, *memories)

    def _run(self, call, values, blocks, threads, memories):
        addresses = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        with _one_launch:
            _launched.append(self._name)
            self._backwards = not self._backwards
            agreed = compiler.threads().launch(call, addresses, blocks, threads, self._waits, self._backwards)
        assert agreed, f"{self._name}: the threads of a block parted ways at a barrier"
        assert all(memory().is_intact() for memory in memories), f"{self._name} wrote out of bounds"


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
    value = value._array
    assert type(value) is np.ndarray and value.size == 1 and value.nbytes == kind
    return ctypes.create_string_buffer(value.tobytes(), kind)


class _CNumpyArray:
    def __init__(self, v):
        self._array = v


class _OutOfMemoryError(MemoryError):
    pass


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
        streams.refuse_capture("a wait")
        _counts["waits"] += 1


class _MemoryPool:
    """The default pool frees memory at once. Another hands it out again, full of junk, until it is trimmed."""

    def __init__(self, allocator=None):
        self._allocator, self._free = allocator, collections.defaultdict(list)

    def malloc(self, size):
        if not self._allocator or not size:
            return _Pointer(_Memory(size))
        free = self._free[size]
        block, lease = free.pop() if free else self._allocator(size), set()
        weakref.finalize(lease, free.append, block)
        streams.enqueue(functools.partial(block._memory.bytes.fill, _JUNK), block._memory)
        return _Pointer(block._memory, 0, lease)

    def used_bytes(self):
        return _settings.used

    def total_bytes(self):
        return _settings.used

    def free_all_blocks(self, stream=None):
        self._free.clear()


class _PinnedMemoryPool:
    def free_all_blocks(self):
        _settings.pooled = 0


def get_default_pinned_memory_pool():
    return _PinnedMemoryPool()


def _alloc_pinned_memory(size):
    """As in CuPy, this is when the memory of finished copies goes back to the pool."""
    _settings.pooled, _settings.staged = _settings.pooled + _settings.staged, 0


def get_default_memory_pool():
    return _MemoryPool()


@contextlib.contextmanager
def _using_allocator(allocator=None):
    before, _thread.malloc = getattr(_thread, "malloc", None), allocator
    try:
        yield
    finally:
        _thread.malloc = before


cuda = types.SimpleNamespace(
    Device=_Device,
    Event=streams.Event,
    MemoryPool=_MemoryPool,
    Stream=streams.Stream,
    alloc_pinned_memory=_alloc_pinned_memory,
    function=types.SimpleNamespace(CNumpyArray=_CNumpyArray),
    get_current_stream=streams.get_current_stream,
    nvrtc=types.SimpleNamespace(getVersion=lambda: _settings.nvrtc),
    using_allocator=_using_allocator,
    memory=types.SimpleNamespace(OutOfMemoryError=_OutOfMemoryError),
    pinned_memory=types.SimpleNamespace(is_memory_pinned=lambda data: data in _settings.pinned),
    runtime=types.SimpleNamespace(
        getDevice=_get_device,
        setDevice=_set_device,
        getDeviceCount=_count_devices,
        getDeviceProperties=lambda device: {"name": b"fake", "major": _settings.major, "minor": 0},
        deviceGetAttribute=lambda attrib, device: {16: 6}[attrib],  # few multiprocessors, which small tests can fill
        memGetInfo=lambda: (_settings.memory - _settings.used, _settings.memory),
    ),
)

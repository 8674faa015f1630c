"""The backend interface on one GPU. CuPy holds the memory and makes the views; the arithmetic is our own kernels'."""

from __future__ import annotations

import functools
import importlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._base.devices import device
from ..._base.errors import OutOfMemoryError
from .. import _program
from .._complex import as_pairs, from_pairs
from .._interface import Array, Backend, Formula, Shape, Window
from .._registry import Kernel, P, R
from . import complex_numbers, elementwise, executor, indexing, products, windows
from .cublas import Cublas
from .executor import loops
from .executor.graphs import Lane
from .faults import Faults
from .join import join
from .kernels import REGISTRY, CudaContext
from .launch import FLOAT32, INT32, TICKETS, Library, is_float, number_dtype, read_source
from .layouts import overlap
from .reduce import reduce
from .uploads import Uploads

_MULTIPROCESSOR_COUNT, _PER_THREAD_STREAM = 16, 2  # from driver_types.h
_ONE_NAN = Formula("one_nan", lambda a, b: np.where(a != a, b, a), "a != a ? b : a")


class CudaBackend(Backend):
    """Arrays in the memory of one GPU. Only `to_host` and `synchronize` wait for it."""

    def __init__(self, cupy: Any, index: int) -> None:
        self.xp, self.array_type, self.index, self.device = cupy, cupy.ndarray, index, device("cuda", index)
        # With `_init`, this is CuPy's constructor without its support for subclasses, which is a third of its time.
        self._blank_array = functools.partial(cupy.ndarray.__base__.__new__, cupy.ndarray)
        self.current_index = cupy.cuda.runtime.getDevice
        self.processors: int = cupy.cuda.runtime.deviceGetAttribute(_MULTIPROCESSOR_COUNT, index)
        self.elementwise_kernels: dict[Formula | None, Callable[..., Array | None]] = {}
        self._evaluators: dict[Formula, elementwise.Evaluator] = {}
        self._libraries: dict[tuple[Any, ...], Library] = {}
        self._kernels: dict[tuple[Kernel[Any, Any], np.dtype], Any] = {}
        self._uploads = Uploads(cupy)
        self.faults: Faults = self.run(lambda _: Faults(cupy))
        self.lane: Lane = self.run(lambda _: Lane(cupy))
        # The lane's are zeroed here, since nothing that its stream is given outside a capture is ever waited for.
        self._tickets: dict[Any, Array] = {self.lane.stream.ptr: self.run(lambda _: cupy.zeros(TICKETS, INT32))}

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            if self.current_index() == self.index:
                return function(self, *arguments)
            with self.xp.cuda.Device(self.index):
                return function(self, *arguments)
        except self.xp.cuda.memory.OutOfMemoryError as error:
            asked = str(error)  # raised below, so that CuPy's traceback does not keep the op's temporaries alive
        raise OutOfMemoryError(f"{self.device} is out of memory: {asked} Use a smaller batch, or free some tensors.")

    def from_host(self, array: np.ndarray) -> Array:
        return self.run(CudaBackend._upload, array)

    def _upload(self, array: np.ndarray) -> Array:
        if array.size > 1 or array.itemsize > 8:
            return self._uploads.send(array)
        out = self.empty(array.shape, array.dtype)
        if array.size:  # its bits travel as a kernel's argument, which is no transfer
            bits = np.dtype(f"i{array.itemsize}")
            self.assign(out.view(bits), array.view(bits).item())
        return out

    def to_host(self, array: Array) -> np.ndarray:
        return self.run(CudaBackend._download, array)

    def _download(self, array: Array) -> np.ndarray:
        values = self.contiguous(array).get()
        self.faults.check(self.device)
        return values

    def synchronize(self) -> None:
        """Wait for all work on this GPU, and raise its fault if it has one."""
        with self.lane.lock:  # CUDA refuses this while any thread captures a graph
            self.xp.cuda.Device(self.index).synchronize()
        self.run(lambda _: self.faults.check(self.device, every_stream=True))

    def empty_cache(self) -> None:
        """Give the memory that nothing uses back to the driver: the GPU's, and what uploads have pinned."""
        with self.lane.lock:
            self.run(lambda _: self._uploads.release())
            self.ask_pool("free_all_blocks")

    def ask_pool(self, method: str) -> Any:
        """Call a method of this GPU's memory pool."""
        return self.run(lambda _: getattr(self.xp.get_default_memory_pool(), method)())

    @functools.cached_property
    def properties(self) -> dict[str, Any]:
        """CUDA's description of this GPU."""
        return self.xp.cuda.runtime.getDeviceProperties(self.index)

    @functools.cached_property
    def cublas(self) -> Cublas:
        """Loaded at the first product."""
        return Cublas(self)

    def library(self, file: str, **names: Any) -> Library:
        """The kernels of a source file, with these types and constants."""
        key = file, *names.items()
        if (library := self._libraries.get(key)) is None:
            library = self._libraries[key] = Library(self, read_source(file), **names)
        return library

    def tickets(self) -> Array:
        """The current stream's counters, for `is_last` in prelude.cuh. Its kernels take turns, so they can share."""
        stream = self.xp.cuda.get_current_stream().ptr
        key = (stream, threading.get_ident()) if stream == _PER_THREAD_STREAM else stream
        if (tickets := self._tickets.get(key)) is None:
            tickets = self._tickets.setdefault(key, self.xp.zeros(TICKETS, INT32))
        return tickets

    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        array = self._blank_array()
        array._init(shape, dtype)
        return array

    def contiguous(self, array: Array) -> Array:
        """The array itself, or a copy if it has gaps or another order."""
        return array if array._c_contiguous else self.copy(array)

    def broadcast(self, array: Array, shape: Shape) -> Array:
        return self.xp.broadcast_to(array, shape)

    def assign(self, target: Array, source: Any) -> None:
        if target.dtype.kind == "c" or (type(source) is self.array_type and source.dtype.kind == "c"):
            return complex_numbers.assign(self, target, source)
        if type(source) is not self.array_type:
            source = bool(source) if target.dtype == bool else source
            elementwise.write(self, target, "a", (source,), number_dtype(target.dtype))
            return
        if overlap(target, source):
            source = self.copy(source)
        # Straight to a narrow integer a GPU saturates, where the CPU wraps round.
        by_int64 = target.dtype.kind in "iu" and is_float(source.dtype)
        elementwise.write(self, target, "(Index)a" if by_int64 else "a", (source,), source.dtype)

    def elementwise(self, formula: Formula, operands: Sequence[Array | float], dtype: np.dtype) -> Array:
        if dtype.kind == "c":
            return formula.numpy(*operands)  # NumPy hands the call to CuPy
        if (evaluator := self._evaluators.get(formula)) is None:
            evaluator = self._evaluators[formula] = elementwise.Evaluator(self, formula)
            self.elementwise_kernels[formula] = evaluator.shortcut
        return evaluator.evaluate(operands, dtype)

    def concatenate(self, out: Array, parts: Sequence[Array], axis: int) -> None:
        if out.dtype.kind == "c":
            out, parts = as_pairs(out), [as_pairs(part) for part in parts]
        if not join(self, out, parts, axis):
            super().concatenate(out, parts, axis)

    def argsort(self, array: Array, axis: int, descending: bool, count: int) -> Array:
        if is_float(array.dtype):  # CuPy may sort by the bits, which puts a NaN first if its sign is set
            array = self.elementwise(_ONE_NAN, (array, np.nan), array.dtype)
        return super().argsort(array, axis, descending, count)

    def linalg(self, name: str, *arrays: Array, **options: Any) -> Any:
        with importlib.import_module("cupyx").errstate(linalg="raise"):  # or CuPy ignores cuSOLVER's status
            try:
                return super().linalg(name, *arrays, **options)
            except np.linalg.LinAlgError:
                self.faults.check(self.device)  # a check of its input says why, and must not be left for a later read
                raise

    def reduce(self, name: str, array: Array, axes: Shape, keepdims: bool) -> Array:
        if array.dtype.kind == "c":
            return getattr(array, name)(axes, keepdims=keepdims)
        return reduce(self, name, array, axes, keepdims, array.dtype)

    def matmul(self, a: Array, b: Array, like_numpy: bool, layout: Shape | None = None) -> Array:
        return (complex_numbers if a.dtype.kind == "c" else products).matmul(self, a, b)

    def take(self, array: Array, axis: int, indices: Sequence[Array]) -> Array:
        if array.dtype.kind == "c":
            return from_pairs(self, indexing.take(self, as_pairs(array), axis, indices))
        return indexing.take(self, array, axis, indices)

    def put(self, target: Array, axis: int, indices: Sequence[Array], values: Array, accumulate: bool) -> None:
        if target.dtype.kind == "c":
            target, values = as_pairs(target), as_pairs(values)
        indexing.put(self, target, axis, indices, values, accumulate)

    def random(self, key: int, count: int, dtype: np.dtype) -> Array:
        out, kept = self.empty((count,), dtype), 63 if dtype.kind == "i" else 24 if dtype == FLOAT32 else 53
        scale = 1 if dtype.kind == "i" else 2.0**-kept
        self.library("random.cu", S=dtype).draw(count, out, count, key, kept, scale)
        return out

    def normal(self, key: int, count: int, dtype: np.dtype) -> Array:
        out = self.empty((count,), dtype)
        self.library("normal.cu", S=np.dtype(np.float64), Out=dtype).normal(count, out, count, key)
        return out

    def kernel(self, kernel: Kernel[P, R], dtype: np.dtype) -> Callable[P, R] | None:
        bound = self._kernels.get((kernel, dtype))
        if bound is None and is_float(dtype) and kernel in REGISTRY.implementations:
            bound = self._kernels[kernel, dtype] = REGISTRY.bind(kernel, CudaContext(self, dtype))
        return bound

    def address(self, array: Array) -> int:
        return array.data.ptr

    def restride(self, array: Array, offset: int, shape: Shape, strides: Shape, dtype: np.dtype) -> Array:
        return self.xp.ndarray(shape, dtype, array.data + offset, strides)

    def can_loop(self, expression: str, dtypes: Sequence[np.dtype], size: int, summed: bool) -> bool:
        return all(dtype.kind != "c" for dtype in dtypes) and loops.can_loop(expression, dtypes[0], summed)

    def prepare(self, program: _program.Program, capture: bool | None) -> _program.Replay:
        return executor.prepare(self, program, capture)

    def require(self, holds: Array, error: Exception) -> None:
        self.library("require.cu", S=holds.dtype).require(holds.size, holds, holds.size, self.faults.number_of(error))

    def unfold(self, images: Array, window: Window, fill: float) -> Array:
        return windows.unfold(self, images, window, fill)

    def fold(self, patches: Array, window: Window, size: Shape) -> Array:
        images = self.empty((*patches.shape[:2], *size), patches.dtype)
        windows.fold(self, images, patches, window)
        return images

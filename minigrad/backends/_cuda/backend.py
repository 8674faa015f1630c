"""The backend interface on one GPU. CuPy holds the memory and makes the views; the arithmetic is our own kernels'."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._devices import device
from ..._errors import OutOfMemoryError
from .. import _program
from .._interface import Array, Backend, Formula, Pair, Shape, Window
from . import elementwise, indexing, loops, products, replay
from .cublas import Cublas
from .faults import Faults
from .fused import CudaKernels, geometry
from .graphs import Lane
from .launch import FLOAT32, Program, is_float, number_dtype, read_source
from .reduce import reduce
from .walks import overlap


class CudaBackend(Backend):
    """Arrays in the memory of one GPU. Only `to_host` and `synchronize` wait for it."""

    def __init__(self, cupy: Any, index: int) -> None:
        self.xp, self.array_type, self.index, self.device = cupy, cupy.ndarray, index, device("cuda", index)
        self._current_index = cupy.cuda.runtime.getDevice
        self._programs: dict[tuple[Any, ...], Program] = {}
        self._kernels: dict[np.dtype, CudaKernels] = {}
        self.faults: Faults = self.run(lambda _: Faults(cupy))
        self.lane: Lane = self.run(lambda _: Lane(cupy))

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            if self._current_index() == self.index:
                return function(self, *arguments)
            with self.xp.cuda.Device(self.index):
                return function(self, *arguments)
        except self.xp.cuda.memory.OutOfMemoryError as error:
            asked = str(error)  # raised below, so that CuPy's traceback does not keep the op's temporaries alive
        raise OutOfMemoryError(f"{self.device} is out of memory: {asked} Use a smaller batch, or free some tensors.")

    def from_host(self, array: np.ndarray) -> Array:
        return self.run(CudaBackend._upload, array)

    def _upload(self, array: np.ndarray) -> Array:
        if array.size > 1:
            # CuPy reads pinned memory when the GPU gets round to it, and by then the caller may have written to it.
            pinned = self.xp.cuda.pinned_memory.is_memory_pinned(array.ctypes.data)
            return self.xp.asarray(array.copy() if pinned else array, order="C")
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
        self.xp.cuda.Device(self.index).synchronize()
        self.run(lambda _: self.faults.check(self.device, every_stream=True))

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

    def program(self, file: str, **names: Any) -> Program:
        """The kernels of a source file, with these types and constants."""
        key = file, *names.items()
        if (program := self._programs.get(key)) is None:
            program = self._programs[key] = Program(self, read_source(file), **names)
        return program

    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        return self.xp.empty(shape, dtype)

    def contiguous(self, array: Array) -> Array:
        """The array itself, or a copy if it has gaps or another order."""
        return array if array.flags.c_contiguous else self.copy(array)

    def broadcast(self, array: Array, shape: Shape) -> Array:
        return self.xp.broadcast_to(array, shape)

    def assign(self, target: Array, source: Any) -> None:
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
        return elementwise.evaluate(self, formula, operands, dtype)

    def reduce(self, name: str, array: Array, axes: Shape, keepdims: bool) -> Array:
        return reduce(self, name, array, axes, keepdims, array.dtype)

    def matmul(self, a: Array, b: Array, like_numpy: bool, layout: Shape | None = None) -> Array:
        return products.matmul(self, a, b)

    def take(self, array: Array, axis: int, indices: Sequence[Array]) -> Array:
        return indexing.take(self, array, axis, indices)

    def put(self, target: Array, axis: int, indices: Sequence[Array], values: Array, accumulate: bool) -> None:
        indexing.put(self, target, axis, indices, values, accumulate)

    def random(self, key: int, count: int, dtype: np.dtype) -> Array:
        out, kept = self.empty((count,), dtype), 63 if dtype.kind == "i" else 24 if dtype == FLOAT32 else 53
        scale = 1 if dtype.kind == "i" else 2.0**-kept
        self.program("random.cu", S=dtype).draw(count, out, count, key, kept, scale)
        return out

    def kernels(self, dtype: np.dtype) -> Any:
        if dtype not in self._kernels and is_float(dtype):
            self._kernels[dtype] = CudaKernels(self, dtype)
        return self._kernels.get(dtype)

    def address(self, array: Array) -> int:
        return array.data.ptr

    def restride(self, array: Array, offset: int, shape: Shape, strides: Shape, dtype: np.dtype) -> Array:
        return self.xp.ndarray(shape, dtype, array.data + offset, strides)

    def can_loop(self, expression: str, dtypes: Sequence[np.dtype], size: int, summed: bool) -> bool:
        return loops.can_loop(expression, dtypes[0], summed)

    def prepare(self, program: _program.Program, capture: bool) -> _program.Replay:
        return replay.prepare(self, program, capture)

    def require(self, holds: Array, error: Exception) -> None:
        self.program("require.cu", S=holds.dtype).require(holds.size, holds, holds.size, self.faults.number_of(error))

    def unfold(self, images: Array, window: Window, fill: float) -> Array:
        patches = self.empty((*images.shape[:2], *window.size, *window.out), images.dtype)
        count = patches.size // (window.size[0] * window.size[1])
        self.program("windows.cu", S=images.dtype).unfold(count, patches, images, *geometry(images.shape, window), fill)
        return patches

    def fold(self, patches: Array, window: Window, size: Pair) -> Array:
        images = self.empty((*patches.shape[:2], *size), patches.dtype)
        self.program("windows.cu", S=images.dtype).fold(images.size, images, patches, *geometry(images.shape, window))
        return images

"""The backend interface on NumPy."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..._base.devices import device
from ..._base.dtypes import NUMPY_HALVES
from .._interface import Array, Backend, Formula, Shape
from .._registry import Kernel, P, R
from . import elementwise, indexing, linalg, native, products, random, sums
from .elementwise import F32, evaluators, working
from .kernels import CpuContext
from .native import REALS

if TYPE_CHECKING:
    from .._program import Program, Replay


class NumpyBackend(Backend):
    """Arrays in host memory."""

    device = device("cpu")
    xp = np
    array_type = np.ndarray
    elementwise_kernels = evaluators
    random, normal = staticmethod(random.uniform), staticmethod(random.normal)

    def __init__(self) -> None:
        self._context = functools.cache(CpuContext)
        self._bind = functools.cache(lambda kernel, dtype: self._context(working(dtype)).bind(kernel, dtype))
        if native.kernels:
            self.plans_eager_work, self.are_apart = True, native.kernels.are_apart

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return native.CONTEXT.copy().run(function, self, *arguments)

    def from_host(self, array: np.ndarray) -> Array:
        return array

    def to_host(self, array: Array) -> np.ndarray:
        return array

    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        return np.empty(shape, dtype)

    def broadcast(self, array: Array, shape: Shape) -> Array:
        new = len(shape) - array.ndim
        strides = [0] * new + [s if n == m else 0 for s, n, m in zip(array.strides, array.shape, shape[new:])]
        if array.flags.c_contiguous and array.size:
            return np.ndarray(shape, array.dtype, array, 0, strides)  # eight times quicker than as_strided
        return as_strided(array.view(f"V{array.itemsize}"), shape, strides).view(array.dtype)  # it lacks bfloat16

    def assign(self, target: Array, source: Array | float) -> None:
        elementwise.assign(target, source)

    def copy(self, array: Array, dtype: np.dtype | None = None, order: str = "C") -> Array:
        lead = array if order == "K" else None
        out = elementwise.empty_like(lead, array.shape, array.dtype if dtype is None else dtype)
        elementwise.assign(out, array)
        return out

    def elementwise(self, formula: Formula, operands: Sequence[Array | float], dtype: np.dtype) -> Array:
        if dtype in REALS or working(dtype) in REALS:
            evaluate = evaluators.get(formula)
            out = evaluate(*operands) if evaluate else elementwise.first_evaluation(formula, operands)
            if out is not None:
                return out
        if dtype in NUMPY_HALVES:
            wide = [self.copy(x, F32, "K") if isinstance(x, np.ndarray) and x.dtype == dtype else x for x in operands]
            out = self.elementwise(formula, wide, F32)
            return out if formula.predicate else self.copy(np.asarray(out), dtype, "K")
        return formula.numpy(*operands)

    def reduce(self, name: str, array: Array, axes: Shape, keepdims: bool) -> Array:
        if sums.has_kernel(name, array, axes):
            return sums.reduce(self._context(working(array.dtype)), name, array, axes, keepdims)
        return sums.in_numpy(name, array, axes, keepdims)

    def matmul(self, a: Array, b: Array, like_numpy: bool, layout: Shape | None = None) -> Array:
        return products.matmul(a, b, like_numpy, layout)

    def linalg(self, name: str, *arrays: Array, **options: Any) -> Any:
        return linalg.call(name, *arrays, **options)

    def can_update(self, arrays: list[Array], count: int) -> bool:
        return native.kernels.can_update(arrays, count)

    def take(self, array: Array, axis: int, indices: Sequence[Array]) -> Array:
        return indexing.take(array, axis, indices)

    def put(self, target: Array, axis: int, indices: Sequence[Array], values: Array, accumulate: bool) -> None:
        indexing.put(target, axis, indices, values, accumulate)

    def argsort(self, array: Array, axis: int, descending: bool, count: int) -> Array:
        order = indexing.argsort(array, axis, descending, count)
        return super().argsort(array, axis, descending, count) if order is None else order

    def kernel(self, kernel: Kernel[P, R], dtype: np.dtype) -> Callable[P, R] | None:
        return self._bind(kernel, dtype) if dtype in REALS or working(dtype) in REALS else None

    def address(self, array: Array) -> int:
        return array.ctypes.data

    def restride(self, array: Array, offset: int, shape: Shape, strides: Shape, dtype: np.dtype) -> Array:
        if 0 in shape:
            return np.empty(shape, dtype)
        if not array.flags.c_contiguous:  # NumPy takes only a contiguous buffer, so find the bytes that it spans
            forwards = tuple([slice(None, None, -1 if s < 0 else 1) for s in array.strides])
            spanned = array.view(f"V{array.itemsize}")[forwards]
            length = 1 + sum([(n - 1) * s for n, s in zip(spanned.shape, spanned.strides)]) // array.itemsize
            offset -= sum([(n - 1) * s for n, s in zip(array.shape, array.strides) if s < 0])
            array = as_strided(spanned, (length,), (array.itemsize,))
        return np.ndarray(shape, dtype, array, offset, strides)

    def can_loop(self, expression: str, dtypes: Sequence[np.dtype], size: int, summed: bool) -> bool:
        from .executor.loops import can_loop  # this and the next are imported late, as only `compile` needs them

        return can_loop(expression, dtypes, size, summed)

    def prepare(self, program: Program, capture: bool | None) -> Replay | None:
        from .executor import prepare

        return prepare(self, program)


CPU = NumpyBackend()

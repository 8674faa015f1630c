"""The backend interface on NumPy."""

from __future__ import annotations

import contextvars
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..._devices import device
from ..._dtypes import NUMPY_HALVES
from .._interface import RANDOM_STEP, Array, Backend, Formula, Shape
from . import memory, products

# NumPy keeps its error state in a context variable. Running in this context costs a tenth of `np.errstate`.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")

_REDUCERS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_LONG_SUM = 1024


class NumpyBackend(Backend):
    """Arrays in host memory."""

    device = device("cpu")
    xp = np
    array_type = np.ndarray

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return _QUIET.copy().run(function, self, *arguments)

    def from_host(self, array: np.ndarray) -> Array:
        return array

    def to_host(self, array: Array) -> np.ndarray:
        return array

    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        return memory.empty(shape, dtype)

    def broadcast(self, array: Array, shape: Shape) -> Array:
        new = len(shape) - array.ndim
        strides = [0] * new + [s if n == m else 0 for s, n, m in zip(array.strides, array.shape, shape[new:])]
        if array.flags.c_contiguous and array.size:
            return np.ndarray(shape, array.dtype, array, 0, strides)  # eight times quicker than as_strided
        return as_strided(array.view(f"u{array.itemsize}"), shape, strides).view(array.dtype)  # it lacks bfloat16

    def assign(self, target: Array, source: Array | float) -> None:
        np.copyto(target, source, casting="unsafe")

    def elementwise(self, formula: Formula, operands: Sequence[Array | float], dtype: np.dtype) -> Array:
        if dtype in NUMPY_HALVES:
            wide = [x.astype(np.float32) if isinstance(x, np.ndarray) and x.dtype == dtype else x for x in operands]
            out = self.elementwise(formula, wide, np.dtype(np.float32))
            return out if formula.predicate else out.astype(dtype)
        return formula.numpy(*operands)

    def reduce(self, name: str, array: Array, axes: Shape, keepdims: bool) -> Array:
        dtype = array.dtype
        if dtype in NUMPY_HALVES:
            return self.reduce(name, array.astype(np.float32), axes, keepdims).astype(dtype)
        if name == "sum" and dtype == np.float32 and array.size > _LONG_SUM and _adds_one_by_one(array, axes):
            return array.sum(axes, np.float64, keepdims=keepdims).astype(dtype)
        return _REDUCERS[name].reduce(array, axes, dtype, keepdims=keepdims)

    def matmul(self, a: Array, b: Array, like_numpy: bool) -> Array:
        return products.matmul(a, b, like_numpy)

    def take(self, array: Array, axis: int, indices: Sequence[Array]) -> Array:
        if len(indices) == 1 and array.flags.c_contiguous:
            return array.take(indices[0], axis)
        return array[(slice(None),) * axis + tuple(index[None] for index in indices)].squeeze(axis)  # never a view

    def put(self, target: Array, axis: int, indices: Sequence[Array], values: Array, accumulate: bool) -> None:
        key: Any = (slice(None),) * axis + tuple(np.ascontiguousarray(index).reshape(index.shape) for index in indices)
        if np.may_share_memory(target, values):
            values = values.copy()
        if not accumulate:
            target[key] = np.ascontiguousarray(values).reshape(values.shape)  # NumPy writes in memory order
        elif target.dtype in NUMPY_HALVES:
            wide = target.astype(np.float32)
            np.add.at(wide, key, values.astype(np.float32))
            self.assign(target, wide)
        else:
            np.add.at(target, key, values)

    def random(self, key: int, count: int, dtype: np.dtype) -> Array:
        bits = np.arange(count, dtype=np.uint64)
        bits *= RANDOM_STEP
        bits += key
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            bits ^= bits >> shift
            bits *= factor
        bits ^= bits >> 31
        kept = 63 if dtype.kind == "i" else 24 if dtype == np.float32 else 53
        out = (bits >> (64 - kept)).view(np.int64).astype(dtype, copy=False)
        return out if dtype.kind == "i" else out * 2.0**-kept

    def kernels(self, dtype: np.dtype) -> Any:
        return None


def _adds_one_by_one(array: Array, axes: Shape) -> bool:
    """NumPy sums pairwise only along contiguous memory. Elsewhere a long float32 sum drifts, then stalls at 2**24."""
    trailing = array.flags.c_contiguous and axes and axes[0] == array.ndim - len(axes)
    return not trailing and math.prod([array.shape[axis] for axis in axes]) > _LONG_SUM


CPU = NumpyBackend()

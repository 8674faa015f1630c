"""Sums of float32 and float64 arrays whose error does not grow with their length, and their maxima and minima."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .._interface import Shape, repeats
from .elementwise import F64, working
from .native import REALS

if TYPE_CHECKING:
    from .kernels import CpuContext

_KINDS = {"sum": 0, "max": 1, "min": 2}  # as in csrc/sums.c
_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_LONG = 1024  # up to this many elements, any order of adding is good enough
_MOST_COPIED = 1 << 22  # a view from `expand` or `unfold` can have more elements than memory has room for


def has_kernel(name: str, array: np.ndarray, axes: Shape) -> bool:
    """Whether `reduce` takes this."""
    fits = 0 < array.size <= _MOST_COPIED or (array.size and not repeats(array))
    return bool(fits and axes and working(array.dtype) in REALS and name in _KINDS)


def reduce(c: CpuContext, name: str, array: np.ndarray, axes: Shape, keepdims: bool) -> np.ndarray:
    """`Backend.reduce` in the array's context: a pass for each run of neighbouring axes, the last run first."""
    out, shape, end = array, array.shape, len(axes)
    if array.dtype != c.dtype or not array.flags.c_contiguous:
        c.assign(out := c.new(*shape), array)
    while end:
        start = end - 1
        while start and axes[start - 1] == axes[start] - 1:
            start -= 1
        first, last = axes[start], axes[end - 1] + 1
        before, length, after = shape[:first], math.prod(shape[first:last]), shape[last:]
        shape = before + (1,) * (last - first) * keepdims + after
        c.reduce(out, out := c.new(*shape), math.prod(before), length, math.prod(after), _KINDS[name])
        end = start
    if array.dtype != c.dtype:
        wide, out = out, c.allocator(array.dtype)(*shape)
        c.assign(out, wide)
    return out


def in_numpy(name: str, array: np.ndarray, axes: Shape, keepdims: bool) -> np.ndarray:
    """`Backend.reduce` of anything."""
    dtype, wide = array.dtype, working(array.dtype)
    if name == "sum" and wide.kind == "f" and math.prod([array.shape[axis] for axis in axes]) > _LONG:
        # Along contiguous runs NumPy adds pairwise. Elsewhere a long float32 sum would drift, and stall at 2**24.
        wide = wide if array.flags.c_contiguous and axes[0] == array.ndim - len(axes) else F64
    out = _UFUNCS[name].reduce(array, axes, wide, keepdims=keepdims)
    return out if wide is dtype else out.astype(dtype, copy=False)

"""Sums of float32 arrays whose error does not grow with their length."""

from __future__ import annotations

import math

import numpy as np

from .._interface import Shape, repeats
from .elementwise import F32, dense
from .native import kernels

_LONG = 1024  # up to this many elements, any order of adding is good enough
_MOST_COPIED = 1 << 22  # a view from `expand` or `unfold` can have more elements than memory has room for


def total(array: np.ndarray, axes: Shape, keepdims: bool) -> np.ndarray:
    """See `Backend.reduce`."""
    shape = array.shape
    if array.size <= _LONG:
        return np.add.reduce(array, axes, keepdims=keepdims)  # type: ignore[call-overload]
    if array.flags.c_contiguous and axes[0] == array.ndim - len(axes) and math.prod(shape[axes[0] :]) > _LONG:
        return array.sum(axes, keepdims=keepdims)  # along long contiguous runs NumPy adds pairwise, and quickly
    too_large_to_copy = array.size > _MOST_COPIED and repeats(array)
    if kernels and not too_large_to_copy:
        out, end = dense(array), len(axes)
        while end:  # one pass for each run of neighbouring axes, the last run first
            start = end - 1
            while start and axes[start - 1] == axes[start] - 1:
                start -= 1
            first, last = axes[start], axes[end - 1] + 1
            before, length, after = shape[:first], math.prod(shape[first:last]), shape[last:]
            shape = before + (1,) * (last - first) * keepdims + after
            kernels.sum(out, out := np.empty(shape, F32), math.prod(before), length, math.prod(after))
            end = start
        return out
    # Elsewhere NumPy adds one by one, so a long float32 sum drifts, and stalls at 2**24.
    wide = math.prod([shape[axis] for axis in axes]) > _LONG
    return array.sum(axes, np.float64 if wide else F32, keepdims=keepdims).astype(F32, copy=False)


def running(array: np.ndarray, axis: int) -> np.ndarray | None:
    """The "cumsum" of `Backend.scan`, or None if it is for NumPy to do."""
    if array.size <= _LONG or not kernels:
        return None
    shape, out = array.shape, np.empty(array.shape, F32)
    kernels.running_sum(dense(array), out, math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))
    return out

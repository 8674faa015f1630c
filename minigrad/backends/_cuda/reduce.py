"""Reductions over any axes of any layout."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._errors import ShapeError
from .._interface import Array, Shape
from .launch import THREADS, arithmetic
from .walks import Layout, layout_of, strides_over, walk

if TYPE_CHECKING:
    from .backend import CudaBackend

_NAMES = ("sum", "prod", "max", "min")  # as numbered in reduce.cu
_LONGEST_RUN = 128  # of elements that one thread adds in turn: this bounds the rounding error and spreads the work


def reduce(backend: CudaBackend, name: str, x: Array, axes: Shape, keepdims: bool, dtype: np.dtype) -> Array:
    """See `Backend.reduce`. The result has `dtype`, and so has the arithmetic unless that is a half."""
    shape, parts, launcher, count, arguments = _plan(backend, name, layout_of(x), tuple(axes), keepdims, dtype)
    out = backend.empty(shape, dtype) if parts == 1 else backend.empty((parts, *shape), arithmetic(dtype))
    launcher(count, out, x, *arguments)
    return out if parts == 1 else reduce(backend, name, out, (0,), False, dtype)


def power_of_two(least: int, most: int) -> int:
    """The first power of two that reaches `least`, but no more than `most`."""
    return min(1 << max(least - 1, 0).bit_length(), most)


@functools.lru_cache(4096)
def _plan(backend: CudaBackend, name: str, x: Layout, axes: Shape, keepdims: bool, dtype: np.dtype) -> tuple[Any, ...]:
    shape, strides = x[0], strides_over(x, x[0])
    groups = [axis for axis in range(len(shape)) if axis not in axes], sorted(axes, key=lambda a: -abs(strides[a]))
    paths = [(tuple([shape[axis] for axis in group]), [tuple([strides[axis] for axis in group])]) for group in groups]
    room = max(walk(*path).room for path in paths)
    kept, over = (walk(*path, room) for path in paths)
    if kept.size and not over.size and name in ("max", "min"):
        raise ShapeError(f"{name}: an empty axis of shape {shape} has no extreme")
    fastest = min((axis for axis in range(len(shape)) if strides[axis]), key=lambda a: abs(strides[a]), default=None)
    side_by_side = 1 if fastest in axes else power_of_two(kept.size, 32)  # results whose elements are adjacent
    team = power_of_two(over.size, THREADS // side_by_side)
    parts = max(1, -(-over.size // (team * _LONGEST_RUN)))
    out = dtype if parts == 1 else arithmetic(dtype)
    launcher = backend.program("reduce.cu", S=x[2], T=arithmetic(dtype), Out=out, RANK=room).reduce
    result = tuple([1 if axis in axes else n for axis, n in enumerate(shape)]) if keepdims else paths[0][0]
    arguments = kept, over, _NAMES.index(name), parts, team, 1 if side_by_side == 1 else THREADS // team
    return result, parts, launcher, kept.size * parts * team, arguments

"""Paths through strided arrays: how a kernel gets from the number of a step to a place in each array."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._base.errors import ShapeError
from .._interface import Array, Shape

USUAL_RANK = 8

Layout = tuple[Shape, Shape, np.dtype]  # shape, strides in bytes, dtype: all that a plan may depend on


def layout_of(array: Array) -> Layout:
    """The key under which plans for this array are cached."""
    return array.shape, array.strides, array.dtype


def overlap(a: Array, b: Array) -> bool:
    """Whether two arrays may share memory. CuPy's own test misses two imports of the same memory."""
    if not a.size or not b.size:  # every empty array starts at the null pointer
        return False
    (a_low, a_high), (b_low, b_high), gap = _extent(layout_of(a)), _extent(layout_of(b)), b.data.ptr - a.data.ptr
    return a_low < b_high + gap and b_low + gap < a_high


@functools.lru_cache(4096)
def _extent(layout: Layout) -> tuple[int, int]:
    spans = [(n - 1) * stride for n, stride in zip(*layout[:2])]
    return sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans) + layout[2].itemsize


def strides_over(layout: Layout, shape: Shape) -> Shape:
    """The strides, in elements, of an array that is broadcast to `shape`."""
    own, strides, dtype = layout
    if any(n not in (1, m) for n, m in zip(own[::-1], (*shape[::-1], *[1] * len(own)))):
        raise ShapeError(f"cuda: shape {own} does not broadcast to {shape}")
    steps = [0 if n == 1 else stride for n, stride in zip(own, strides)]
    if any(step % dtype.itemsize for step in steps):
        raise ShapeError(f"cuda: strides {strides} are not whole {dtype} elements; copy the array with CuPy first")
    return tuple([step // dtype.itemsize for step in [0] * len(shape) + steps][len(steps) :])


def row_major(shape: Shape) -> Shape:
    """The strides, in elements, of a contiguous array."""
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def merge_axes(shape: Shape, strides: Sequence[Shape]) -> list[Shape]:
    """The fewest axes that take the same path, from the last to the first: each one's length, then its strides."""
    axes: list[Shape] = []
    for length, *steps in reversed(list(zip(shape, *strides))):
        if axes and steps == [step * axes[-1][0] for step in axes[-1][1:]]:
            axes[-1] = (axes[-1][0] * length, *axes[-1][1:])
        elif length != 1:
            axes.append((length, *steps))
    return axes


def merged_stride(shape: Shape, strides: Shape) -> int | None:
    """The one stride that steps through all these axes, or None if there is none."""
    axes = merge_axes(shape, [strides]) or [(1, 0)]
    return axes[0][1] if len(axes) == 1 else None


class Walk(NamedTuple):
    """A path that a kernel can follow."""

    size: int
    room: int  # the RANK of the libraries that take it
    words: Shape  # the struct of this name in prelude.cuh


def walk(shape: Shape, strides: Sequence[Shape], room: int = 0) -> Walk:
    """The row-major path over `shape`, through one array for each of `strides`."""
    axes = merge_axes(shape, strides)
    room = room or max(USUAL_RANK, len(axes))
    words = [math.prod(shape), len(axes), *[number for axis in axes for number in axis]]
    return Walk(words[0], room, (*words, *[0] * ((room - len(axes)) * (1 + len(strides)))))

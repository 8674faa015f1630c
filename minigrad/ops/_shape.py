"""Changes of shape that are composites of the view primitives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._errors import ShapeError
from .._graph import apply
from ._arguments import Dims, axes_of, axis_of, integers, numpy_keywords
from ._views import Reshape, along, expand, permute, reshape

if TYPE_CHECKING:
    from .._tensor import Tensor


@numpy_keywords
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new axis of size 1 at `dim`."""
    shape = input._array.shape
    axis = axis_of("unsqueeze", dim, shape, extra=1)
    return apply(Reshape((*shape[:axis], 1, *shape[axis:])), input)


@numpy_keywords
def squeeze(input: Tensor, dim: Dims = None) -> Tensor:
    """A view without the axes of size 1: all of them, or those among `dim`."""
    shape = input._array.shape
    axes = axes_of("squeeze", dim, shape, empty_is_all=False)
    return apply(Reshape(tuple(n for axis, n in enumerate(shape) if n != 1 or axis not in axes)), input)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """The axes from `start_dim` to `end_dim`, merged into one."""
    shape = input._array.shape
    first, last = axis_of("flatten", start_dim, shape), axis_of("flatten", end_dim, shape)
    if first > last:
        raise ShapeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim} in shape {shape}")
    return reshape(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """A view with the `source` axes at `destination`, and the others in their old order."""
    shape = input.shape
    old, new = ([axis_of("movedim", d, shape) for d in integers("movedim", [dims])] for dims in (source, destination))
    if not len(old) == len(new) == len(set(old)) == len(set(new)):
        raise ShapeError(f"movedim: {source} and {destination} must name equally many axes of shape {shape}, each once")
    order = [axis for axis in range(len(shape)) if axis not in old]
    for place, axis in sorted(zip(new, old)):
        order.insert(place, axis)
    return permute(input, order if shape else ())


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """A view of `input` broadcast to a shape."""
    return expand(input, size)


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` elements along `dim`, from `start` on."""
    shape = input.shape
    axis = axis_of("narrow", dim, shape)
    start, length = integers("narrow", [start, length])
    if not shape or length < 0 or start < -shape[axis] or start + (start < 0) * shape[axis] + length > shape[axis]:
        raise ShapeError(f"narrow: {length} elements from {start} on do not lie within dim {dim} of shape {shape}")
    start += (start < 0) * shape[axis]
    return apply(along(axis, slice(start, start + length)), input)

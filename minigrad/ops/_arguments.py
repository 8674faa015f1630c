"""Reads the shapes and dims that users pass."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from .._base.errors import ShapeError
from ..backends._interface import Shape

Dims: TypeAlias = int | Sequence[int] | None
_SEQUENCES = (tuple, list, range)


def integers(name: str, values: Sequence[Any]) -> Shape:
    """The integers of a call written as either `f(2, 3)` or `f((2, 3))`."""
    if len(values) == 1 and isinstance(values[0], _SEQUENCES):
        values = values[0]
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{name}: expected integers, got {tuple(values)}") from None


def sizes(name: str, values: Sequence[Any]) -> Shape:
    """The shape of a new tensor."""
    shape = integers(name, values)
    if shape and min(shape) < 0:
        raise ShapeError(f"{name}: sizes cannot be negative, got {shape}")
    return shape


def axis_of(name: str, dim: int, shape: Sequence[int], extra: int = 0) -> int:
    """`dim` counted from the front, among `extra` more axes than `shape` has. A 0-d tensor takes 0 and -1."""
    rank = len(shape) + extra or 1
    if type(dim) is not int:
        if not hasattr(dim, "__index__"):
            raise TypeError(f"{name}: expected one integer as dim, got {dim!r}")
        dim = operator.index(dim)
    if not -rank <= dim < rank:
        raise IndexError(f"{name}: dim {dim} is out of range for shape {tuple(shape)}; use {-rank} to {rank - 1}")
    return dim % rank


def axes_of(name: str, dims: Dims, shape: Sequence[int], empty_is_all: bool = True) -> Shape:
    """The sorted axes that `dims` names. None names them all, and so by default does an empty sequence."""
    if type(dims) is int and shape:
        return (axis_of(name, dims, shape),)
    named = () if dims is None else integers(name, [dims])
    if not named and (dims is None or empty_is_all):
        return tuple(range(len(shape)))
    axes = sorted([axis_of(name, dim, shape) for dim in named])
    if len(set(axes)) < len(axes):
        raise ShapeError(f"{name}: dims {named} name an axis of shape {tuple(shape)} more than once")
    return tuple(axes) if shape else ()


def length_of(name: str, dim: int, shape: Sequence[int]) -> int:
    """The size of `dim`, which is 1 for a 0-d tensor."""
    return (shape or [1])[axis_of(name, dim, shape)]


def kept_shape(shape: Sequence[int], axes: Sequence[int]) -> Shape:
    """The shape of a reduction over `axes` with `keepdim`."""
    return tuple([1 if axis in axes else n for axis, n in enumerate(shape)])


def broadcast(name: str, *shapes: Sequence[int]) -> Shape:
    """The shape that all of `shapes` broadcast to."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, -len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                raise ShapeError(
                    f"{name}: shapes {' and '.join(str(tuple(s)) for s in shapes)} do not broadcast: sizes "
                    f"{result[axis]} and {size} meet at dim {axis}, where they must be equal or 1"
                )
    return tuple(result)

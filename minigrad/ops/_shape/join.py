"""Joining tensors along an axis, and cutting one into views. Each is the other's derivative."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..._base.dtypes import promote_types
from ..._base.errors import ShapeError, mismatch, type_name
from ..._core import Batched, Grads, Inputs, Needs, Op, dispatch, is_tensor
from ...backends._interface import Array, Backend, Shape
from .._arguments import axis_of, integers
from .._conversion import cast
from .._creation import filled, zeros_like
from .._declare import tensor_op
from .._rules import all_batched, linear_jvp
from .views import Reshape, along

if TYPE_CHECKING:
    from ..._tensor import Tensor

_FEW = 128  # pieces, up to which an op is kept for the next call like it


class _Pieces(Op):
    def __init__(self, axis: int, lengths: Sequence[int]) -> None:
        self.axis, self.lengths = axis, lengths

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        return dispatch(type(self)(self.axis + 1, self.lengths), *all_batched(inputs, batched))


class Cat(_Pieces):
    """Tensors end to end."""

    name = "cat"

    def promote(self, inputs: Inputs) -> Inputs:
        if len(dtypes := {x.dtype for x in inputs}) == 1:
            return inputs
        dtype = functools.reduce(promote_types, dtypes)
        return [cast(x, dtype) for x in inputs]

    def forward(self, backend: Backend, *arrays: Array) -> Array:
        shape = list(arrays[0].shape)
        shape[self.axis] = sum(self.lengths)
        out = backend.empty(tuple(shape), arrays[0].dtype)
        backend.concatenate(out, arrays, self.axis)
        return out

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return dispatch(cut(Split, self.axis, tuple(self.lengths)), grad)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        return dispatch(self, *[zeros_like(x) if t is None else t for t, x in zip(tangents, inputs)])


class Split(_Pieces):
    """Views of consecutive pieces. As one op, its backward costs one tensor rather than one for each piece."""

    name = "split"
    is_view = True
    jvp = linear_jvp

    def __init__(self, axis: int, lengths: Sequence[int]) -> None:
        super().__init__(axis, lengths)
        self.differentiable = len(lengths)
        ends = itertools.accumulate(lengths)
        self.pieces = [along(axis, slice(end - length, end)) for length, end in zip(lengths, ends)]

    def forward(self, backend: Backend, x: Array) -> tuple[Array, ...]:
        return tuple([piece.forward(backend, x) for piece in self.pieces])

    def view_step(self, index: int) -> Op:
        return self.pieces[index]

    def vjp(self, grad: Any, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        if len(self.lengths) == 1:
            return (grad,)
        some, shape = next(part for part in grad if part is not None), inputs[0].shape
        parts = [
            filled((*shape[: self.axis], n, *shape[self.axis + 1 :]), 0, some.dtype, some._backend) if g is None else g
            for g, n in zip(grad, self.lengths)
        ]
        return (dispatch(Cat(self.axis, self.lengths), *parts),)


class Unbind(Split):
    """Views of single slices, without that axis."""

    def __init__(self, axis: int, lengths: Sequence[int]) -> None:
        self.axis, self.lengths, self.differentiable = axis, lengths, len(lengths)
        self.pieces = [along(axis, index) for index in range(len(lengths))]

    def vjp(self, grad: Any, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        parts = [grad] if len(self.lengths) == 1 else grad
        some = next(part for part in parts if part is not None)
        zeros: Any = zeros_like(some) if any(part is None for part in parts) else None
        return (stack([zeros if part is None else part for part in parts], self.axis),)


@functools.lru_cache(256)
def _remembered(kind: Any, axis: int, lengths: tuple[int, ...]) -> Split:
    return kind(axis, lengths)


def cut(kind: type[Split], axis: int, lengths: tuple[int, ...]) -> Split:
    """The op for a piece takes longer to make than the piece, so those for a few pieces are kept."""
    make: Any = _remembered if len(lengths) <= _FEW else _remembered.__wrapped__
    return make(kind, axis, lengths)


def _some_tensors(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    if is_tensor(tensors) or not all(map(is_tensor, parts := list(tensors))):
        got = "one Tensor" if is_tensor(tensors) else next(f"a {type_name(x)} in it" for x in parts if not is_tensor(x))
        raise TypeError(f"{name}: expected a list or tuple of tensors, got {got}; wrap items with minigrad.tensor")
    if not parts:
        raise ShapeError(f"{name}: expected at least one tensor")
    return parts


def _joint(shapes: Sequence[Shape], axis: int) -> Cat:
    if not (first := shapes[0]):
        raise ShapeError("cat: 0-d tensors have no axis to join along; use stack")
    for shape in dict.fromkeys(shapes):
        if len(shape) != len(first) or shape[:axis] != first[:axis] or shape[axis + 1 :] != first[axis + 1 :]:
            found = mismatch(shape, (*first[:axis], None, *first[axis + 1 :]))
            raise ShapeError(f"cat: shapes {first} and {shape} must agree everywhere but in dim {axis}, yet {found}")
    return Cat(axis, [shape[axis] for shape in shapes])


_remembered_joint = functools.lru_cache(256)(_joint)


@tensor_op()
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Tensors joined along an axis that they have. Those of shape (0,) are skipped, as in PyTorch."""
    parts = _some_tensors("cat", tensors)
    shapes = tuple([x._array.shape for x in parts])
    if (0,) in shapes and len(set(shapes)) > 1:
        dtype = functools.reduce(promote_types, {x.dtype for x in parts})
        return cat([cast(x, dtype) for x in parts if x._array.shape != (0,)], dim)
    axis = 0 if shapes[0] == (0,) else axis_of("cat", dim, shapes[0])
    return dispatch((_remembered_joint if len(parts) <= _FEW else _joint)(shapes, axis), *parts)


@tensor_op()
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    parts = _some_tensors("stack", tensors)
    first = parts[0]._array.shape
    for x in parts:
        if x._array.shape != first:
            found = mismatch(x.shape, first)
            raise ShapeError(f"stack: shapes {first} and {x.shape} must be equal, yet {found}; pad them, or use cat")
    axis = axis_of("stack", dim, first, extra=1)
    if axis < len(first):  # with no op for each part
        joined = dispatch(Cat(axis, [first[axis]] * len(parts)), *parts)
        return dispatch(Reshape((*first[:axis], len(parts), *first[axis:])), joined)
    column = Reshape((*first, 1))
    return dispatch(Cat(axis, [1] * len(parts)), *[dispatch(column, x) for x in parts])


def _length(name: str, x: Tensor, dim: int) -> tuple[int, int]:
    if not (shape := x._array.shape):
        raise ShapeError(f"{name}: a 0-d tensor has no axis to cut")
    axis = axis_of(name, dim, shape)
    return axis, shape[axis]


def _equal_lengths(total: int, size: int) -> Shape:
    return (size,) * (total // size) + (total % size,) * (total % size > 0)


@tensor_op()
def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of pieces along `dim`: of the given lengths, or all of one length but for a shorter last one."""
    axis, total = _length("split", tensor, dim)
    lengths = integers("split", [split_size_or_sections])
    if not isinstance(split_size_or_sections, list | tuple | range) and (size := lengths[0]) > 0:
        lengths = _equal_lengths(total, size) or (0,)
    if sum(lengths) != total or min(lengths, default=0) < 0:
        raise ShapeError(f"split: pieces of {split_size_or_sections} do not make up dim {dim} of shape {tensor.shape}")
    return dispatch(cut(Split, axis, lengths), tensor)


@tensor_op()
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views of equal length along `dim`, but for a shorter last one."""
    axis, total = _length("chunk", input, dim)
    if chunks < 1:
        raise ShapeError(f"chunk: the number of chunks must be positive, got {chunks}")
    if not total:
        return split(input, [0] * chunks, axis)
    return dispatch(cut(Split, axis, _equal_lengths(total, -(-total // integers("chunk", [chunks])[0]))), input)


@tensor_op()
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice along `dim`, without that axis."""
    axis, total = _length("unbind", input, dim)
    return dispatch(cut(Unbind, axis, (1,) * total), input)

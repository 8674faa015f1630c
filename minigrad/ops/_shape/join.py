"""Joining tensors along an axis, and cutting one into views. Each is the other's derivative."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..._base.dtypes import promote_types
from ..._base.errors import ShapeError, mismatch
from ..._core import Batched, Grads, Inputs, Needs, Op, dispatch, is_tensor
from ...backends._interface import Array, Backend
from .._arguments import axis_of, integers
from .._conversion import cast
from .._creation import filled, zeros_like
from .._declare import tensor_op
from .._rules import all_batched, linear_jvp
from .views import along, squeeze, unsqueeze

if TYPE_CHECKING:
    from ..._tensor import Tensor


class _Pieces(Op):
    def __init__(self, axis: int, lengths: Sequence[int]) -> None:
        self.axis, self.lengths = axis, lengths

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        return dispatch(type(self)(self.axis + 1, self.lengths), *all_batched(inputs, batched))


class Cat(_Pieces):
    """Tensors end to end."""

    name = "cat"

    def forward(self, backend: Backend, *arrays: Array) -> Array:
        shape = list(arrays[0].shape)
        shape[self.axis] = sum(self.lengths)
        out = backend.empty(tuple(shape), arrays[0].dtype)
        backend.concatenate(out, arrays, self.axis)
        return out

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return dispatch(Split(self.axis, self.lengths), grad)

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


def _some_tensors(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    if is_tensor(tensors) or not all(map(is_tensor, parts := list(tensors))):
        raise TypeError(f"{name}: expected a list or tuple of tensors; wrap other items with minigrad.tensor")
    if not parts:
        raise ShapeError(f"{name}: expected at least one tensor")
    return parts


@tensor_op()
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Tensors joined along an axis that they have. Those of shape (0,) are skipped, as in PyTorch."""
    parts = _some_tensors("cat", tensors)
    dtype = functools.reduce(promote_types, {x.dtype for x in parts})
    parts = [x for x in parts if x._array.shape != (0,)] or parts
    first = parts[0]._array.shape
    if not first:
        raise ShapeError("cat: 0-d tensors have no axis to join along; use stack")
    axis = 0 if first == (0,) else axis_of("cat", dim, first)
    for x in parts:
        shape = x._array.shape
        if len(shape) != len(first) or shape[:axis] != first[:axis] or shape[axis + 1 :] != first[axis + 1 :]:
            found = mismatch(shape, (*first[:axis], None, *first[axis + 1 :]))
            raise ShapeError(f"cat: shapes {first} and {shape} must agree everywhere but in dim {dim}, yet {found}")
    return dispatch(Cat(axis, [x._array.shape[axis] for x in parts]), *[cast(x, dtype) for x in parts])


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
    return cat([unsqueeze(x, axis) for x in parts], axis)


def _length(name: str, x: Tensor, dim: int) -> tuple[int, int]:
    if not x.ndim:
        raise ShapeError(f"{name}: a 0-d tensor has no axis to cut")
    axis = axis_of(name, dim, x.shape)
    return axis, x.shape[axis]


@tensor_op()
def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of pieces along `dim`: of the given lengths, or all of one length but for a shorter last one."""
    axis, total = _length("split", tensor, dim)
    lengths = integers("split", [split_size_or_sections])
    if not isinstance(split_size_or_sections, Sequence) and (size := lengths[0]) > 0:
        lengths = tuple(min(size, total - start) for start in range(0, total, size)) or (0,)
    if sum(lengths) != total or min(lengths, default=0) < 0:
        raise ShapeError(f"split: pieces of {split_size_or_sections} do not make up dim {dim} of shape {tensor.shape}")
    return dispatch(Split(axis, lengths), tensor)


@tensor_op()
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views of equal length along `dim`, but for a shorter last one."""
    axis, total = _length("chunk", input, dim)
    if chunks < 1:
        raise ShapeError(f"chunk: the number of chunks must be positive, got {chunks}")
    return split(input, -(-total // chunks) or [0] * chunks, axis)


@tensor_op()
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice along `dim`, without that axis."""
    axis, total = _length("unbind", input, dim)
    return tuple([squeeze(piece, axis) for piece in dispatch(Split(axis, [1] * total), input)])

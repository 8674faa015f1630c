"""The diagonals and triangles of matrices."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._base.errors import ShapeError
from ..._core import Grads, Inputs, Needs, Op, dispatch
from ...backends._interface import Array, Backend
from .._arguments import axis_of
from .._creation import count, filled
from .._declare import tensor_op, to_float32
from .._pointwise.comparison import where
from .._rules import any_leading_axes, linear_jvp

if TYPE_CHECKING:
    from ..._tensor import Tensor


class Diagonal(Op):
    """The main diagonal of each square matrix in a stack."""

    name = "diagonal"
    is_view = True
    jvp, batch = linear_jvp, any_leading_axes

    def forward(self, backend: Backend, x: Array) -> Array:
        view = x.diagonal(0, -2, -1)  # NumPy makes this view read-only, but not the same one from einsum
        return view if getattr(view.flags, "writeable", True) else backend.xp.einsum("...ii->...i", x)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (diag_embed(grad),)


@tensor_op()
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view in which two axes give way to a last one along their diagonal, or the one `offset` above it."""
    axes = [axis_of("diagonal", dim, input.shape) for dim in (dim1, dim2)]
    if axes[0] == axes[1]:
        raise ShapeError(f"diagonal: dims {dim1} and {dim2} must be different axes of shape {input.shape}")
    corner = input.movedim(axes, (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    side = min(corner.shape[-2:])
    return dispatch(Diagonal(), corner[..., :side, :side])


@tensor_op(planned="linear")
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices of zeros, with the last axis of `input` as their `diagonal`."""
    if not input.ndim:
        raise ShapeError("diag_embed: a 0-d tensor has no axis to put on a diagonal; use reshape(1)")
    side = input.shape[-1] + abs(offset)
    out = filled((*input.shape[:-1], side, side), 0, input.dtype, input._backend)
    diagonal(out, offset, -2, -1).copy_(input)
    return out.movedim((-2, -1), (dim1, dim2)).contiguous()


@tensor_op()
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """The matrix with a vector on a diagonal, or a copy of that diagonal of a matrix."""
    if input.ndim not in (1, 2):
        raise ShapeError(f"diag: expected a vector or a matrix, got shape {input.shape}; use diagonal or diag_embed")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@tensor_op()
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The matrix with all the elements on a diagonal."""
    return diag_embed(input.flatten(), offset)


@tensor_op(autocast=to_float32)
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise ShapeError(f"trace: expected a matrix, got shape {input.shape}; use diagonal(...).sum(-1)")
    return diagonal(input).sum()


def fill_diagonal_(input: Tensor, fill_value: float) -> Tensor:
    """Set the elements whose indices are all equal to one number."""
    if input.ndim < 2 or (input.ndim > 2 and len(set(input.shape)) > 1):
        raise ShapeError(f"fill_diagonal_: expected a matrix, or more axes of one size, got shape {input.shape}")
    line = input
    while line.ndim > 1:
        line = diagonal(line)
    line.fill_(fill_value)
    return input


def _above(name: str, x: Tensor, diagonal: int) -> Tensor:
    """Whether each element of a matrix lies above a diagonal. Its rows are windows of one vector."""
    if x.ndim < 2:
        raise ShapeError(f"{name}: expected a matrix or a stack of them, got shape {x.shape}")
    rows, columns = x.shape[-2:]
    return (count(rows + columns, x._backend) - rows > diagonal).unfold(0, columns, 1)[:0:-1]


@tensor_op(planned=True)
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix, with zeros above a diagonal."""
    return where(_above("tril", input, diagonal), False, input).contiguous()


@tensor_op(planned=True)
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix, with zeros below a diagonal."""
    return where(_above("triu", input, diagonal - 1), input, False).contiguous()

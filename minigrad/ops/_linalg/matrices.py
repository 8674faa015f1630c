"""What the ops on matrices share: checks of their arguments, masks, and the call of a library's routine."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._base import dtypes
from ..._base.errors import DTypeError, ShapeError
from ..._core import Op, dispatch, modes
from ...backends._interface import Array, Backend
from .._arguments import broadcast
from .._conversion import cast, check_differentiable, widened
from .._creation import count, eye
from .._declare import tensor_op
from .._indexing.scatter import require
from .._rules import any_leading_axes
from .._shape.diagonals import Diagonal

if TYPE_CHECKING:
    from ..._tensor import Tensor


class LinAlgError(RuntimeError):
    """A matrix that is singular, not positive-definite or not finite, where the op needs one that is."""


class Routine(Op):
    """The family of ops that are a function of the same name in `numpy.linalg`, called with some options."""

    refusal = "the algorithm failed to converge; check the matrix for NaN and inf"
    batch = any_leading_axes

    def __init__(self, **options: Any) -> None:
        self.options = tuple(options.items())

    def forward(self, backend: Backend, *arrays: Array) -> Any:
        try:
            out = backend.linalg(self.name, *arrays, **dict(self.options))
        except np.linalg.LinAlgError:
            raise LinAlgError(f"{self.name}: {self.refusal}") from None
        return tuple(out) if isinstance(out, tuple) else out


def matrices(name: str, x: Tensor, square: bool = True) -> Tensor:
    """A stack of matrices that a routine can take: halves become float32."""
    check_differentiable(name, x)
    check_shape(name, x, square)
    return widened(x)


def check_shape(name: str, x: Tensor, square: bool = True) -> None:
    """Refuse anything but a matrix or a stack of them."""
    shape = x._array.shape
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        raise ShapeError(f"{name}: expected a {'square ' * square}matrix or a stack of them, got shape {x.shape}")


def check_finite(name: str, finite: Tensor) -> None:
    """Iterative routines may hang on a NaN or an infinity, or return numbers that look right."""
    reason = "the algorithm failed to converge because the input matrix contained non-finite values (infs or NaNs)"
    require(finite, LinAlgError(f"{name}: {reason}"))


def system(
    name: str, A: Tensor, B: Tensor, left: bool = True, square: bool = True, vectors: bool = False
) -> tuple[Tensor, Tensor]:
    """The two sides of `A @ X = B`, or of `X @ A = B`. With `vectors`, one for all or for each becomes a column."""
    a, b = matrices(name, A, square), widened(B)
    if A.dtype is not B.dtype:
        raise DTypeError(f"{name}: expected one dtype, got {A.dtype} and {B.dtype}; convert with .to(dtype)")
    b = b.unsqueeze(-1) if vectors and (b.ndim == 1 or b.shape == a.shape[:-1]) else b
    if b.ndim < 2 or b.shape[-2 if left else -1] != a.shape[-2]:
        raise ShapeError(f"{name}: shapes {A.shape} and {B.shape} do not fit {'A @ X' if left else 'X @ A'} = B")
    if a.ndim + b.ndim > 4:
        broadcast(name, a.shape[:-2], b.shape[:-2])
    return a, b


def same_batch(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Two stacks of matrices, expanded to the same batch axes."""
    if (first := a._array.shape[:-2]) == (second := b._array.shape[:-2]):
        return a, b
    batch = broadcast("linalg", first, second)
    return a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)


def side_by_side(solve: Callable[[Tensor], Tensor], b: Tensor) -> Tensor:
    """Solve for a stack of right sides as one wide matrix, so that no sample needs a copy of the system."""
    columns = b.movedim(-2, 0)
    return solve(columns.flatten(1)).reshape(columns.shape).movedim(0, -2)


def narrowed(x: Tensor, like: Tensor) -> Tensor:
    """Undo the widening of a half."""
    return cast(x, like.dtype) if like._array.itemsize == 2 and x.dtype is dtypes.float32 else x


def identity(x: Tensor, side: int | None = None) -> Tensor:
    """One identity matrix like `x`: by default with as many columns."""
    return eye(x.shape[-1] if side is None else side, dtype=x.dtype, device=x.device)


def identities(x: Tensor, side: int) -> Tensor:
    """An identity matrix for each matrix of `x`, in memory of its own."""
    return identity(x, side).expand(*x.shape[:-2], side, side).clone()


def offsets(x: Tensor) -> Tensor:
    """How far above the main diagonal each element of a matrix lies."""
    rows, columns = x._array.shape[-2:]
    places = count(columns, x._backend)
    return places - (places if rows == columns else count(rows, x._backend)).unsqueeze(-1)


def diagonals(x: Tensor) -> Tensor:
    """The main diagonal of each matrix."""
    return dispatch(Diagonal(), x) if x._array.shape[-1] == x._array.shape[-2] else x.diagonal(0, -2, -1)


@tensor_op(planned=True)
def first_true(mask: Tensor) -> Tensor:
    """LAPACK's `info`: the first place along the last axis that holds, counted from 1, or 0."""
    before = (mask.cumsum(-1) == 0).sum(-1)
    return ((before + 1) * (before < mask.shape[-1])).int()


def has_derivative(x: Tensor) -> bool:
    """Whether anything may differentiate by `x`. If not, eigenvalues need no vectors."""
    return bool(modes.transforms) or (modes.grad_enabled and x.requires_grad)


def check_phase(name: str, turns: Tensor) -> None:
    """Refuse a gradient that would turn complex vectors by a phase, since the routine chooses that arbitrarily."""
    reason = "complex vectors are defined only up to a phase, and the loss depends on it; use abs() or v @ v.mH"
    require(~(turns.imag.abs() > 1e-2 * (1 + turns.real.abs())), RuntimeError(f"{name}: {reason}"))

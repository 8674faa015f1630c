"""Gaussian elimination with row swaps, and systems that are given by its factors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from ..._base import dtypes
from ..._base.errors import DTypeError, ShapeError
from ..._core import OUT, Grads, Inputs, Needs, dispatch
from ...backends import _matrix_kernels as kernels
from .._creation import count, eye
from .._declare import tensor_op
from .._fused import Fused
from .._indexing.scatter import require
from .._rules import any_leading_axes, linear_jvp
from .._shape.join import cat, stack
from .matrices import LinAlgError, diagonals, first_true, identities, matrices, narrowed, offsets, same_batch, system
from .triangular import divide

if TYPE_CHECKING:
    from ..._tensor import Tensor


def _swapped(x: Tensor, row: int, others: Tensor) -> Tensor:
    """Each matrix, with one row and another of its own exchanged."""
    rows, others = count(x.shape[-2], x._backend), others.long().unsqueeze(-1)
    order = others.where(rows == row, rows.masked_fill(rows == others, row))
    return x.take_along_dim(order.unsqueeze(-1), -2)


class SwapRows(Fused):
    """(x, pivots) with the same batch axes: `P.mT @ x`, or with `undo` `P @ x`."""

    undo: bool
    kernel = kernels.swap_rows
    floats = 1
    reads = ((1,),)
    first_order_only = False
    jvp, batch = linear_jvp, any_leading_axes

    def decompose(self, x: Tensor, pivots: Tensor) -> Tensor:
        order = count(x.shape[-2], x._backend).unsqueeze(-1).expand(*x.shape[:-1], 1)
        for row in range(pivots.shape[-1])[:: -1 if self.undo else 1]:
            order = _swapped(order, row, pivots[..., row] - 1)
        return x.take_along_dim(order, -2)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (dispatch(SwapRows(not self.undo), grad, inputs[1]),)


class LuFactor(Fused):
    """L and U in one matrix, and as a by-product the row, counted from 1, that each step swapped with."""

    kernel = kernels.lu_factor
    reads = ((OUT, OUT - 1),)
    first_order_only = False
    batch = any_leading_axes

    def decompose(self, a: Tensor) -> tuple[Tensor, Tensor]:
        rows, columns = count(a.shape[-2], a._backend).unsqueeze(-1), count(a.shape[-1], a._backend)
        pivots = []
        for j in range(min(a.shape[-2:])):
            column = a.detach()[..., j:, j]
            pivots.append((column.real.abs() + column.imag.abs() if a.is_complex() else column.abs()).argmax(-1) + j)
            a = _swapped(a, j, pivots[-1])
            top = a[..., j, None, :]
            factors = a[..., j, None] / top[..., j, None].masked_fill(top[..., j, None] == 0, 1)
            a = factors.where(columns == j, a - factors * top).where((rows > j) & (columns >= j), a)
        if not pivots:
            return a.clone(), a.new_zeros(*a.shape[:-2], 0, dtype=dtypes.int32)
        return a, (stack(pivots, -1) + 1).int()

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        lower, upper = (x.mH for x in _square_factors(out[0]))
        inner = (lower @ grad).where(offsets(grad) < 0, grad @ upper)
        return (dispatch(SwapRows(True), divide(upper, divide(lower, inner, True), False, left=False), out[1]),)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        lower, upper = _square_factors(out[0])
        inner = divide(upper, divide(lower, dispatch(SwapRows(False), tangents[0], out[1]), False), True, left=False)
        return lower @ inner.tril(-1) + inner.triu() @ upper


def _factors(packed: Tensor) -> tuple[Tensor, Tensor]:
    side = min(packed.shape[-2:])
    lower = packed[..., :side]
    return lower.tril(-1) + eye(*lower.shape[-2:], dtype=lower.dtype, device=lower.device), packed[..., :side, :].triu()


def _square_factors(packed: Tensor) -> tuple[Tensor, Tensor]:
    """L and U, of which one that is not square is completed with part of the identity."""
    (lower, upper), (m, n) = _factors(packed), packed.shape[-2:]
    lower = cat([lower, identities(packed, m)[..., n:]], -1) if m > n else lower
    return lower, cat([upper, identities(packed, n)[..., m:, :]], -2) if n > m else upper


def _solve(packed: Tensor, pivots: Tensor, b: Tensor, transposed: bool = False) -> Tensor:
    b = same_batch(packed, b)[1]
    pivots = pivots.expand(*b.shape[:-2], -1) if b.ndim > 2 else pivots
    if transposed:
        return dispatch(SwapRows(True), divide(packed.mT, divide(packed.mT, b, False), True, unit=True), pivots)
    return divide(packed, divide(packed, dispatch(SwapRows(False), b, pivots), False, unit=True), True)


def adjugate(a: Tensor) -> Tensor:
    """`det(a) * inv(a)`. A pivot of zero is taken to be a rounding error, so a singular matrix has one too."""
    packed, pivots = dispatch(LuFactor(), a)
    sizes = diagonals(packed.detach()).abs()
    least = sizes.where(sizes > 0, 1).amin(-1, keepdim=True)  # so that it is negligible beside every other pivot
    packed = packed + ((sizes == 0) * least * 2.0**-53).diag_embed()
    entries = diagonals(packed)
    determinant = entries.where(pivots == count(a.shape[-1], a._backend) + 1, -entries).prod(-1)
    return determinant[..., None, None] * _solve(packed, pivots, identities(a, a.shape[-1]))


class PackedLu(NamedTuple):
    """L below the diagonal and U on and above it, and the row swaps, counted from 1."""

    LU: Tensor
    pivots: Tensor


class PackedLuAndInfo(NamedTuple):
    """`info` is the place of the first zero on U's diagonal, counted from 1, or 0."""

    LU: Tensor
    pivots: Tensor
    info: Tensor


class LuFactors(NamedTuple):
    """`A = P @ L @ U`."""

    P: Tensor
    L: Tensor
    U: Tensor


class SolutionAndInfo(NamedTuple):
    """`info` is as `lu_factor_ex` gives it."""

    result: Tensor
    info: Tensor


class InverseAndInfo(NamedTuple):
    """`info` is as `lu_factor_ex` gives it."""

    inverse: Tensor
    info: Tensor


def _factor(name: str, A: Tensor, pivot: bool, checks: bool) -> tuple[Tensor, Tensor]:
    if not pivot:
        raise NotImplementedError(f"{name}: LU without pivoting is not supported; use pivot=True")
    packed, pivots = dispatch(LuFactor(), matrices(name, A, square=False))
    if checks:
        require(diagonals(packed) != 0, LinAlgError(f"{name}: the matrix is singular: U has a zero on its diagonal"))
    return packed, pivots


def _check_pivots(name: str, packed: Tensor, pivots: Tensor) -> None:
    if pivots.dtype is not dtypes.int32:
        raise DTypeError(f"{name}: the pivots must be int32, as lu_factor gives them, got {pivots.dtype}")
    if pivots.shape != (wanted := (*packed.shape[:-2], min(packed.shape[-2:]))):
        raise ShapeError(f"{name}: factors of shape {packed.shape} need pivots of shape {wanted}, got {pivots.shape}")
    rows = packed.shape[-2]
    require((pivots > 0) & (pivots <= rows), RuntimeError(f"{name}: the pivots must be from 1 to {rows}"))


@tensor_op()
def lu_factor(A: Tensor, *, pivot: bool = True) -> PackedLu:
    """The factors of `lu` in the compact form that `lu_solve` takes. A singular matrix is an error."""
    packed, pivots = _factor("lu_factor", A, pivot, checks=True)
    return PackedLu(narrowed(packed, A), pivots)


@tensor_op()
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> PackedLuAndInfo:
    """`lu_factor`, which reports a singular matrix in `info` instead of raising."""
    packed, pivots = _factor("lu_factor_ex", A, pivot, check_errors)
    return PackedLuAndInfo(narrowed(packed, A), pivots, first_true(diagonals(packed) == 0))


def _unpacked(packed: Tensor, pivots: Tensor) -> LuFactors:
    return LuFactors(dispatch(SwapRows(True), identities(packed, packed.shape[-2]), pivots), *_factors(packed))


@tensor_op()
def lu(A: Tensor, *, pivot: bool = True) -> LuFactors:
    """A permutation, a lower triangle with ones on its diagonal and an upper triangle, whose product is A."""
    return LuFactors(*[narrowed(x, A) for x in _unpacked(*_factor("lu", A, pivot, checks=False))])


@tensor_op()
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> LuFactors:
    """The results of `lu_factor` as those of `linalg.lu`. What is not unpacked is empty."""
    packed = matrices("lu_unpack", LU_data, square=False)
    if unpack_pivots:
        _check_pivots("lu_unpack", packed, LU_pivots)
    parts = _unpacked(packed, LU_pivots) if unpack_pivots else (packed, *_factors(packed))
    wanted = unpack_pivots, unpack_data, unpack_data
    return LuFactors(*[narrowed(x, LU_data) if want else LU_data.new_zeros(0) for x, want in zip(parts, wanted)])


@tensor_op()
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """`solve`, from the results of `lu_factor`. With `adjoint`, the system is that of `A.mH`."""
    packed, b = system("lu_solve", LU, B, left)
    _check_pivots("lu_solve", packed, pivots)
    x = _solve(packed.conj() if adjoint else packed, pivots, b if left else b.mT, bool(adjoint) == bool(left))
    return narrowed(x if left else x.mT, LU)


@tensor_op()
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> SolutionAndInfo:
    """`solve`, which reports a singular matrix in `info` instead of raising."""
    a, b = system("solve_ex", A, B, left, vectors=left)
    packed, pivots = _factor("solve_ex", a, True, check_errors)
    x = _solve(packed, pivots, b) if left else _solve(packed, pivots, b.mT, transposed=True).mT
    return SolutionAndInfo(narrowed(x.squeeze(-1) if b.ndim > B.ndim else x, A), first_true(diagonals(packed) == 0))


@tensor_op()
def inv_ex(A: Tensor, *, check_errors: bool = False) -> InverseAndInfo:
    """`inv`, which reports a singular matrix in `info` instead of raising."""
    a = matrices("inv_ex", A)
    inverse, info = solve_ex(a, identities(a, a.shape[-1]), check_errors=check_errors)
    return InverseAndInfo(narrowed(inverse, A), info)

"""The functions on matrices that PyTorch has outside `linalg`, with their older conventions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from ..._base.errors import ShapeError
from .._declare import tensor_op
from .._random.draw import randn
from . import lu as _lu
from . import positive_definite
from . import qr as _qr
from . import svd as _svd
from .least_squares import pinv
from .lu import lu_unpack
from .positive_definite import cholesky_inverse, cholesky_solve
from .powers import matrix_exp, matrix_power
from .triangular import solve_triangular

if TYPE_CHECKING:
    from ..._tensor import Tensor

__all__ = [
    "cholesky", "cholesky_inverse", "cholesky_solve", "lu", "lu_solve", "lu_unpack", "matrix_exp", "matrix_power",
    "pca_lowrank", "pinverse", "qr", "svd", "svd_lowrank", "triangular_solve",
]  # fmt: skip


class SvdWithV(NamedTuple):
    """`A = U @ diag(S) @ V.mH`."""

    U: Tensor
    S: Tensor
    V: Tensor


class TriangularSolution(NamedTuple):
    """The solution, and a copy of A."""

    solution: Tensor
    cloned_coefficient: Tensor


@tensor_op()
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """`linalg.cholesky`."""
    return positive_definite.cholesky(input, upper=upper)


@tensor_op()
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> SvdWithV:
    """`linalg.svd` with V in place of Vh, and reduced if `some`. Without `compute_uv`, U and V are zeros."""
    if compute_uv:
        u, s, vh = _svd.svd(input, not some)
        return SvdWithV(u, s, vh.mH)
    s, (*batch, m, n) = _svd.svdvals(input), input.shape
    return SvdWithV(input.new_zeros(*batch, m, m), s, input.new_zeros(*batch, n, n))


@tensor_op()
def qr(input: Tensor, some: bool = True) -> _qr.QrFactors:
    """`linalg.qr`: reduced if `some`, and else complete."""
    return _qr.qr(input, "reduced" if some else "complete")


@tensor_op()
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> Any:
    """`linalg.lu_factor_ex`, whose `info` is left out unless `get_infos`."""
    factors = _lu.lu_factor_ex(A, pivot=pivot)
    return factors if get_infos else factors[:2]


@tensor_op()
def lu_solve(b: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`linalg.lu_solve`, with the right side first."""
    return _lu.lu_solve(LU_data, LU_pivots, b)


@tensor_op()
def triangular_solve(
    b: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> TriangularSolution:
    """`linalg.solve_triangular`, with the right side first. With `transpose`, the system is that of `A.mT`."""
    x = solve_triangular(A.mT if transpose else A, b, upper=bool(upper) != transpose, unitriangular=unitriangular)
    return TriangularSolution(x, A.expand(*x.shape[:-2], -1, -1).clone())


@tensor_op()
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`, with another default tolerance."""
    return pinv(input, rcond)


@tensor_op()
def svd_lowrank(A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None) -> SvdWithV:
    """About the first `q` terms of the SVD of `A - M`, from `niter` rounds of subspace iteration. A may be sparse."""
    if A.ndim < 2:
        raise ShapeError(f"svd_lowrank: expected a matrix or a stack of them, got shape {A.shape}")
    M = None if M is None else M.expand(A.shape)
    if A.shape[-2] < A.shape[-1]:
        v, s, u = svd_lowrank(A.mH, q, niter, None if M is None else M.mH)
        return SvdWithV(u, s, v)

    def times(x: Tensor, adjoint: bool = False) -> Tensor:
        product = (A.mH if adjoint else A) @ x
        return product if M is None else product - (M.mH if adjoint else M) @ x

    basis = _qr.qr(times(randn(A.shape[-1], 6 if q is None else q, dtype=A.dtype, device=A.device))).Q
    for _ in range(2 if niter is None else niter):
        basis = _qr.qr(times(_qr.qr(times(basis, adjoint=True)).Q)).Q
    u, s, v = svd(times(basis, adjoint=True).mH)
    return SvdWithV(basis @ u, s, v)


@tensor_op()
def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> SvdWithV:
    """`svd_lowrank` of rows of samples less their mean. The columns of V are the principal directions."""
    if A.ndim < 2 or niter < 0 or not 0 <= (q := min(6, *A.shape[-2:]) if q is None else q) <= min(A.shape[-2:]):
        raise ValueError(f"pca_lowrank: q={q} must be from 0 to the shorter side of {A.shape}, and niter={niter} >= 0")
    if not center:
        return svd_lowrank(A, q, niter)
    if A._is_sparse:  # centring would fill it
        return svd_lowrank(A, q, niter, A.sum(0).to_dense() / len(A))
    return svd_lowrank(A - A.mean(-2, keepdim=True), q, niter)

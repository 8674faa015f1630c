"""Norms, linear systems and factorisations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._base import dtypes
from ._base.errors import ShapeError
from ._base.unknown import refuse_unknown
from .ops._arguments import Dims, integers
from .ops._conversion import check_differentiable
from .ops._declare import tensor_op
from .ops._linalg.eigen import eig, eigh, eigvals, eigvalsh
from .ops._linalg.least_squares import cond, lstsq, matrix_rank, pinv
from .ops._linalg.lu import inv_ex, lu, lu_factor, lu_factor_ex, lu_solve, solve_ex
from .ops._linalg.matrices import LinAlgError as LinAlgError
from .ops._linalg.norms import matrix_norm, vector_norm
from .ops._linalg.positive_definite import cholesky, cholesky_ex
from .ops._linalg.powers import matrix_exp, matrix_power, multi_dot, vander
from .ops._linalg.qr import qr
from .ops._linalg.svd import svd, svdvals
from .ops._linalg.systems import det, inv, slogdet, solve
from .ops._linalg.triangular import solve_triangular
from .ops._matmul.products import matmul

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = [
    "cholesky", "cholesky_ex", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv",
    "inv_ex", "lstsq", "lu", "lu_factor", "lu_factor_ex", "lu_solve", "matmul", "matrix_exp", "matrix_norm",
    "matrix_power", "matrix_rank", "multi_dot", "norm", "pinv", "qr", "slogdet", "solve", "solve_ex",
    "solve_triangular", "svd", "svdvals", "vander", "vecdot", "vector_norm",
]  # fmt: skip


@tensor_op()
def norm(
    input: Tensor, ord: float | str | None = None, dim: Dims = None, keepdim: bool = False, *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:  # fmt: skip
    """`vector_norm` over one dim, or `matrix_norm` over two. With neither `ord` nor `dim`, the 2-norm of everything."""
    dims = tuple(range(input.ndim)) if dim is None else integers("norm", [dim])
    if len(dims) not in (1, 2) and (ord is not None or dim is not None):
        raise ShapeError(f"norm: expected one or two dims of shape {input.shape}, got {dims}; or use vector_norm")
    if ord is not None and len(dims) == 2:
        return matrix_norm(input, ord, dims, keepdim, dtype=dtype)
    order: Any = 2 if ord is None else ord
    return vector_norm(input, order, dims, keepdim, dtype=dtype)


@tensor_op()
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product of the 3-vectors along `dim`."""
    return input.cross(other, dim)


@tensor_op()
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The inner product of the vectors along `dim`, of which the first is conjugated. The other axes broadcast."""
    check_differentiable("vecdot", x)
    return (x.conj() * y).sum(dim)


@tensor_op()
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`minigrad.diagonal`, by default of the last two axes."""
    return A.diagonal(offset, dim1, dim2)


if not TYPE_CHECKING:
    __getattr__ = refuse_unknown(__name__)

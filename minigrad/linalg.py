"""Norms, linear systems and factorisations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._base import dtypes
from ._base.errors import ShapeError
from .ops._arguments import Dims, integers
from .ops._declare import tensor_op
from .ops._linalg import LinAlgError as LinAlgError
from .ops._linalg import cholesky, det, inv, matrix_norm, slogdet, solve, svdvals, vector_norm
from .ops._matmul.products import matmul

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = ["cholesky", "det", "inv", "matmul", "matrix_norm", "norm", "slogdet", "solve", "svdvals", "vector_norm"]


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

"""The product of a sparse matrix, given by its entries, with a dense one. `_tensor/sparse.py` has the type."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._core import Grads, Inputs, Needs, dispatch
from ..backends import _matrix_kernels as kernels
from ._fused import Fused
from ._rules import total

if TYPE_CHECKING:
    from .._tensor import Tensor

__all__: list[str] = []


class SparseMatMul(Fused):
    """(values, x, rows, columns)."""

    height: int
    kernel = kernels.sparse_matmul
    floats = 2
    reads = ((1, 2, 3), (0, 2, 3))
    first_order_only = False

    def decompose(self, values: Tensor, x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        return x.new_zeros(self.height, x.shape[1]).index_add_(0, rows, values.unsqueeze(1) * x[columns])

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        values, x, rows, columns = inputs
        return (
            dispatch(SampledMatMul(), grad, x, rows, columns) if needs[0] else None,
            dispatch(SparseMatMul(x.shape[0]), values, grad, columns, rows) if needs[1] else None,
        )

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        (values, x, *places), (of_values, of_x) = inputs, tangents[:2]
        return total(
            None if of_values is None else dispatch(self, of_values, x, *places),
            None if of_x is None else dispatch(self, values, of_x, *places),
        )


class SampledMatMul(Fused):
    """(x, y, rows, columns): the gradient of a sparse matrix's values."""

    kernel = kernels.sampled_matmul
    floats = 2
    reads = ((1, 2, 3), (0, 2, 3))
    first_order_only = False

    def decompose(self, x: Tensor, y: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        return (x[rows] * y[columns]).sum(1)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        x, y, rows, columns = inputs
        return (
            dispatch(SparseMatMul(x.shape[0]), grad, y, rows, columns) if needs[0] else None,
            dispatch(SparseMatMul(y.shape[0]), grad, x, columns, rows) if needs[1] else None,
        )

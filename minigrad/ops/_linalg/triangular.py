"""Triangular systems."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._core import OUT, Grads, Inputs, Needs, dispatch
from ...backends import _matrix_kernels as kernels
from .._declare import tensor_op
from .._fused import Fused
from .._rules import any_leading_axes, total
from .matrices import diagonals, identity, narrowed, offsets, same_batch, side_by_side, system
from .systems import Solve

if TYPE_CHECKING:
    from ..._tensor import Tensor


class TriangularSolve(Fused):
    """(A, B) with the same batch axes: the X of A @ X = B, where only one triangle of A is read."""

    upper: bool
    unit: bool
    kernel = kernels.solve_triangular
    reads = ((0, OUT), (0,))
    first_order_only = False
    batch = any_leading_axes

    def triangle(self, a: Tensor, strict: bool) -> Tensor:
        """The matrices, with zeros outside the triangle."""
        return a.where(offsets(a) >= strict if self.upper else offsets(a) <= -strict, 0)

    def decompose(self, a: Tensor, b: Tensor) -> Tensor:
        if not b.numel():
            return a @ b
        # Given an upper triangle with ones on its diagonal, the general solver swaps no rows and never fails.
        strict = self.triangle(a, True)
        if not self.unit:
            pivots = diagonals(a).unsqueeze(-1)
            strict, b = self.triangle(strict / pivots, True), b / pivots
        if self.upper:
            return dispatch(Solve(), strict + identity(a), b)
        return dispatch(Solve(), strict.flip(-2, -1) + identity(a), b.flip(-2)).flip(-2)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        grad_b = dispatch(TriangularSolve(not self.upper, self.unit), inputs[0].mH, grad)
        return self.triangle(-grad_b @ out.mH, self.unit) if needs[0] else None, grad_b

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        moved = None if tangents[0] is None else -(self.triangle(tangents[0], self.unit) @ out)
        return dispatch(self, inputs[0], total(moved, tangents[1]))


def divide(a: Tensor, b: Tensor, upper: bool, left: bool = True, unit: bool = False) -> Tensor:
    """`solve_triangular` of arguments that have been checked."""
    if not left:
        return divide(a.mT, b.mT, not upper, True, unit).mT
    if a.ndim == 2 < b.ndim:
        return side_by_side(lambda columns: divide(a, columns, upper, True, unit), b)
    return dispatch(TriangularSolve(upper, unit), *same_batch(a, b))


@tensor_op()
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """The X of `A @ X = B`, or of `X @ A = B` if not `left`. Only one triangle of A is read.

    With `unitriangular` its diagonal is taken to be ones. A zero there gives inf or NaN.
    """
    return narrowed(divide(*system("solve_triangular", A, B, left), bool(upper), left, bool(unitriangular)), A)

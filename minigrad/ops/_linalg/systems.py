"""Square systems, inverses and determinants."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._base import dtypes
from ..._core import OUT, Grads, Inputs, Needs, dispatch
from ...backends._interface import Array, Backend
from .._conversion import cast
from .._declare import tensor_op
from .._rules import total
from .matrices import Routine, matrices, narrowed, same_batch, system

if TYPE_CHECKING:
    from ..._tensor import Tensor


class Solve(Routine):
    """(A, B) with the same batch axes: the X of A @ X = B."""

    name = "solve"
    reads = ((0, OUT), (0,))
    refusal = "the solver failed because the input matrix is singular; use lstsq or pinv"

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        grad_b = dispatch(self, inputs[0].mH, grad)
        return -(grad_b @ out.mH) if needs[0] else None, grad_b

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        return dispatch(self, inputs[0], total(None if tangents[0] is None else -(tangents[0] @ out), tangents[1]))


class Inverse(Routine):
    """The inverse, whose derivatives need only products."""

    name = "inv"
    reads = ((OUT,),)
    refusal = "the inversion could not be completed because the input matrix is singular; use pinv"

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        adjoint = out.mH
        return (-(adjoint @ grad @ adjoint),)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        return -(out @ tangents[0] @ out)


class SlogDet(Routine):
    """The logarithm of the determinant's size, and its sign, which has a derivative only if it is complex."""

    name = "slogdet"
    reads = ((0, OUT - 1),)

    def __init__(self, is_complex: bool) -> None:
        self.options, self.differentiable = (), 1 + is_complex

    def forward(self, backend: Backend, *arrays: Array) -> Any:
        return super().forward(backend, *arrays)[::-1]

    def vjp(self, grad: Any, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        if self.differentiable == 2:
            grad = total(grad[0], None if grad[1] is None else (grad[1] * out[1].conj()).imag * 1j)
        return (grad[..., None, None] * inv(inputs[0]).mH,)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        trace = (tangents[0] * inv(inputs[0]).mT).sum((-2, -1))
        return (trace.real, trace.imag * 1j * out[1]) if self.differentiable == 2 else trace


class Det(Routine):
    """The determinant. Its derivative is the matrix of cofactors, which a singular matrix has too."""

    name = "det"
    reads = ((0,),)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        from .lu import adjugate

        return (grad[..., None, None] * adjugate(inputs[0]).mH,)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        from .lu import adjugate

        return (tangents[0] * adjugate(inputs[0]).mT).sum((-2, -1))


class SignAndLogDet(NamedTuple):
    """A determinant as `sign * exp(logabsdet)`."""

    sign: Tensor
    logabsdet: Tensor


@tensor_op()
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X of `A @ X = B`, or of `X @ A = B` if not `left`. B may hold a vector for each matrix."""
    a, b = system("solve", A, B, left, vectors=left)
    vectors, (a, b) = b.ndim > B.ndim, same_batch(a, b) if left else same_batch(a.mT, b.mT)
    x = cast(dispatch(Solve(), a, b) if b.numel() else a @ b, A.dtype)
    return x.squeeze(-1) if vectors else x if left else x.mT


@tensor_op()
def inv(A: Tensor) -> Tensor:
    """The inverse of each matrix."""
    a = matrices("inv", A)
    return narrowed(dispatch(Inverse(), a) if a.numel() else a.clone(), A)


@tensor_op()
def slogdet(A: Tensor) -> SignAndLogDet:
    """The sign of each determinant, and the logarithm of its size."""
    a = matrices("slogdet", A)
    if a.numel():
        size, sign = dispatch(SlogDet(a.dtype.is_complex), a)
    else:
        size, sign = a.real.sum((-2, -1)), a.new_ones(a.shape[:-2])
    return SignAndLogDet(narrowed(sign, A), narrowed(size, A))


@tensor_op()
def det(A: Tensor) -> Tensor:
    """The determinant of each matrix."""
    a = matrices("det", A)
    a = cast(a, dtypes.promote_types(a.dtype, dtypes.float64))  # a product of pivots soon leaves float32's range
    return cast(dispatch(Det(), a) if a.numel() else a.sum((-2, -1)) + 1, A.dtype)


@tensor_op()
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant: NaN where that is real and negative."""
    sign, size = slogdet(input)
    return size + (sign.log() if sign.dtype.is_complex else sign.new_zeros(()).where(sign >= 0, math.nan))

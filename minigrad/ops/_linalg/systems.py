"""Square systems, inverses and determinants."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._base import dtypes
from ..._core import OUT, Grads, Inputs, Needs, Op, dispatch
from ...backends import _matrix_kernels as kernels
from ...backends._interface import Array, Backend
from .._conversion import cast
from .._declare import tensor_op
from .._rules import any_leading_axes, total
from .matrices import LinAlgError, Routine, matrices, narrowed, same_batch, side_by_side, system

if TYPE_CHECKING:
    from ..._tensor import Tensor

_LARGEST_FACTORED = 512  # beyond this side, LAPACK's threads are worth more than reusing the factors


class Elimination(Op):
    """The LU factors and pivots, with no derivative: the ops that are given them are given the matrix too."""

    name = "lu_factor"
    differentiable = 0
    batch = any_leading_axes

    def forward(self, backend: Backend, a: Array) -> Any:
        return _kernel(backend, kernels.lu_factor, a)


def _kernel(backend: Backend, kernel: Any, first: Array, *rest: Any) -> Any:
    return backend.kernel(kernel, first.dtype)(first, *rest)  # type: ignore[misc]


def _factors(a: Tensor) -> tuple[Tensor, ...]:
    """What forward and backward can share, where there is a kernel. Without it they call the library's routine."""
    if a._array.shape[-1] > _LARGEST_FACTORED or not a._backend.kernel(kernels.lu_factor, a._array.dtype):
        return ()
    return dispatch(Elimination(), a.detach())


class Solve(Routine):
    """(A, B, *factors of A) with the same batch axes: the X of A @ X = B, or with `adjoint` of A.mH @ X = B."""

    name = "solve"
    refusal = "the solver failed because the input matrix is singular; use lstsq or pinv"

    def __init__(self, factors: int = 0, adjoint: bool = False) -> None:
        self.options, self.adjoint, places = (), adjoint, range(2, 2 + factors)
        self.reads = (0, OUT, *places), (0, *places)

    def forward(self, backend: Backend, *arrays: Array) -> Any:
        if len(arrays) == 2:
            return super().forward(backend, *arrays)
        _, b, packed, pivots = arrays
        backend.require(packed.diagonal(0, -2, -1) != 0, LinAlgError(f"{self.name}: {self.refusal}"))
        return _kernel(backend, kernels.lu_solve, packed, pivots, b, self.adjoint)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        a, _, *factors = inputs
        grad_b = dispatch(Solve(2, not self.adjoint), a, grad, *factors) if factors else dispatch(self, a.mH, grad)
        if not needs[0]:
            return None, grad_b
        return -out @ grad_b.mH if self.adjoint else -grad_b @ out.mH, grad_b

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        moved = None if tangents[0] is None else (tangents[0].mH if self.adjoint else tangents[0]) @ -out
        return dispatch(self, inputs[0], total(moved, tangents[1]), *inputs[2:])


class Inverse(Solve):
    """(A, *factors of A): the inverse, whose derivatives need only products."""

    name = "inv"
    refusal = "the inversion could not be completed because the input matrix is singular; use pinv"

    def __init__(self) -> None:
        self.options, self.adjoint, self.reads = (), False, ((OUT,),)

    def forward(self, backend: Backend, *arrays: Array) -> Any:
        a, *factors = arrays
        if not factors:
            return Routine.forward(self, backend, a)
        identities = backend.broadcast(backend.xp.eye(a.shape[-1], dtype=a.dtype), a.shape)
        return super().forward(backend, a, identities, *factors)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        adjoint = out.mH
        return (-(adjoint @ grad @ adjoint),)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        return -(out @ tangents[0] @ out)


class SlogDet(Routine):
    """(A, *factors of A): the logarithm of the determinant's size, and its sign, which has a derivative if complex."""

    name = "slogdet"

    def __init__(self, factors: int, is_complex: bool) -> None:
        self.options, self.differentiable, self.reads = (), 1 + is_complex, ((*range(1 + factors), OUT - 1),)

    def forward(self, backend: Backend, *arrays: Array) -> Any:
        if len(arrays) == 1:
            return super().forward(backend, *arrays)[::-1]
        (_, packed, pivots), xp = arrays, backend.xp
        entries = packed.diagonal(0, -2, -1)
        signs = xp.sign(xp.where(pivots == xp.arange(1, pivots.shape[-1] + 1), entries, -entries))
        return xp.asarray(xp.log(abs(entries)).sum(-1)), xp.asarray(signs.prod(-1))

    def vjp(self, grad: Any, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        if self.differentiable == 2:
            grad = total(grad[0], None if grad[1] is None else (grad[1] * out[1].conj()).imag * 1j)
        return (grad[..., None, None] * dispatch(Inverse(), *inputs).mH,)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        trace = (tangents[0] * dispatch(Inverse(), *inputs).mT).sum((-2, -1))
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


def _solve(a: Tensor, b: Tensor) -> Tensor:
    if a.ndim == 2 < b.ndim:
        return side_by_side(functools.partial(_solve, a), b)
    a, b = same_batch(a, b)
    if not b.numel():
        return a @ b
    factors = _factors(a)
    return dispatch(Solve(len(factors)), a, b, *factors)


@tensor_op()
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X of `A @ X = B`, or of `X @ A = B` if not `left`. B may hold a vector for each matrix."""
    a, b = system("solve", A, B, left, vectors=left)
    x = cast(_solve(a, b) if left else _solve(a.mT, b.mT).mT, A.dtype)
    return x.squeeze(-1) if b.ndim > B.ndim else x


@tensor_op()
def inv(A: Tensor) -> Tensor:
    """The inverse of each matrix."""
    a = matrices("inv", A)
    return narrowed(dispatch(Inverse(), a, *_factors(a)) if a.numel() else a.clone(), A)


@tensor_op()
def slogdet(A: Tensor) -> SignAndLogDet:
    """The sign of each determinant, and the logarithm of its size."""
    a = matrices("slogdet", A)
    if a.numel():
        factors = _factors(a)
        size, sign = dispatch(SlogDet(len(factors), a.dtype.is_complex), a, *factors)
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

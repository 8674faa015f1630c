"""The Cholesky factor of a positive-definite matrix, and systems that are given by one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..._core import OUT, Grads, Inputs, Needs, dispatch
from ...backends._interface import Array, Backend
from .._declare import tensor_op
from .._indexing.scatter import require
from .._pointwise.comparison import GT
from .matrices import LinAlgError, Routine, diagonals, first_true, identity, matrices, narrowed, offsets, system
from .triangular import divide

if TYPE_CHECKING:
    from ..._tensor import Tensor

_REFUSAL = "cholesky: the factorization could not be completed because the input is not positive-definite"


class Cholesky(Routine):
    """The lower triangle L of L @ L.mH. Unless it `checks`, L has NaN from the first column that fails."""

    name = "cholesky"
    reads = ((OUT,),)

    def __init__(self, checks: bool) -> None:
        self.options, self.checks = (), checks
        self.has_effects = checks  # a call that only tests a matrix must not be left out

    def forward(self, backend: Backend, *arrays: Array) -> Any:
        try:
            lower = super().forward(backend, *arrays)
        except LinAlgError:  # which does not say where
            lower = _by_columns(backend.to_host(arrays[0]))
            if self.checks:
                *sample, order = [*np.argwhere(np.isnan(lower.diagonal(0, -2, -1))).tolist(), [-1]][0]
                where = f"in batch element {sample}, " * bool(sample) + f"at the leading minor of order {order + 1}"
                if order >= 0:
                    raise LinAlgError(f"{_REFUSAL} ({where}); add a small multiple of eye() to it") from None
            lower = backend.from_host(lower)
        if self.checks:  # LAPACK and cuSOLVER may report success for a matrix that holds NaN
            real = np.finfo(lower.dtype).dtype
            pivots = lower.diagonal(0, -2, -1)[..., None].view(real)[..., 0]
            backend.require(backend.elementwise(GT.formula, [pivots, 0], real), LinAlgError(f"{_REFUSAL}: it has NaN"))
        return lower

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        below, upper = offsets(out) <= 0, out.mH
        inner = upper @ grad.where(below, 0)
        half = divide(upper, inner.mH.where(below.mT, inner) * 0.5, upper=True)
        return (divide(upper, half.mH, upper=True),)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        inner = divide(out, divide(out, (tangents[0] + tangents[0].mH) / 2, upper=False).mH, upper=False)
        return out @ ((inner.tril() + inner.tril(-1)) / 2)


def _by_columns(a: np.ndarray) -> np.ndarray:
    """The factors on the host, a column at a time, so that one matrix that fails does not stop the others."""
    lower = np.zeros(a.shape, a.dtype)
    for j in range(a.shape[-1]):
        column = a[..., j:, j, None] - lower[..., j:, :j] @ lower[..., j, :j, None].conj()
        pivot = column[..., :1, :].real
        lower[..., j:, j, None] = column / np.sqrt(np.where(pivot > 0, pivot, np.nan))
    return lower


class CholeskyAndInfo(NamedTuple):
    """A factor, and the order of the first leading minor that is not positive-definite, or 0."""

    L: Tensor
    info: Tensor


def _factor(A: Tensor, upper: bool, checks: bool) -> Tensor:
    a = matrices("cholesky", A)
    lower = dispatch(Cholesky(checks), a.mH if upper else a) if a.numel() else a.clone()
    return narrowed(lower.mH if upper else lower, A)


@tensor_op()
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangle L of `A = L @ L.mH`, or its adjoint. Only that triangle of the Hermitian A is read."""
    return _factor(A, upper, checks=True)


@tensor_op()
def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> CholeskyAndInfo:
    """`cholesky`, which reports a matrix that is not positive-definite in `info` instead of raising."""
    factor = _factor(A, upper, bool(check_errors))
    return CholeskyAndInfo(factor, first_true(~(diagonals(factor.detach()).real > 0)))


@tensor_op()
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The X of `A @ X = input`, where `input2` is the Cholesky factor of A."""
    factor, b = system("cholesky_solve", input2, input)
    lower = factor.mH if upper else factor
    return narrowed(divide(lower.mH, divide(lower, b, upper=False), upper=True), input)


@tensor_op()
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of a matrix, from its Cholesky factor."""
    factor = matrices("cholesky_inverse", input)
    require(diagonals(factor) != 0, LinAlgError("cholesky_inverse: the matrix is singular: a diagonal element is zero"))
    return narrowed(cholesky_solve(identity(factor), factor, upper), input)

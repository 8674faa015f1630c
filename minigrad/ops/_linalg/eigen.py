"""Eigenvalues and eigenvectors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..._core import OUT, Grads, Inputs, Needs, dispatch
from ...backends._interface import Array, Backend
from .._conversion import cast
from .._declare import tensor_op
from .._rules import total
from .matrices import Routine, check_finite, check_phase, diagonals, has_derivative, matrices, narrowed, offsets
from .systems import solve

if TYPE_CHECKING:
    from ..._tensor import Tensor


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """Each `x[i, j] / (values[j] - values[i])`, and zeros on the diagonal."""
    apart = offsets(x) != 0
    return x.where(apart, 0) / (values.unsqueeze(-2) - values.unsqueeze(-1)).where(apart, 1)


class Eigh(Routine):
    """The eigenvalues and eigenvectors of a Hermitian matrix, from its lower triangle."""

    name = "eigh"
    differentiable = 2
    reads = ((OUT, OUT - 1),)

    def vjp(self, grad: Any, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        (grad_w, grad_v), (w, v) = grad, out
        left, adjoint = None if grad_w is None else v * grad_w.unsqueeze(-2), v.mH
        if grad_v is not None:
            turn = adjoint @ grad_v
            if v.dtype.is_complex:
                check_phase("eigh", diagonals(turn))
            left = total(left, v @ _over_gaps(turn - turn.mH, w * 2))
        return (left @ adjoint,)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        w, v = out
        inner = v.mH @ ((tangents[0] + tangents[0].mH) / 2) @ v
        return diagonals(inner).real, v @ _over_gaps(inner, w)


class HermitianEigenvalues(Routine):
    """The eigenvalues alone, which is quicker, where no derivative is wanted."""

    name = "eigvalsh"
    differentiable = 0


class Eig(Routine):
    """The eigenvalues of any square matrix, and eigenvectors of length 1. Both are always complex."""

    name = "eig"
    differentiable = 2
    reads = ((OUT, OUT - 1),)

    def forward(self, backend: Backend, *arrays: Array) -> Any:
        dtype = np.promote_types(arrays[0].dtype, np.complex64)
        return tuple([backend.copy(x, dtype) for x in super().forward(backend, *arrays)])

    def vjp(self, grad: Any, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        (grad_w, grad_v), (w, v) = grad, out
        inner, adjoint = None if grad_w is None else grad_w.diag_embed(), v.mH
        if grad_v is not None:
            turn = adjoint @ grad_v
            check_phase("eig", diagonals(turn))
            inner = total(inner, _over_gaps(turn - adjoint @ v * diagonals(turn).real.unsqueeze(-2), w.conj()))
        return (solve(adjoint, inner @ adjoint),)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        w, v = out
        inner = solve(v, cast(tangents[0], v.dtype) @ v)
        moved = v @ _over_gaps(inner, w)
        return diagonals(inner), moved - v * (v.conj() * moved).sum(-2, keepdim=True).real


class Eigenpairs(NamedTuple):
    """Column i of `eigenvectors` belongs to eigenvalue i."""

    eigenvalues: Tensor
    eigenvectors: Tensor


@tensor_op(planned=True)
def _finite_or_unread(a: Tensor) -> Tensor:
    return a.isfinite() | (offsets(a) > 0)


def _hermitian(name: str, A: Tensor, UPLO: str) -> Tensor:
    if UPLO not in ("L", "U", "l", "u"):
        raise ValueError(f"{name}: UPLO must be 'L' or 'U', got {UPLO!r}")
    a = matrices(name, A) if UPLO in "Ll" else matrices(name, A).mH
    check_finite(name, _finite_or_unread(a.detach()))
    return a


@tensor_op()
def eigh(A: Tensor, UPLO: str = "L") -> Eigenpairs:
    """The rising eigenvalues and the orthonormal eigenvectors of a Hermitian matrix, from one of its triangles."""
    a = _hermitian("eigh", A, UPLO)
    w, v = dispatch(Eigh(), a) if a.numel() else (diagonals(a).real.clone(), a.clone())
    return Eigenpairs(narrowed(w, A), narrowed(v, A))


@tensor_op()
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    if has_derivative(A) or not A.numel():
        return eigh(A, UPLO).eigenvalues
    return narrowed(dispatch(HermitianEigenvalues(), _hermitian("eigvalsh", A, UPLO)), A)


@tensor_op()
def eig(A: Tensor) -> Eigenpairs:
    """The complex eigenvalues of a square matrix, in no particular order, and its eigenvectors of length 1."""
    a = matrices("eig", A)
    check_finite("eig", a.isfinite())
    if a.numel():
        return Eigenpairs(*dispatch(Eig(), a))
    a = cast(a, a.dtype.to_complex())
    return Eigenpairs(diagonals(a).clone(), a.clone())


@tensor_op()
def eigvals(A: Tensor) -> Tensor:
    """The eigenvalues of `eig`."""
    return eig(A).eigenvalues

"""What follows from singular values: ranks, condition numbers, pseudo-inverses and least squares."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ..._base import dtypes
from ..._core import OUT, Grads, Inputs, Needs, Op, dispatch, is_tensor
from ..._core.modes import autocast_mode
from ...backends._interface import Array, Backend
from .._declare import tensor_op
from .._indexing.scatter import require
from .._rules import any_leading_axes
from .eigen import eigh, eigvalsh
from .lu import inv_ex
from .matrices import LinAlgError, diagonals, matrices, narrowed, system
from .norms import matrix_norm
from .qr import qr
from .svd import svd, svdvals
from .triangular import divide

if TYPE_CHECKING:
    from ..._tensor import Tensor

Tolerance: TypeAlias = "float | Tensor | None"


class PseudoInverse(Op):
    """(A, X): X, with its derivative as the pseudo-inverse of an A that is not wide.

    Unlike that of the singular vectors which X was made from, it is finite where singular values repeat or are zero.
    """

    name = "pinv"
    reads = ((0, OUT),)
    batch = any_leading_axes

    def forward(self, backend: Backend, a: Array, x: Array) -> Array:
        return backend.copy(x)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        a, adjoint = inputs[0], out.mH
        outside, inside = grad.mH @ (out @ adjoint), out @ grad.mH
        return (outside - a @ (out @ outside) + adjoint @ (inside - inside @ (out @ a) - grad @ adjoint),)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        a, tangent, adjoint = inputs[0], tangents[0], out.mH
        outside, inside = out @ adjoint @ tangent.mH, tangent.mH @ adjoint
        return outside + (inside - out @ a @ inside - out @ tangent - outside @ a) @ out


def _significant(sizes: Tensor, side: int, atol: Tolerance, rtol: Tolerance) -> Tensor:
    """Which singular values are not taken to be zero."""
    if not sizes.numel():
        return sizes > 0
    given: Any = 0.0 if atol is None else atol, rtol
    absolute, relative = (x.unsqueeze(-1) if is_tensor(x) else x for x in given)
    if relative is None:
        relative = (absolute <= 0) * dtypes.finfo(sizes.dtype).eps * side
    return (sizes > absolute) & (sizes > relative * sizes.amax(-1, keepdim=True))


@tensor_op(planned=True)
def _inverted(u: Tensor, s: Tensor, vh: Tensor, atol: Tolerance, rtol: Tolerance) -> tuple[Tensor, Tensor]:
    kept = _significant(s.abs(), u.shape[-2], atol, rtol)
    return vh.mH * s.reciprocal().where(kept, 0).unsqueeze(-2) @ u.mH, kept


def _pseudo_inverse(a: Tensor, atol: Tolerance, rtol: Tolerance, hermitian: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The pseudo-inverse, the singular values, and which of them count."""
    if a.shape[-2] < a.shape[-1]:
        inverse, s, kept = _pseudo_inverse(a.mH, atol, rtol, hermitian)
        return inverse.mH, s, kept
    if hermitian:
        s, u = eigh(a.detach())
        vh = u.mH
    else:
        u, s, vh = svd(a.detach(), full_matrices=False)
    inverse, kept = _inverted(u, s, vh, atol, rtol)
    return dispatch(PseudoInverse(), a, inverse), s, kept


@tensor_op()
def pinv(
    A: Tensor, rcond: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """The Moore-Penrose inverse. Singular values up to `atol`, or `rtol` (`rcond`) times the largest, count as zero."""
    with autocast_mode():
        a = matrices("pinv", A, square=hermitian)
        return narrowed(_pseudo_inverse(a, atol, rtol if rcond is None else rcond, hermitian)[0], A)


@tensor_op()
def matrix_rank(
    A: Tensor, tol: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """How many singular values exceed both `atol` (`tol`) and `rtol` times the largest."""
    a = matrices("matrix_rank", A.detach(), square=hermitian)
    atol, rtol = (atol, rtol) if tol is None else (tol, 0.0)
    return _significant(eigvalsh(a).abs() if hermitian else svdvals(a), max(a.shape[-2:]), atol, rtol).sum(-1)


@tensor_op()
def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """The condition number: `matrix_norm(A, p) * matrix_norm(inv(A), p)`, by default for the 2-norm."""
    a = matrices("cond", A, square=p not in (None, 2, -2))
    if not a.numel():
        return A.real.sum((-2, -1))
    if p is None or p in (2, -2):
        s = svdvals(a)
        return narrowed(s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1], A)
    inverse, info = inv_ex(a)
    singular = info > 0
    product = matrix_norm(a, p) * matrix_norm(inverse.masked_fill(singular[..., None, None], 0), p)
    return narrowed(product.masked_fill(singular, math.inf), A)


class LeastSquares(NamedTuple):
    """All but the solution are empty unless the driver computes them, as in PyTorch."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _of_full_rank(a: Tensor, b: Tensor) -> Tensor:
    """Least squares by QR, which takes no singular value for zero, however the columns are scaled."""
    wide = a.shape[-2] < a.shape[-1]
    q, r = qr(a.mH if wide else a)
    require(diagonals(r) != 0, LinAlgError("lstsq: the matrix does not have full rank; use driver='gelsd'"))
    return q @ divide(r.mH, b, upper=False) if wide else divide(r, q.mH @ b, upper=True)


@tensor_op()
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> LeastSquares:
    """The shortest X that minimises the norm of `A @ X - B`, on any device.

    The default `driver`, "gelsy", gives the rank too; "gelsd" and "gelss" add the singular values, and the residuals
    of a tall system. "gels" gives only those residuals: it needs full rank, and has no use for `rcond`.
    """
    if driver not in (None, "gels", "gelsy", "gelsd", "gelss"):
        raise ValueError(f"lstsq: driver must be 'gels', 'gelsy', 'gelsd' or 'gelss', got {driver!r}")
    a, b = system("lstsq", A, B, square=False, vectors=True)
    if rcond is not None and rcond < 0:  # LAPACK's way to ask for the machine's precision
        rcond = dtypes.finfo(a.dtype).eps
    residuals, s = a.real.new_zeros(0), a.real.new_zeros(0)
    rank, has_residuals = a.new_zeros(0, dtype=dtypes.int64), driver == "gels"
    with autocast_mode():
        if driver == "gels":
            x = _of_full_rank(a, b)
        else:
            inverse, sizes, kept = _pseudo_inverse(a, None, rcond, False)
            x = inverse @ b
            x = x + inverse.detach() @ (b.detach() - a.detach() @ x.detach())  # mends what the inverse rounds off
            rank = kept.sum(-1).expand(x.shape[:-2])
            if driver in ("gelsd", "gelss"):
                s, has_residuals = sizes.expand(*x.shape[:-2], -1), bool(kept.all())
        if has_residuals and a.shape[-2] > a.shape[-1]:
            residuals = (a @ x - b).abs().square().sum(-2)
    x = x.squeeze(-1) if b.ndim > B.ndim else x
    return LeastSquares(narrowed(x, A), narrowed(residuals, A), rank, narrowed(s, A))

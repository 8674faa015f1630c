"""The QR decomposition."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from ..._base.errors import GradientError
from ..._core import OUT, Grads, Inputs, Needs, dispatch
from ..._core.modes import autocast_mode
from .._declare import tensor_op
from .._rules import total
from .._shape.join import cat
from .matrices import Routine, identities, matrices, narrowed, offsets
from .triangular import divide

if TYPE_CHECKING:
    from ..._tensor import Tensor


class Qr(Routine):
    """(Q, R) of a matrix that is not wide."""

    name = "qr"
    differentiable = 2
    reads = ((OUT, OUT - 1),)

    def vjp(self, grad: Any, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        (grad_q, grad_r), (q, r) = grad, _reduced(out)
        inner = total(None if grad_r is None else grad_r @ r.mH, None if grad_q is None else -(q.mH @ grad_q))
        inner = _upper_half(inner)
        return (divide(r.mH, total(q @ (inner + inner.mH), grad_q), upper=False, left=False),)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        q, r = _reduced(out)
        moved = divide(r, tangents[0], upper=True, left=False)
        turn = q.mH @ moved
        inner = _upper_half(turn + turn.mH)
        return moved - q @ inner, inner @ r


def _reduced(factors: Any) -> Any:
    if factors[1].shape[-2] != factors[1].shape[-1]:
        raise GradientError("qr: the complete Q of a tall matrix is not unique, so it has no derivative; use 'reduced'")
    return factors


def _upper_half(x: Tensor) -> Tensor:
    """What lies above the diagonal, and half of the diagonal."""
    above = offsets(x)
    return x.where(above > 0, (x * 0.5).where(above == 0, 0))


class QrFactors(NamedTuple):
    """`A = Q @ R`."""

    Q: Tensor
    R: Tensor


@tensor_op()
def qr(A: Tensor, mode: str = "reduced") -> QrFactors:
    """Orthonormal columns Q and an upper triangle R. Q is square if `mode` is "complete", and empty if it is "r"."""
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr: mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    a = matrices("qr", A, square=False)
    m, n = a.shape[-2:]
    if not a.numel():
        side = m if mode == "complete" else min(m, n)
        q, r = identities(a, m)[..., :side], a[..., :side, :].clone()
    elif m < n:
        q, r = dispatch(Qr(), a[..., :m])
        with autocast_mode():
            r = cat([r, q.mH @ a[..., m:]], -1)
    else:
        q, r = dispatch(Qr(mode="complete") if mode == "complete" else Qr(), a)
    return QrFactors(A.new_zeros(0) if mode == "r" else narrowed(q, A), narrowed(r, A))

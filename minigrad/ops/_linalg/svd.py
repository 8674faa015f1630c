"""The singular value decomposition."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from ..._core import OUT, Grads, Inputs, Needs, dispatch
from .._declare import tensor_op
from .._rules import total
from .._shape.join import cat
from .matrices import Routine, check_finite, check_phase, has_derivative, identities, matrices, narrowed, offsets

if TYPE_CHECKING:
    from ..._tensor import Tensor


class Svd(Routine):
    """(U, S, Vh). Vectors beyond the last singular value are arbitrary, and count as constants, as in PyTorch."""

    name = "svd"
    differentiable = 3
    reads = ((OUT, OUT - 1, OUT - 2),)

    def vjp(self, grad: Any, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        (grad_u, grad_s, grad_vh), s = grad, out[1]
        u, v = _leading(out[0], s), _leading(out[2].mH, s)
        grad_u, grad_v = _leading(grad_u, s), None if grad_vh is None else _leading(grad_vh.mH, s)
        if u.dtype.is_complex and (pairs := [(x, g) for x, g in [(u, grad_u), (v, grad_v)] if g is not None]):
            check_phase("svd", total(*[(x.conj() * g).sum(-2) for x, g in pairs]))
        left = total(None if grad_s is None else u * grad_s.unsqueeze(-2), _through_vectors(grad_u, u, s))
        right = _through_vectors(grad_v, v, s)
        return (total(None if left is None else left @ v.mH, None if right is None else u @ right.mH),)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        (tangent,), s = tangents, out[1]
        u, v = _leading(out[0], s), _leading(out[2].mH, s)
        moved = tangent @ v
        of_u, of_v = _of_vectors(moved, u, s), _of_vectors(tangent.mH @ u, v, s)
        return _padded(of_u, out[0].shape[-1]), (u.conj() * moved).sum(-2).real, _padded(of_v, out[2].shape[-2]).mH


class SingularValues(Routine):
    """S alone, which is quicker, where no derivative is wanted."""

    name = "svd"
    differentiable = 0


def _leading(vectors: Any, s: Tensor) -> Any:
    return vectors if vectors is None or vectors.shape[-1] == s.shape[-1] else vectors[..., : s.shape[-1]]


def _padded(x: Tensor, columns: int) -> Tensor:
    return cat([x, x.new_zeros(*x.shape[:-1], columns - x.shape[-1])], -1) if columns > x.shape[-1] else x


def _gaps(columns: Tensor, turn: Tensor) -> Tensor:
    """The differences of the squared singular values. Their diagonal shares a complex phase out between U and V."""
    squares = columns.square()
    return (squares - squares.mT).where(offsets(turn) != 0, 4 * squares if turn.dtype.is_complex else 1)


def _of_vectors(moved: Tensor, vectors: Tensor, s: Tensor) -> Tensor:
    """The tangent of the left singular vectors, from the tangent of A times the right ones."""
    columns, turn = s.unsqueeze(-2), vectors.mH @ moved
    scaled = turn * columns
    within = vectors @ ((scaled + scaled.mH.where(offsets(turn) != 0, -scaled.mH)) / _gaps(columns, turn))
    return within if vectors.shape[-2] == vectors.shape[-1] else within + (moved - vectors @ turn) / columns


def _through_vectors(grad: Tensor | None, vectors: Tensor, s: Tensor) -> Tensor | None:
    """The gradient of A by way of its left singular vectors, but for a last factor of Vh."""
    if grad is None:
        return None
    columns, turn = s.unsqueeze(-2), vectors.mH @ grad
    within = vectors @ ((turn - turn.mH) / _gaps(columns, turn) * columns)
    return within if vectors.shape[-2] == vectors.shape[-1] else within + (grad - vectors @ turn) / columns


class SvdFactors(NamedTuple):
    """`A = U @ diag(S) @ Vh`."""

    U: Tensor
    S: Tensor
    Vh: Tensor


def _matrices(name: str, A: Tensor, driver: str | None) -> Tensor:
    if driver is not None:
        raise NotImplementedError(f"{name}: the routine cannot be chosen, got driver={driver!r}; leave it out")
    a = matrices(name, A, square=False)
    check_finite(name, a.isfinite())
    return a


@tensor_op()
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SvdFactors:
    """The singular values, largest first, and their vectors. With `full_matrices`, U and Vh are square."""
    a = _matrices("svd", A, driver)
    if a.numel():
        factors = dispatch(Svd(full_matrices=bool(full_matrices)), a)
    else:
        (m, n), side = a.shape[-2:], None if full_matrices else min(a.shape[-2:])
        factors = identities(a, m)[..., :side], a.diagonal(0, -2, -1).real.clone(), identities(a, n)[..., :side, :]
    return SvdFactors(*[narrowed(x, A) for x in factors])


@tensor_op()
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values of each matrix, largest first."""
    if has_derivative(A) or not A.numel():
        return svd(A, False, driver=driver).S
    return narrowed(dispatch(SingularValues(compute_uv=False), _matrices("svdvals", A, driver)), A)

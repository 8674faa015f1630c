"""Linear algebra: NumPy's and CuPy's factorisations, and norms and distances."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._base import dtypes
from .._base.errors import DTypeError, ShapeError, mismatch
from .._core import OUT, Grads, Inputs, Needs, Op, dispatch
from ..backends._interface import Array, Backend
from ._arguments import Dims, axes_of, axis_of, broadcast, integers, kept_shape
from ._conversion import cast, check_floating, widened
from ._creation import eye
from ._declare import tensor_op, to_float32, to_float32_on_gpu
from ._indexing.scatter import require
from ._pointwise.comparison import GT, where
from ._range import squares
from ._reduction.reduce import safe_sqrt
from ._rules import any_leading_axes, total

if TYPE_CHECKING:
    from .._tensor import Tensor


class LinAlgError(RuntimeError):
    """A matrix that is singular, or not positive-definite, where the op needs one that is."""


class Routine(Op):
    """The family of ops that are a function of the same name in `numpy.linalg`."""

    refusal = "the routine did not converge; check the matrix for NaN and inf"
    batch = any_leading_axes

    def forward(self, backend: Backend, *arrays: Array, **options: Any) -> Any:
        try:
            out = backend.linalg(self.name, *arrays, **options)
        except np.linalg.LinAlgError:
            raise LinAlgError(f"{self.name}: {self.refusal}") from None
        return tuple(out) if isinstance(out, tuple) else out


class Solve(Routine):
    """(A, B) with the same batch axes: the X of A @ X = B."""

    name = "solve"
    reads = ((0, OUT), (0,))
    refusal = "the matrix is singular"

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        grad_b = dispatch(self, inputs[0].mT, grad)
        return -(grad_b @ out.mT) if needs[0] else None, grad_b

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        return dispatch(self, inputs[0], total(None if tangents[0] is None else -(tangents[0] @ out), tangents[1]))


class Cholesky(Routine):
    """The lower triangle L of L @ L.mT."""

    name = "cholesky"
    reads = ((OUT,),)
    refusal = "the matrix is not positive-definite; add a small multiple of eye() to it"

    def forward(self, backend: Backend, *arrays: Array, **options: Any) -> Any:
        out = super().forward(backend, *arrays)  # whether a NaN counts as a failure there depends on the library
        positive = backend.elementwise(GT.formula, [out.diagonal(0, -2, -1), 0], out.dtype)
        backend.require(positive, LinAlgError(f"{self.name}: {self.refusal}"))
        return out

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        inner = (out.mT @ grad.tril()).tril()
        symmetric = (inner + inner.tril(-1).mT) / 2
        return (dispatch(Solve(), out.mT, dispatch(Solve(), out.mT, symmetric).mT),)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        inner = dispatch(Solve(), out, dispatch(Solve(), out, (tangents[0] + tangents[0].mT) / 2).mT)
        return out @ ((inner.tril() + inner.tril(-1)) / 2)


class SlogDet(Routine):
    """The logarithm of the determinant's size, and its sign as a by-product."""

    name = "slogdet"
    reads = ((0,),)

    def forward(self, backend: Backend, *arrays: Array, **options: Any) -> Any:
        return super().forward(backend, *arrays)[::-1]

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (grad[..., None, None] * inv(inputs[0]).mT,)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        return (tangents[0] * inv(inputs[0]).mT).sum((-2, -1))


class Svd(Routine):
    """(U, S, Vh) with no more columns of U and rows of Vh than there are singular values."""

    name = "svd"
    differentiable = 3
    reads = ((OUT, OUT - 1, OUT - 2),)

    def forward(self, backend: Backend, *arrays: Array, **options: Any) -> Any:
        return super().forward(backend, *arrays, full_matrices=False)

    def vjp(self, grad: Any, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        (grad_u, grad_s, grad_vh), (u, s, vh) = grad, out
        grad_a = u @ vh * 0 if grad_s is None else u * grad_s.unsqueeze(-2) @ vh
        if grad_u is not None:
            grad_a = grad_a + _through_vectors(grad_u, u, s) @ vh
        if grad_vh is not None:
            grad_a = grad_a + u @ _through_vectors(grad_vh.mT, vh.mT, s).mT
        return (grad_a,)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        (tangent,), (u, s, vh) = tangents, out
        moved = tangent @ vh.mT
        return _of_vectors(moved, u, s), (u * moved).sum(-2), _of_vectors(tangent.mT @ u, vh.mT, s).mT


def _of_vectors(moved: Tensor, vectors: Tensor, s: Tensor) -> Tensor:
    """The tangent of the left singular vectors, from the tangent of A times the right ones."""
    columns, turn = s.unsqueeze(-2), vectors.mT @ moved
    gaps, scaled = columns.square() - columns.mT.square() + _identity(turn), turn * columns
    within = vectors @ ((scaled + scaled.mT) / gaps * (1 - _identity(turn)))
    return within if vectors.shape[-2] == vectors.shape[-1] else within + (moved - vectors @ turn) / columns


def _through_vectors(grad: Tensor, vectors: Tensor, s: Tensor) -> Tensor:
    """The gradient of A by way of its left singular vectors, but for a last factor of Vh."""
    columns, turn = s.unsqueeze(-2), vectors.mT @ grad
    gaps = columns.square() - columns.mT.square() + _identity(turn)
    within = vectors @ ((turn - turn.mT) / gaps * columns)
    return within if vectors.shape[-2] == vectors.shape[-1] else within + (grad - vectors @ turn) / columns


class SignAndLogDet(NamedTuple):
    """A determinant as `sign * exp(logabsdet)`."""

    sign: Tensor
    logabsdet: Tensor


def _identity(x: Tensor) -> Tensor:
    return eye(x.shape[-1], dtype=x.dtype, device=x.device)


def _matrices(name: str, x: Tensor, square: bool = True) -> Tensor:
    check_floating(name, x)
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise ShapeError(f"{name}: expected a {'square ' * square}matrix or a stack of them, got shape {x.shape}")
    return widened(x)


@tensor_op()
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X of `A @ X = B`, or of `X @ A = B` if not `left`. B may hold a vector for each matrix."""
    a, b = _matrices("solve", A), widened(B)
    if A.dtype is not B.dtype:
        raise DTypeError(f"solve: expected one dtype, got {A.dtype} and {B.dtype}; convert with .to(dtype)")
    vectors = left and (b.ndim == 1 or b.shape == a.shape[:-1])
    b = b.unsqueeze(-1) if vectors else b
    if b.ndim < 2 or b.shape[-2 if left else -1] != a.shape[-1]:
        raise ShapeError(f"solve: shapes {A.shape} and {B.shape} do not fit {'A @ X' if left else 'X @ A'} = B")
    a, b = (a, b) if left else (a.mT, b.mT)
    batch = broadcast("solve", a.shape[:-2], b.shape[:-2])
    a, b = a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)
    x = cast(dispatch(Solve(), a, b) if b.numel() else a @ b, A.dtype)
    return x.squeeze(-1) if vectors else x if left else x.mT


@tensor_op()
def inv(A: Tensor) -> Tensor:
    """The inverse of each matrix."""
    return solve(A, _identity(_matrices("inv", A)).to(A.dtype).expand(A.shape))


@tensor_op()
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangle L of `A = L @ L.mT`, or its transpose. Only that triangle of the symmetric A is read."""
    a = _matrices("cholesky", A)
    lower = dispatch(Cholesky(), a.mT if upper else a) if a.numel() else a.clone()
    # LAPACK and cuSOLVER may report success for a matrix that holds NaN.
    require(lower.detach().diagonal(0, -2, -1) > 0, LinAlgError(f"cholesky: {Cholesky.refusal}"))
    return cast(lower.mT if upper else lower, A.dtype)


@tensor_op()
def slogdet(A: Tensor) -> SignAndLogDet:
    """The sign of each determinant, and the logarithm of its size."""
    a = _matrices("slogdet", A)
    size, sign = dispatch(SlogDet(), a) if a.numel() else (zero := a.sum((-2, -1)), zero.detach() + 1)
    return SignAndLogDet(cast(sign, A.dtype), cast(size, A.dtype))


@tensor_op()
def det(A: Tensor) -> Tensor:
    """The determinant of each matrix. Unlike PyTorch's, its gradient refuses a singular matrix."""
    sign, size = slogdet(_matrices("det", A).double())
    return cast(sign * size.exp(), A.dtype)


@tensor_op()
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant: NaN where that is negative."""
    sign, size = slogdet(input)
    return size + sign.new_zeros(()).where(sign >= 0, math.nan)


@tensor_op()
def svdvals(A: Tensor) -> Tensor:
    """The singular values of each matrix, largest first."""
    a = _matrices("svdvals", A, square=False)
    return cast(dispatch(Svd(), a)[1] if a.numel() else a.diagonal(0, -2, -1).clone(), A.dtype)


def _power(x: Tensor, exponent: float) -> Tensor:
    """`x ** exponent` of numbers that are not negative, with a gradient of 0 at 0."""
    zero = x == 0
    return where(zero, 0 if exponent > 0 else math.inf, where(zero, 1, x) ** exponent)


@tensor_op(autocast=to_float32_on_gpu)
def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """`sum(|x| ** ord) ** (1 / ord)` over `dim`, or over everything. Order 0 counts the elements that are not zero."""
    check_floating("norm", x)
    check_floating("norm", x := cast(x, dtype))
    if isinstance(ord, str):
        raise ValueError(f"norm: the order of a vector norm is a number, not {ord!r}; name two dims for a matrix norm")
    wide, axes = widened(x), axes_of("norm", dim, x.shape)
    if (ord < 0 or ord == math.inf) and any(x.shape[axis] == 0 for axis in axes):
        raise ShapeError(f"norm: an empty axis of shape {x.shape} has no norm of order {ord}")
    if ord == 2:
        found = squares(wide, axes, stretch=True)
        out = found.unscaled(safe_sqrt(found.total if keepdim else found.total.squeeze(axes)))
    elif ord == 1:
        out = wide.abs().sum(axes, keepdim)
    elif ord == 0:
        out = where(wide.isnan(), 1, wide.sign().abs()).sum(axes, keepdim)
    elif math.isinf(ord):
        out = wide.abs().amax(axes, keepdim) if ord > 0 else wide.abs().amin(axes, keepdim)
    else:
        sizes = wide.abs()
        top = (sizes.amax if ord > 0 else sizes.amin)(axes, True).detach() if x.numel() else sizes.new_ones(())
        top = top.where((top > 0) & (top < math.inf), 1)  # the powers of the rest, over it, are at most 1
        out = _power(_power(sizes / top, ord).sum(axes, True), 1 / ord) * top
        out = out if keepdim else out.squeeze(axes)
    return cast(out, x.dtype)


@tensor_op(autocast=to_float32_on_gpu)
def matrix_norm(
    input: Tensor, ord: float | str = "fro", dim: Dims = (-2, -1), keepdim: bool = False, *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:  # fmt: skip
    """The norm of the matrices along two dims: "fro", "nuc", or of order 1, 2 or inf or their negatives."""
    check_floating("matrix_norm", input)
    x, axes = cast(input, dtype), [axis_of("matrix_norm", d, input.shape) for d in integers("matrix_norm", [dim])]
    if len(axes) != 2 or axes[0] == axes[1]:
        raise ShapeError(f"matrix_norm: dim {dim} must name two different axes of shape {x.shape}")
    if ord == "fro":
        return vector_norm(x, 2, axes, keepdim)
    matrices = x.movedim(axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        sizes = svdvals(matrices)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = matrices.abs().sum(-2 if ord in (1, -1) else -1)
    else:
        raise ValueError(f"matrix_norm: ord must be 'fro', 'nuc', or 1, 2 or inf with either sign, got {ord!r}")
    if isinstance(ord, str) or (ord > 0 and not sizes.shape[-1]):
        out = sizes.sum(-1)
    else:
        out = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return out.reshape(kept_shape(x.shape, axes)) if keepdim else out


@tensor_op()
def norm(
    input: Tensor, p: float | str | None = "fro", dim: Dims = None, keepdim: bool = False, *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:  # fmt: skip
    """The vector norm of order `p` over `dim`, or over everything; with "nuc", the nuclear norm of matrices."""
    if p == "nuc":
        return matrix_norm(input, p, range(input.ndim) if dim is None else dim, keepdim, dtype=dtype)
    order: Any = 2 if p in (None, "fro") else p
    return vector_norm(input, order, dim, keepdim, dtype=dtype)


@tensor_op(autocast=to_float32_on_gpu)
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The norm of `input - other`."""
    return vector_norm(input - other, p)


_CDIST_MODES = "use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"


@tensor_op(autocast=to_float32)
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = _CDIST_MODES[0]) -> Tensor:
    """The distance from each row of (..., P, M) to each row of (..., R, M), as (..., P, R).

    Euclidean distances between more than 25 rows come from a matrix product, which saves memory.
    """
    if x1.ndim < 2 or x2.ndim < 2 or x1.shape[-1] != x2.shape[-1]:
        found = f", in which {mismatch(x2.shape, (..., None, x1.shape[-1]))}" if x1.ndim > 1 else ""
        raise ShapeError(f"cdist: expected shapes [..., P, M] and [..., R, M], got {x1.shape} and {x2.shape}{found}")
    if p < 0 or compute_mode not in _CDIST_MODES:
        raise ValueError(f"cdist: expected p >= 0 and a compute_mode among {_CDIST_MODES}, got {p}, {compute_mode!r}")
    check_floating("cdist", x1)
    broadcast("cdist", x1.shape[:-2], x2.shape[:-2])
    many = max(x1.shape[-2], x2.shape[-2]) > 25
    if p == 2 and (many, True, False)[_CDIST_MODES.index(compute_mode)]:
        a, b = x1.double(), x2.double()  # the subtraction cancels half of the digits
        powers = a.square().sum(-1, keepdim=True) + b.square().sum(-1).unsqueeze(-2) - 2 * (a @ b.mT)
        return cast(safe_sqrt(powers.clamp(min=0)), x1.dtype)
    return vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p if x1.shape[-1] else 1, -1)


inverse = inv
__all__ = ["cdist", "det", "dist", "inverse", "logdet", "norm", "slogdet"]

"""Norms and distances."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from ..._base import dtypes
from ..._base.errors import DTypeError, ShapeError, mismatch
from .._arguments import Dims, axes_of, axis_of, broadcast, integers, kept_shape
from .._conversion import cast, check_differentiable, check_floating, widened
from .._declare import tensor_op, to_float32, to_float32_on_gpu
from .._pointwise.comparison import where
from .._range import squares
from .._reduction.reduce import safe_sqrt

if TYPE_CHECKING:
    from ..._tensor import Tensor


def _power(x: Tensor, exponent: float) -> Tensor:
    """`x ** exponent` of numbers that are not negative, with a gradient of 0 at 0."""
    zero = x == 0
    return where(zero, 0 if exponent > 0 else math.inf, where(zero, 1, x) ** exponent)


def _checked(name: str, x: Tensor, dtype: dtypes.dtype | None) -> Tensor:
    """The input in the precision asked for."""
    check_differentiable(name, x)
    if dtype is not None:
        if x.dtype.is_complex and not dtype.is_complex:
            raise DTypeError(f"{name}: the dtype must be complex for an input of {x.dtype}, got {dtype}")
        check_differentiable(name, x := cast(x, dtype))
    return x


@tensor_op(autocast=to_float32_on_gpu, planned=True)
def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """`sum(|x| ** ord) ** (1 / ord)` over `dim`, or over everything. Order 0 counts the elements that are not zero."""
    x = _checked("norm", x, dtype)
    x = x.abs() if x.dtype.is_complex else x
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
    x = _checked("matrix_norm", input, dtype)
    axes = [axis_of("matrix_norm", d, input.shape) for d in integers("matrix_norm", [dim])]
    if len(axes) != 2 or axes[0] == axes[1]:
        raise ShapeError(f"matrix_norm: dim {dim} must name two different axes of shape {x.shape}")
    if ord == "fro":
        return vector_norm(x, 2, axes, keepdim)
    matrices = x.movedim(axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        from .svd import svdvals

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

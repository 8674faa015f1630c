"""Norms, distances and other reductions that are composites."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from .. import _dtypes
from .._errors import ShapeError, mismatch
from ._arguments import Dims, axes_of, axis_of, broadcast, integers, kept_shape, numpy_keywords
from ._compare import where
from ._convert import cast
from ._reduce import check_floating, safe_sqrt, widened
from ._solve import svdvals

if TYPE_CHECKING:
    from .._tensor import Tensor


def _power(x: Tensor, exponent: float) -> Tensor:
    """`x ** exponent` of numbers that are not negative, with a gradient of 0 at 0."""
    zero = x == 0
    return where(zero, 0 if exponent > 0 else math.inf, where(zero, 1, x) ** exponent)


@numpy_keywords
def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: _dtypes.dtype | None = None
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
        out = safe_sqrt(wide.square().sum(axes, keepdim))
    elif ord == 1:
        out = wide.abs().sum(axes, keepdim)
    elif ord == 0:
        out = where(wide.isnan(), 1, wide.sign().abs()).sum(axes, keepdim)
    elif math.isinf(ord):
        out = wide.abs().amax(axes, keepdim) if ord > 0 else wide.abs().amin(axes, keepdim)
    else:
        out = _power(_power(wide.abs(), ord).sum(axes, keepdim), 1 / ord)
    return cast(out, x.dtype)


@numpy_keywords
def matrix_norm(
    input: Tensor, ord: float | str = "fro", dim: Dims = (-2, -1), keepdim: bool = False, *,
    dtype: _dtypes.dtype | None = None,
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


@numpy_keywords
def norm(
    input: Tensor, p: float | str | None = "fro", dim: Dims = None, keepdim: bool = False, *,
    dtype: _dtypes.dtype | None = None,
) -> Tensor:  # fmt: skip
    """The vector norm of order `p` over `dim`, or over everything; with "nuc", the nuclear norm of matrices."""
    if p == "nuc":
        return matrix_norm(input, p, range(input.ndim) if dim is None else dim, keepdim, dtype=dtype)
    order: Any = 2 if p in (None, "fro") else p
    return vector_norm(input, order, dim, keepdim, dtype=dtype)


def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The norm of `input - other`."""
    return vector_norm(input - other, p)


_CDIST_MODES = "use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"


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
        squares = a.square().sum(-1, keepdim=True) + b.square().sum(-1).unsqueeze(-2) - 2 * (a @ b.mT)
        return cast(safe_sqrt(squares.clamp(min=0)), x1.dtype)
    return vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p if x1.shape[-1] else 1, -1)


@numpy_keywords
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements over `dim`, or at all, are not zero."""
    return input.bool().sum(dim)


@numpy_keywords
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: _dtypes.dtype | None = None) -> Tensor:
    """`sum`, leaving out NaN."""
    return input.masked_fill(input.isnan(), 0).sum(dim, keepdim, dtype=dtype)


@numpy_keywords
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: _dtypes.dtype | None = None) -> Tensor:
    """`mean`, leaving out NaN."""
    check_floating("nanmean", x := cast(input, dtype))
    return cast(nansum(widened(x), dim, keepdim) / (~x.isnan()).sum(dim, keepdim), x.dtype)


def var_mean(input: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    """`var`, with its arguments, and the mean over the same axes."""
    spread = input.var(*args, **kwargs)
    dim = args[0] if args else kwargs.get("dim", kwargs.get("axis"))
    return spread, input.mean(None if isinstance(dim, bool) else dim).reshape(spread.shape)


def std_mean(input: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    """`std`, with its arguments, and the mean over the same axes."""
    spread, centre = var_mean(widened(input), *args, **kwargs)
    return cast(safe_sqrt(spread), input.dtype), cast(centre, input.dtype)

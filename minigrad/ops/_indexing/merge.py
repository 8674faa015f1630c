"""Copies of a tensor with other values merged in: by a reduction, a mask, flat places or a view."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._base import dtypes
from ..._base.errors import DTypeError, ShapeError
from ..._core import Inputs, dispatch, modes
from ...backends import _axis_kernels as kernels
from ...backends._interface import Backend
from .._arguments import axis_of, broadcast, kept_shape
from .._conversion import cast, check_real, widened
from .._declare import tensor_op
from .._fused import Fused
from .._pointwise.floats import with_gradient_of
from .scatter import check_index, check_source, gather, index_put, require, scatter, scatter_add
from .subscript import coordinates

if TYPE_CHECKING:
    from ..._tensor import Tensor

_REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


class ScatterExtreme(Fused):
    """(x, values, index): the extreme of each place's values. There, `x` already holds one of them."""

    axis: int
    largest: bool
    kernel = kernels.scatter_extreme
    differentiable, floats = 0, 2

    def has_kernel(self, backend: Backend, inputs: Inputs) -> bool:
        alike = kept_shape(inputs[0].shape, [self.axis]) == kept_shape(inputs[2].shape, [self.axis])
        return alike and super().has_kernel(backend, inputs)

    def decompose(self, x: Tensor, values: Tensor, index: Tensor) -> Tensor:
        # Of several writes to one place the last stays, so the values are written in order, with NaN at the end.
        order = (values if self.largest else -values if x.dtype.is_floating_point else ~values).argsort(self.axis)
        return scatter(x, self.axis, index.gather(self.axis, order), values.gather(self.axis, order))


def _extremes(x: Tensor, dim: int, index: Tensor, src: Tensor, largest: bool, include_self: bool) -> Tensor:
    values, own = src.detach(), x.detach()
    out = dispatch(ScatterExtreme(dim % x.ndim, largest), scatter(own, dim, index, values), values, index.long())
    if include_self:
        out = out.maximum(own) if largest else out.minimum(own)
    if not x.dtype.is_floating_point or not (x.requires_grad or src.requires_grad or modes.transforms):
        return out
    # The values that tie share the gradient.
    wins = values == gather(out, dim, index)
    stays = (own == out) if include_self else scatter(own.new_ones(own.shape, dtype=dtypes.bool), dim, index, False)
    ties = scatter_add(widened(stays.to(x.dtype)), dim, index, widened(wins.to(x.dtype))).clamp(min=1)
    shares = widened(src).where(wins, 0) / gather(ties, dim, index)
    return with_gradient_of(out, cast(scatter_add(widened(x).where(stays, 0) / ties, dim, index, shares), x.dtype))


def _reduced(name: str, x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool) -> Tensor:
    if reduce not in _REDUCTIONS:
        raise ValueError(f"{name}: reduce must be one of {', '.join(_REDUCTIONS)}, got {reduce!r}")
    check_real(name, x.dtype)
    check_index(name, index)
    check_source(name, x, src)
    if not index.numel():
        return x.clone()
    shape, (x, index, src) = x.shape, [part if part.ndim else part[None] for part in (x, index, src)]
    coordinates(name, x, dim, index)
    if src.ndim != index.ndim or any(n < m for n, m in zip(src.shape, index.shape)):
        raise ShapeError(f"{name}: src of shape {src.shape} must cover the index of shape {index.shape}")
    src = src[tuple(map(slice, index.shape))]
    if reduce in ("amax", "amin"):
        return _extremes(x, dim, index, src, reduce == "amax", include_self).reshape(shape)
    start = x if include_self else scatter(x, dim, index, int(reduce == "prod"))
    out = scatter(widened(start), dim, index, widened(src), reduce="multiply" if reduce == "prod" else "add")
    if reduce == "mean":
        counts = scatter(index.new_full(x.shape, int(include_self), dtype=dtypes.int64), dim, index, 1, reduce="add")
        out = out / counts.clamp(min=1) if x.dtype.is_floating_point else out // counts.clamp(min=1)
    return cast(out, x.dtype).reshape(shape)


@tensor_op(planned=True)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter` in which the values for one place give their "sum", "prod", "mean", "amax" or "amin".

    With `include_self`, the element of `input` counts among them. A place that gets no value keeps that element.
    """
    return _reduced("scatter_reduce", input, dim, index, src, reduce, include_self)


@tensor_op(planned=True)
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_reduce` of whole slices: slice i of `source` goes to slice `index[i]` along `dim`."""
    axis = axis_of("index_reduce", dim, input.shape)
    expected = tuple([index.numel() if i == axis else n for i, n in enumerate(input.shape)])
    if index.ndim > 1 or source.shape != expected:
        raise ShapeError(
            f"index_reduce: expected a vector of indices and a source of shape {expected}, a slice for each; "
            f"got shapes {index.shape} and {source.shape}"
        )
    places = index.reshape(index.numel(), *[1] * (input.ndim - 1 - axis)).expand(expected or (1,))
    return _reduced("index_reduce", input, dim, places, source, reduce, include_self)


@tensor_op()
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`input`, with the elements of `source` one after another where `mask` holds."""
    if mask.dtype is not dtypes.bool:
        raise DTypeError(f"masked_scatter: the mask must be bool, got {mask.dtype}; compare it, or call .bool()")
    check_source("masked_scatter", input, source)
    shape = broadcast("masked_scatter", input.shape, mask.shape)
    mask = mask.expand(shape)
    short = ShapeError(f"masked_scatter: the mask holds in more places than the source's {source.numel()} elements")
    require(mask.sum() <= source.numel(), short)
    if not source.numel():
        return input.expand(shape).clone()
    places = (mask.flatten().cumsum(0) - 1).clamp(0, source.numel() - 1).reshape(shape)
    return source.take(places).where(mask, input)


@tensor_op()
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """`input`, with `source` written or added at places counted in row-major order."""
    check_index("put", index)
    check_source("put", input, source)
    if index.numel() != source.numel():
        raise ShapeError(f"put: shapes {index.shape} and {source.shape} must have equally many elements")
    return index_put(input.flatten(), [index.flatten().long()], source.flatten(), accumulate).reshape(input.shape)


def _filled_in(name: str, whole: Tensor, part: Tensor, src: Tensor) -> Tensor:
    if src.shape != part.shape:
        raise ShapeError(f"{name}: src must have the shape of what it replaces, {part.shape}, not {src.shape}")
    part.copy_(src)
    return whole


@tensor_op()
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """`input`, with `src` in place of a slice along `dim`."""
    out, before = input.clone(), (slice(None),) * axis_of("slice_scatter", dim, input.shape)
    return _filled_in("slice_scatter", out, out[*before, start:end:step], src)


@tensor_op()
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """`input`, with `src` in place of `select(input, dim, index)`."""
    out = input.clone()
    return _filled_in("select_scatter", out, out.select(dim, index), src)


@tensor_op()
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """`input`, with `src` in place of a `diagonal`."""
    out = input.clone()
    return _filled_in("diagonal_scatter", out, out.diagonal(offset, dim1, dim2), src)

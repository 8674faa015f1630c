"""Sorting, and what follows from it: ranks, searches and counts. NaN sorts as the largest value."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._base import dtypes
from .._base.errors import DTypeError, ShapeError
from .._core import Inputs, Op, dispatch, is_tensor
from ..backends import _axis_kernels as kernels
from ..backends._interface import Array, Backend
from ._arguments import axes_of, axis_of, integers, kept_shape, length_of
from ._conversion import check_floating, check_real, widened
from ._creation import count, filled
from ._declare import tensor_op
from ._fused import Fused
from ._indexing.scatter import check_index, require
from ._indexing.subscript import gather
from ._pointwise.elementwise import Operand
from ._reduction.reduce import ValuesAndIndices, picked
from ._rules import next_axis

if TYPE_CHECKING:
    from .._tensor import Tensor


class Order(Op):
    """See `Backend.argsort`. Without a count it gives all the indices."""

    name = "argsort"
    differentiable = 0
    batch = next_axis

    def __init__(self, axis: int, descending: bool = False, count: int | None = None) -> None:
        self.axis, self.descending, self.count = axis, descending, count

    def forward(self, backend: Backend, x: Array) -> Array:
        return backend.argsort(x, self.axis, self.descending, x.shape[self.axis] if self.count is None else self.count)


def _order(name: str, x: Tensor, dim: int, descending: bool, count: int | None = None) -> Tensor:
    check_real(name, x.dtype)
    x, axis = widened(x.detach()) if x.itemsize < 4 else x, axis_of(name, dim, x._array.shape)
    if not x._array.ndim or not x._array.size:
        shape = [count if i == axis and count is not None else n for i, n in enumerate(x.shape)]
        return filled(tuple(shape), 0, dtypes.int64, x._backend)
    return dispatch(Order(axis, bool(descending), count), x)


@tensor_op()
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The indices that sort along `dim`. Equal elements always keep their order."""
    return _order("argsort", input, dim, descending)


@tensor_op()
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> ValuesAndIndices:
    """The elements in order along `dim`, and where they were. Equal elements always keep their order."""
    return picked(input, dim, _order("sort", input, dim, descending))


@tensor_op()
def msort(input: Tensor) -> Tensor:
    """The elements in order along the first axis."""
    return sort(input, 0).values


@tensor_op()
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """The `k` largest or smallest elements along `dim`, always in order, and where they were."""
    (k,) = integers("topk", [k])
    if not 0 <= k <= length_of("topk", dim, input.shape):
        raise ShapeError(f"topk: k = {k} is out of range for dim {dim} of shape {input.shape}")
    return picked(input, dim, _order("topk", input, dim, largest, k))


def _place_of_rank(name: str, x: Tensor, rank: int, dim: int) -> Tensor:
    if not 0 <= rank < length_of(name, dim, x.shape):
        raise ShapeError(f"{name}: dim {dim} of shape {x.shape} has no element number {rank + 1}, counting from 1")
    places = _order(name, x, dim, descending=False)
    return places.narrow(dim, rank, 1).clone() if x.ndim else places


@tensor_op()
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The `k`th smallest element along `dim`, counting from 1, and where it was."""
    return picked(input, dim, _place_of_rank("kthvalue", input, k - 1, dim), keepdim)


@tensor_op()
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of two; with a dim, the (values, indices) along it. NaN wins."""
    if dim is None:
        if not input.numel():
            return input.sum() / 0
        middle = median(input.detach().flatten(), 0).values
        if not input.dtype.is_floating_point:
            return middle
        return input.masked_fill(input > middle, -math.inf).amax()  # so that ties share the gradient
    places = _place_of_rank("median", input, max(length_of("median", dim, input.shape) - 1, 0) // 2, dim)
    missing = input.isnan()
    return picked(input, dim, places.where(~missing.any(dim, True), missing.argmax(dim, True)), keepdim)


@tensor_op()
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """`median`, leaving out NaN."""
    if not input.numel() or not input.dtype.is_floating_point:
        return median(input, dim, keepdim)
    if dim is None:
        middle = nanmedian(input.detach().flatten(), 0).values
        return input.masked_fill(~(input <= middle) & ~middle.isnan(), -math.inf).amax()  # ties share the gradient
    ranks = ((~input.isnan()).sum(dim, True) - 1).clamp(min=0) // 2
    return picked(input, dim, gather(_order("nanmedian", input, dim, False), dim, ranks), keepdim)


@tensor_op()
def quantile(
    input: Tensor, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The value that a fraction `q` of the elements along `dim` lie below. A vector `q` adds a leading axis."""
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


@tensor_op()
def nanquantile(
    input: Tensor, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """`quantile`, leaving out NaN."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)


def _quantile(name: str, x: Tensor, q: Operand, dim: int | None, keepdim: bool, interpolation: str) -> Tensor:
    check_floating(name, x)
    fractions = q.double() if is_tensor(q) else x.new_full((), q, dtype=dtypes.float64)
    if not x.numel() or fractions.ndim > 1:
        raise ShapeError(f"{name}: expected elements, and a number or vector q; got {x.shape}, {fractions.shape}")
    if interpolation not in _ROUNDINGS:
        raise ValueError(f"{name}: interpolation must be one of {', '.join(_ROUNDINGS)}, got {interpolation!r}")
    require((fractions >= 0) & (fractions <= 1), ValueError(f"{name}: q must be between 0 and 1"))
    axes = axes_of(name, dim, x.shape)
    rows = sort(x.movedim(axes[0], 0) if len(axes) == 1 else x.flatten(), 0).values
    last = len(rows) - 1 if name == "quantile" else ((~rows.isnan()).sum(0) - 1).clamp(min=0)
    rank = _ROUNDINGS[interpolation](fractions.reshape(fractions.numel(), *[1] * (rows.ndim - 1)) * last)
    low, high = (rows.take_along_dim(whole.long(), 0) for whole in (rank.floor(), rank.ceil()))
    out = low.lerp(high, rank.frac().to(x.dtype))
    if name == "quantile":
        out = out.where(~rows[-1].isnan(), math.nan)
    return out.reshape(fractions.shape + (kept_shape(x.shape, axes) if keepdim else rows.shape[1:]))


_ROUNDINGS: dict[str, Callable[[Any], Tensor]] = {
    "linear": lambda rank: rank,
    "lower": lambda rank: rank.floor(),
    "higher": lambda rank: rank.ceil(),
    "nearest": lambda rank: rank.round(),
    "midpoint": lambda rank: (rank.floor() + rank.ceil()) / 2,
}


class Search(Fused):
    """(rows, values): see `searchsorted`."""

    right: bool
    kernel = kernels.search_rows
    differentiable, floats, takes_cpu_scalars = 0, 1, True

    def has_kernel(self, backend: Backend, inputs: Inputs) -> bool:
        rows, values = inputs
        return values.dtype is rows.dtype and values.numel() > 0 and super().has_kernel(backend, inputs)

    def decompose(self, rows: Tensor, values: Operand) -> Tensor:
        length, found = rows.shape[-1], filled(getattr(values, "shape", ()), 0, dtypes.int64, rows._backend)
        for bit in reversed(range(length.bit_length())):  # a binary search, of all the values at once
            further = (found + (1 << bit)).clamp(max=length)
            last = rows.take(further - 1) if rows.ndim == 1 else gather(rows, -1, further - 1)
            found = found.where(last > values if self.right else last >= values, further)
        return found


@tensor_op()
def searchsorted(
    sorted_sequence: Tensor, input: Operand, *, out_int32: bool = False, right: bool = False, side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """Where each value would go in a sorted vector, or in its own row of a stack: before its equals, or after."""
    if side not in (None, "left", "right") or (right and side == "left"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right' and agree with right={right}, got {side!r}")
    check_real("searchsorted", sorted_sequence.dtype)
    rows, shape = sorted_sequence.detach(), input.shape if is_tensor(input) else ()
    if not rows.ndim or (rows.ndim > 1 and shape[:-1] != rows.shape[:-1]):
        raise ShapeError(f"searchsorted: shape {rows.shape} must be a vector, or match {shape} but for the last dim")
    rows = rows if sorter is None else rows.gather(-1, sorter)
    search = Search(bool(right or side == "right"))
    found = dispatch(search, rows, input.detach()) if is_tensor(input) else search.decompose(rows, input)
    return found.int() if out_int32 else found.long()


@tensor_op()
def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """The bucket of each value, among those that a sorted vector of boundaries marks out."""
    if boundaries.ndim != 1:
        raise ShapeError(f"bucketize: the boundaries must be a vector, not of shape {boundaries.shape}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@tensor_op()
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2 and so on occurs in a vector, or the sum of its weights. It waits for a GPU."""
    check_index("bincount", input)
    if input.ndim != 1 or minlength < 0 or (weights is not None and weights.shape != input.shape):
        raise ShapeError(
            f"bincount: expected a vector, any weights of its shape and minlength >= 0; got shape {input.shape}, "
            f"weights of shape {None if weights is None else weights.shape} and minlength {minlength}"
        )
    require(input >= 0, DTypeError("bincount: cannot count negative numbers; use unique(return_counts=True)"))
    if weights is None:
        weights = filled(input.shape, 1, dtypes.int64, input._backend)
    elif weights.dtype is not dtypes.float32:
        weights = weights.double()
    bins = max(int(input.max()) + 1 if input.numel() else 0, minlength)
    return weights.new_zeros(bins).index_add_(0, input, weights)


@tensor_op()
def unique(
    input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False,
    dim: int | None = None,
) -> Any:  # fmt: skip
    """The distinct elements, or slices along `dim`, always in order. It waits for a GPU.

    If asked, there follow the place of each input among them, and how often each occurs.
    """
    x = input.flatten() if dim is None or not input.ndim else input
    axis = axis_of("unique", dim or 0, x.shape)
    rows = x.detach().movedim(axis, 0)[..., None].flatten(1)
    order = count(len(rows), x._backend)
    for column in rows.unbind(1)[::-1]:  # each stable sort keeps the order of the less significant columns
        order = order[argsort(column[order])]
    first = _run_starts(rows[order])
    groups, found = first.cumsum(0) - 1, [x.index_select(axis, order[first])]
    if return_inverse:
        found.append(groups.index_copy(0, order, groups).reshape(input.shape if dim is None else order.shape))
    if return_counts:
        found.append(bincount(groups))
    return tuple(found) if len(found) > 1 else found[0]


def _run_starts(rows: Tensor) -> Tensor:
    """Whether each row of a matrix differs from the one before."""
    first = filled(rows.shape[:1], True, dtypes.bool, rows._backend)
    first[1:] = (rows[1:] != rows[:-1]).any(1)
    return first


@tensor_op()
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """`unique` that merges only neighbours, and so keeps their order. It waits for a GPU."""
    x = input.flatten() if dim is None or not input.ndim else input
    check_real("unique_consecutive", x.dtype)
    axis = axis_of("unique_consecutive", dim or 0, x.shape)
    first = _run_starts(x.detach().movedim(axis, 0)[..., None].flatten(1))
    groups, found = first.cumsum(0) - 1, [x.index_select(axis, first.nonzero(as_tuple=True)[0])]
    if return_inverse:
        found.append(groups.reshape(input.shape if dim is None else first.shape))
    if return_counts:
        found.append(bincount(groups))
    return tuple(found) if len(found) > 1 else found[0]

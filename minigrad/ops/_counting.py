"""Which values occur, and how often: histograms, `mode` and `isin`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from .._base import dtypes
from .._base.errors import ShapeError
from .._core import is_tensor
from ._arguments import axis_of, length_of, sizes
from ._conversion import cast, check_floating, check_real, widened
from ._creation import count
from ._declare import tensor_op
from ._indexing.scatter import require
from ._pointwise.elementwise import Operand, common_dtype
from ._reduction.reduce import ValuesAndIndices, picked
from ._shape.join import cat
from ._sort import searchsorted

if TYPE_CHECKING:
    from .._tensor import Tensor


@tensor_op()
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The most frequent element along `dim`, or the smallest such, and where it last was."""
    check_real("mode", input.dtype)
    if not (length := length_of("mode", dim, input.shape)):
        raise ShapeError(f"mode: dim {dim} of shape {input.shape} has no elements")
    if not input.ndim:
        return ValuesAndIndices(input.clone(), input.new_zeros((), dtype=dtypes.int64))
    axis, places = axis_of("mode", dim, input.shape), count(length, input._backend)
    rows, order = input.detach().movedim(axis, -1).sort()
    starts = places.where(cat([rows[..., :1], rows[..., :-1]], -1) != rows, 0).cummax(-1).values
    return picked(input, axis, order.gather(-1, (places - starts).argmax(-1, True)).movedim(-1, axis), keepdim)


@tensor_op()
def isin(elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each element is among the test elements. `assume_unique` is a hint."""
    if not is_tensor(test_elements):
        return (elements.ne if invert else elements.eq)(test_elements)  # type: ignore[union-attr]
    dtype = common_dtype(elements, test_elements)
    check_real("isin", dtype)
    x = cast(elements.detach(), dtype) if is_tensor(elements) else test_elements.new_tensor(elements, dtype=dtype)
    tests = cast(test_elements.detach(), dtype).flatten()
    if len(tests) <= 8:
        found = (x == tests.reshape(len(tests), *[1] * x.ndim)).any(0)
    else:
        tests = tests.sort().values
        ordered = tests.masked_fill(tests.isnan(), math.inf) if dtype.is_floating_point else tests
        found = tests.take(searchsorted(ordered, x).clamp(max=len(tests) - 1)) == x
    return ~found if invert else found


def _bounds(name: str, x: Tensor, given: Sequence[float] | None, margin: float) -> tuple[Tensor, Tensor]:
    """The given bounds or else the data's, as 0-d tensors, moved apart by a margin if they are equal."""
    if given is None and x.numel():
        low, high = x.amin(), x.amax()
    else:
        low, high = (x.new_full((), bound) for bound in ((0, 1) if given is None else given))
    valid = low.isfinite() & high.isfinite() & (low <= high)
    require(valid, ValueError(f"{name}: the range, given or the data's own, must be finite and go upward"))
    return low.where(low < high, low - margin), high.where(low < high, high + margin)


def _totals(bins: int, places: Tensor, inside: Tensor, weights: Tensor | None = None) -> Tensor:
    """In float64, where counts stay exact. What is not inside goes to one more bin, which is dropped."""
    totals = places.new_zeros(bins + 1, dtype=dtypes.float64)
    weights = totals.new_ones(()).expand(places.shape) if weights is None else weights.double()
    return totals.index_add(0, places.clamp(0, bins - 1).where(inside, bins).long(), weights)[:bins]


def _bin_count(name: str, bins: int | Tensor) -> int:
    if not (number := sizes(name, [bins])[0]):
        raise ShapeError(f"{name}: expected at least one bin")
    return number


@tensor_op()
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """How many elements fall in each of equal bins from `min` to `max`, or if those are equal, over all the data."""
    check_real("histc", input.dtype)
    x, bins = input.detach().flatten(), _bin_count("histc", bins)
    x = widened(x) if x.dtype.is_floating_point else x.double()
    low, high = _bounds("histc", x, None if min == max else (min, max), 1)
    return _totals(bins, (x - low) * bins / (high - low), (x >= low) & (x <= high)).to(input.dtype)


class Histogram(NamedTuple):
    """The count in each bin, and the edges of the bins."""

    hist: Tensor
    bin_edges: Tensor


@tensor_op()
def histogram(
    input: Tensor, bins: int | Tensor = 100, *, range: Sequence[float] | None = None, weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:  # fmt: skip
    """The count or weight of the elements in each bin. `bins` is their edges, or how many equal ones span `range`."""
    check_floating("histogram", input)
    x = input.detach().flatten()
    if weight is not None and weight.shape != input.shape:
        raise ShapeError(f"histogram: the weights must have the input's shape {input.shape}, not {weight.shape}")
    if not is_tensor(bins):
        low, high = _bounds("histogram", x.double(), range, 0.5)
        steps = count(_bin_count("histogram", bins) + 1, x._backend).double()
        edges = low.lerp(high, steps / bins).to(x.dtype)
    elif bins.ndim != 1 or len(bins) < 2 or range is not None:
        raise ShapeError(f"histogram: expected a vector of two or more edges and no range, got shape {bins.shape}")
    else:
        edges = bins.detach().clone()
        require(edges[1:] >= edges[:-1], ValueError("histogram: the edges must go upward"))
    places, inside = searchsorted(edges, x, right=True) - 1, (x >= edges[0]) & (x <= edges[-1])
    totals = _totals(len(edges) - 1, places, inside, None if weight is None else weight.detach().flatten())
    return Histogram((totals / totals.sum() / edges.diff() if density else totals).to(x.dtype, copy=True), edges)

"""Reductions over axes."""

from __future__ import annotations

import builtins
import functools
import math
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from ..._base import dtypes
from ..._base.caller import warn
from ..._base.errors import ShapeError
from ..._core import OUT, Batched, Grads, Inputs, Needs, Op, dispatch, is_tensor
from ..._core.tracers import sample_of
from ...backends import _kernels as kernels
from ...backends._complex import as_pairs, from_pairs
from ...backends._interface import Array, Backend, Shape, repeats
from .._arguments import Dims, axes_of, axis_of, kept_shape
from .._conversion import cast, check_differentiable, check_floating, check_real, clone_if_tracked, widened
from .._creation import count
from .._declare import tensor_op, to_float32_on_gpu
from .._fused import Fused
from .._indexing.subscript import gather
from .._pairs import view_as_real
from .._pointwise.arithmetic import maximum, minimum
from .._pointwise.comparison import where
from .._pointwise.elementwise import Elementwise
from .._range import HEADROOM, divided_sum, is_traced, scale_for, squares, surely_within
from .._rules import linear_jvp
from .._shape.views import Expand, Reshape

if TYPE_CHECKING:
    from ..._tensor import Tensor

_MOST_COPIED = 1 << 22  # a view from `expand` or `unfold` can have more elements than memory has room for


class Reduction(Op):
    """The family of ops that `Backend.reduce` runs."""

    def __init__(self, name: str, axes: Shape, keepdim: bool) -> None:
        self.name, self.axes, self.keepdim = name, axes, keepdim

    def forward(self, backend: Backend, x: Array) -> Array:
        if x.dtype.kind == "c" and self.name == "sum":  # so that it is as accurate as a real sum
            return from_pairs(backend, backend.reduce("sum", as_pairs(x), self.axes, self.keepdim))
        return backend.reduce(self.name, x, self.axes, self.keepdim)

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        return dispatch(type(self)(self.name, tuple([axis + 1 for axis in self.axes]), self.keepdim), *inputs)

    def kept(self, reduced: Tensor, shape: Shape) -> Tensor:
        """A tensor shaped like the result, made to broadcast against the input."""
        if self.keepdim or len(self.axes) == len(shape):
            return reduced
        return dispatch(Reshape(kept_shape(shape, self.axes)), reduced)


class Sum(Reduction):
    """The sum."""

    jvp = linear_jvp

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        shape = inputs[0].shape
        return (dispatch(Expand(shape), self.kept(grad, shape)),)


class Extreme(Reduction):
    """The "max" or "min". Ties share the gradient evenly."""

    reads = ((0, OUT),)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        (x,) = inputs
        return (self._shared(self.kept(grad, x.shape), x, out),)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        return dispatch(Sum("sum", self.axes, self.keepdim), self._shared(tangents[0], inputs[0], out))

    def _shared(self, change: Tensor, x: Tensor, out: Tensor) -> Tensor:
        winners = (x == self.kept(out, x.shape)) | x.isnan()
        return where(winners, change / sum(winners, self.axes, keepdim=True), 0)


class Mean(Fused):
    """(x): its mean."""

    axes: Shape
    keepdim: bool
    kernel = kernels.mean
    first_order_only = False

    def has_kernel(self, backend: Backend, inputs: Inputs) -> bool:
        x = inputs[0]._array
        if not (x.size and backend.kernel(self.kernel, x.dtype)) or (x.size > _MOST_COPIED and repeats(sample_of(x))):
            return False
        # Where a loop can sum, a trace does better to fuse the parts with their neighbours.
        return not (is_traced() and backend.can_loop("a", [dtypes.float32._numpy] * 3, x.size, summed=True))

    def decompose(self, x: Tensor) -> Tensor:
        add, n = functools.partial(dispatch, Sum("sum", self.axes, self.keepdim)), self._count(x.shape)
        wide = widened(x)
        return cast(add(wide) / n if x.dtype is dtypes.float16 else divided_sum(add, wide, n), x.dtype)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        share = cast(widened(grad) / self._count(inputs[0].shape), grad.dtype)
        return Sum("sum", self.axes, self.keepdim).vjp(share, inputs, out, needs)

    def _count(self, shape: Shape) -> int:
        return math.prod([shape[axis] for axis in self.axes])


_mean_op = functools.lru_cache(256)(Mean)


class CountTrue(Fused):
    """(mask): how many of all its elements hold, with no copy in int64. A trace does better to fuse that copy."""

    differentiable = 0

    def __init__(self) -> None:
        self.name = "count_true"

    def has_kernel(self, backend: Backend, inputs: Inputs) -> bool:
        return not is_traced()

    def forward(self, backend: Backend, mask: Array) -> Array:
        return backend.xp.asarray(backend.xp.count_nonzero(mask), np.int64)

    def decompose(self, mask: Tensor) -> Tensor:
        return sum(mask.long())


_COUNT_TRUE = CountTrue()


class Position(Op):
    """The first place of the "argmax" or "argmin" along an axis, or with None in the flattened tensor."""

    differentiable = 0

    def __init__(self, name: str, axis: int | None, keepdim: bool) -> None:
        self.name, self.axis, self.keepdim = name, axis, keepdim

    def forward(self, backend: Backend, x: Array) -> Array:
        x = backend.copy(x, np.dtype(np.float32)) if x.dtype in dtypes.NUMPY_HALVES else x
        return getattr(x, self.name)(axis=self.axis, keepdims=self.keepdim).astype(np.int64, copy=False)

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        (x,) = inputs
        if self.axis is not None:
            return dispatch(Position(self.name, self.axis + 1, self.keepdim), x)
        places = dispatch(Position(self.name, 1, False), x.unsqueeze(-1).flatten(1))
        return places.reshape(len(x), *[1] * (x.ndim - 1) * self.keepdim)


class ValuesAndIndices(NamedTuple):
    """Elements picked along an axis, and where they were."""

    values: Tensor
    indices: Tensor


def sum_to_shape(x: Tensor, shape: Shape) -> Tensor:
    """Undo broadcasting: sum over the axes that `shape` lacks or has as 1."""
    added = x._array.ndim - len(shape)
    grown = [axis for axis, n in enumerate(shape, added) if n == 1 != x._array.shape[axis]] if 1 in shape else ()
    total = dispatch(Sum("sum", (*range(added), *grown), keepdim=False), x)
    return dispatch(Reshape(shape), total) if grown else total


def accumulator(x: Tensor, dtype: dtypes.dtype | None) -> Tensor:
    """`x` in the dtype that its sum or product has: the one asked for, else int64 for integers and bool."""
    return cast(x, dtype or (None if x.dtype._differentiable else dtypes.int64))


@tensor_op(autocast=to_float32_on_gpu)
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The sum over `dim`, or over everything. Integers and bool are summed as int64."""
    if input._is_sparse:
        return input.sum(dim, keepdim, dtype=dtype)
    if dim is None and dtype is None and not keepdim and input._array.dtype.kind == "b":
        return dispatch(_COUNT_TRUE, input, promoted=True)
    x = input if dtype is None and input._array.dtype in dtypes.NUMPY_FLOATS else accumulator(input, dtype)
    return dispatch(Sum("sum", axes_of("sum", dim, input._array.shape), keepdim), x)


@tensor_op()
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The mean over `dim`, or over everything."""
    x, axes = input if dtype is None else cast(input, dtype), axes_of("mean", dim, input._array.shape)
    if x._array.dtype not in dtypes.NUMPY_FLOATS:
        if x.dtype.is_complex:
            return sum(x, axes, keepdim) / math.prod([x.shape[axis] for axis in axes])
        check_floating("mean", x)
    return dispatch(_mean_op(axes, bool(keepdim)), x)


def _spread(name: str, x: Tensor, dim: Dims, unbiased: bool | None, keepdim: bool, correction: Any) -> Tensor:
    """The "var" or the "std"."""
    check_differentiable(name, x)
    if isinstance(dim, bool):  # the old form, var(x, unbiased)
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise TypeError(f"{name}: pass unbiased or correction, not both")
    axes = axes_of(name, dim, x.shape)
    correction = unbiased in (None, True) if correction is None else correction
    freedom = math.prod([x.shape[axis] for axis in axes]) - correction
    if freedom <= 0:
        warn(f"{name}: shape {x.shape} leaves no degrees of freedom; try correction=0")
    return _deviation(x, axes, keepdim, builtins.max(freedom, 0), name == "std")


@tensor_op(planned=True)
def _deviation(x: Tensor, axes: Shape, keepdim: bool, freedom: float, root: bool) -> Tensor:
    wide, dropped = widened(x), () if keepdim else axes
    centre = mean(wide, axes, keepdim=True)
    if x._array.dtype.kind == "c":  # the squares of both parts are summed
        axes, dropped = (*axes, x.ndim), (*dropped, x.ndim)
        x = wide = view_as_real(x)
        centre = view_as_real(centre)
    found = squares(wide, axes, centre, shrink=None if root else HEADROOM**0.5, stretch=root)
    variance = (found.total.squeeze(dropped) if dropped else found.total) / freedom
    return cast(found.unscaled(safe_sqrt(variance) if root else found.unscaled(variance)), x.dtype)


@tensor_op()
def var(
    input: Tensor, dim: Dims = None, unbiased: bool | None = None, keepdim: bool = False, *,
    correction: float | None = None,
) -> Tensor:  # fmt: skip
    """The variance, with `n - correction` as the divisor. The correction is 1 unless told otherwise."""
    return _spread("var", input, dim, unbiased, keepdim, correction)


@tensor_op()
def std(
    input: Tensor, dim: Dims = None, unbiased: bool | None = None, keepdim: bool = False, *,
    correction: float | None = None,
) -> Tensor:  # fmt: skip
    """The square root of `var`. Its gradient is 0 where it is 0."""
    return _spread("std", input, dim, unbiased, keepdim, correction)


def _root_slope(grad: Tensor, out: Tensor) -> Tensor:
    zero = out == 0
    return where(zero, 0, grad / where(zero, 1, out * 2))


_SAFE_SQRT = Elementwise("sqrt", np.sqrt, "sqrt(a)", _root_slope, domain="float")


def safe_sqrt(x: Tensor) -> Tensor:
    """The square root, with a gradient of 0 rather than infinity at 0."""
    return clone_if_tracked(dispatch(_SAFE_SQRT, x))


def _check_ordered(name: str, x: Tensor, dim: Dims) -> None:
    if x._array.dtype.kind == "c":
        check_real(name, x.dtype)
    if not x._array.size and builtins.any(x.shape[axis] == 0 for axis in axes_of(name, dim, x.shape)):
        raise ShapeError(f"{name}: an empty axis of shape {x.shape} has no extreme; name a dim that has elements")


@tensor_op()
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest value over `dim`, or over everything. Ties share the gradient."""
    _check_ordered("amax", input, dim)
    return dispatch(Extreme("max", axes_of("amax", dim, input._array.shape), keepdim), input)


@tensor_op()
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest value over `dim`, or over everything. Ties share the gradient."""
    _check_ordered("amin", input, dim)
    return dispatch(Extreme("min", axes_of("amin", dim, input._array.shape), keepdim), input)


def _position(name: str, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    _check_ordered(name, x, dim)
    axis = None if dim is None else axis_of(name, dim, x._array.shape)
    return dispatch(Position(name, axis if x._array.ndim else None, bool(keepdim)), x)


@tensor_op()
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The first place of the largest value along `dim`, or in the flattened tensor."""
    return _position("argmax", input, dim, keepdim)


@tensor_op()
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The first place of the smallest value along `dim`, or in the flattened tensor."""
    return _position("argmin", input, dim, keepdim)


def picked(x: Tensor, dim: int, places: Tensor, keepdim: bool = True) -> ValuesAndIndices:
    """The elements at `places` along `dim`, beside those places."""
    values = gather(x, dim, places)
    return ValuesAndIndices(values, places) if keepdim else ValuesAndIndices(values.squeeze(dim), places.squeeze(dim))


class ExtremeAlong(Fused):
    """(x): the "max" or "min" along an axis, and its first place, which gets the whole gradient."""

    reads = ((OUT - 1,),)
    first_order_only = False

    def __init__(self, extreme: str, axis: int, keepdim: bool) -> None:
        self.name, self.extreme, self.axis, self.keepdim = f"{extreme}_along", extreme, axis, keepdim

    def has_kernel(self, backend: Backend, inputs: Inputs) -> bool:
        return inputs[0]._array.dtype.char in "fd"

    def forward(self, backend: Backend, x: Array) -> tuple[Array, Array]:
        places = getattr(x, f"arg{self.extreme}")(axis=self.axis, keepdims=self.keepdim)
        return backend.reduce(self.extreme, x, (self.axis,), self.keepdim), places.astype(np.int64, copy=False)

    def decompose(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(picked(x, self.axis, dispatch(Position(f"arg{self.extreme}", self.axis, True), x), self.keepdim))

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        shape = inputs[0].shape
        kept, length = kept_shape(shape, (self.axis,)), shape[self.axis]
        every = count(length, grad._backend).reshape(length, *[1] * (len(shape) - 1 - self.axis))
        return (where(every == out[1].reshape(kept), grad.reshape(kept), 0),)


def _extreme_along(name: str, x: Tensor, dim: int, keepdim: bool) -> ValuesAndIndices:
    _check_ordered(name, x, dim)
    if not x._array.ndim:
        return picked(x, dim, _position(f"arg{name}", x, dim, True), keepdim)
    return ValuesAndIndices(*dispatch(ExtremeAlong(name, axis_of(name, dim, x._array.shape), bool(keepdim)), x))


@overload
def max(input: Tensor, dim: None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@overload
def max(input: Tensor, dim: Tensor) -> Tensor: ...
@tensor_op()
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest element; with a dim, the (values, indices) along it; with a second tensor, `maximum`."""
    if other is not None or is_tensor(dim):
        return maximum(input, dim if other is None else other)
    return amax(input, None, keepdim) if dim is None else _extreme_along("max", input, dim, keepdim)


@overload
def min(input: Tensor, dim: None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@overload
def min(input: Tensor, dim: Tensor) -> Tensor: ...
@tensor_op()
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest element; with a dim, the (values, indices) along it; with a second tensor, `minimum`."""
    if other is not None or is_tensor(dim):
        return minimum(input, dim if other is None else other)
    return amin(input, None, keepdim) if dim is None else _extreme_along("min", input, dim, keepdim)


@tensor_op()
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether any element over `dim`, or at all, is not zero."""
    axes = axes_of("any", dim, input.shape, empty_is_all=False)
    return dispatch(Sum("sum", axes, keepdim), input.bool())  # a sum in bool is "or"


@tensor_op()
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element over `dim`, or at all, is not zero."""
    return ~any(input.logical_not(), dim, keepdim)


@tensor_op(autocast=to_float32_on_gpu, planned=True)
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` over `dim`, without overflow."""
    dtype = input.dtype if input.dtype._differentiable else dtypes.get_default_dtype()
    x, axes = widened(cast(input, dtype)), axes_of("logsumexp", dim, input.shape)
    if not x.numel():
        return cast(sum(x, axes, keepdim).log(), dtype)
    top = amax(x.detach().real if dtype.is_complex else x.detach(), axes, keepdim=True)
    top = where(top.isinf(), 0, top)
    out = sum((x - top).exp(), axes, keepdim=True).log() + top
    return cast(out if keepdim else out.squeeze(axes), dtype)


@tensor_op()
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements over `dim`, or at all, are not zero."""
    return input.bool().sum(dim)


@tensor_op()
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """`sum`, leaving out NaN."""
    return input.masked_fill(input.isnan(), 0).sum(dim, keepdim, dtype=dtype)


@tensor_op(planned=True)
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """`mean`, leaving out NaN."""
    check_floating("nanmean", x := cast(input, dtype))
    values, n = widened(x).masked_fill(x.isnan(), 0), (~x.isnan()).sum(dim, keepdim)
    total = values.sum(dim, True)
    if surely_within(total):
        return cast(total.reshape(n.shape) / n, x.dtype)
    scale = scale_for(total, HEADROOM)
    return cast((values * scale).sum(dim, keepdim) / (n * scale.reshape(n.shape)), x.dtype)


def _with_mean(spread: Tensor, x: Tensor, args: Any, kwargs: Any) -> tuple[Tensor, Tensor]:
    dim = args[0] if args else kwargs.get("dim", kwargs.get("axis"))
    return spread, x.mean(None if isinstance(dim, bool) else dim).reshape(spread.shape)


@tensor_op()
def var_mean(input: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    """`var`, with its arguments, and the mean over the same axes."""
    return _with_mean(input.var(*args, **kwargs), input, args, kwargs)


@tensor_op()
def std_mean(input: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    """`std`, with its arguments, and the mean over the same axes."""
    return _with_mean(input.std(*args, **kwargs), input, args, kwargs)

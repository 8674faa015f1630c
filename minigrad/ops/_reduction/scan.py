"""Running sums, products and extremes, and their relatives `prod` and `diff`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..._base import dtypes
from ..._base.errors import ShapeError
from ..._core import OUT, Grads, Inputs, Needs, Op, dispatch, modes
from ...backends import _axis_kernels as kernels
from ...backends._interface import Array, Backend
from .._arguments import axes_of, axis_of, kept_shape, length_of
from .._conversion import cast, check_floating, check_real, widened
from .._creation import count
from .._declare import tensor_op, to_float32, to_float32_on_gpu
from .._fused import Fused, KernelCall
from .._pointwise.arithmetic import maximum, minimum
from .._pointwise.transcendental import logaddexp
from .._rules import linear_jvp, next_axis
from .._shape.join import cat, stack
from .._shape.views import along
from .reduce import Reduction, ValuesAndIndices, accumulator, picked

if TYPE_CHECKING:
    from ..._tensor import Tensor


class Scan(Op):
    """The family of running totals along an axis."""

    batch = next_axis

    def __init__(self, axis: int, backwards: bool = False) -> None:
        self.axis, self.backwards = axis, backwards

    def forward(self, backend: Backend, x: Array) -> Array:
        if x.size and (kernel := backend.kernel(kernels.running_total, x.dtype)):
            return kernel(x, self.axis, self.name == "cumprod", self.backwards)
        way = (slice(None),) * self.axis + (slice(None, None, -1 if self.backwards else 1),)
        return backend.scan(self.name, x[way], self.axis)[way]


class CumSum(Scan):
    """The running sum."""

    name = "cumsum"
    jvp = linear_jvp

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (dispatch(CumSum(self.axis, not self.backwards), grad),)


class CumProd(Scan):
    """The running product. Its derivative never divides, so zeros need no special case."""

    name = "cumprod"
    reads = ((0, OUT),)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        is_plain = not (modes.grad_enabled or modes.transforms)
        if is_plain and grad.numel() and grad._backend.kernel(kernels.cumprod_backward, grad._array.dtype):
            return (dispatch(KernelCall(kernels.cumprod_backward, self.axis), grad, inputs[0], out),)
        later = self._carried(_doubled(grad), _shifted(_doubled(inputs[0]).conj(), self.axis, -1, 0), -1)
        return (_shifted(out.conj(), self.axis, 1, 1) * later,)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        return self._carried(_doubled(tangents[0]) * _shifted(out, self.axis, 1, 1), _doubled(inputs[0]), 1)

    def _carried(self, terms: Tensor, factor: Tensor, reach: int) -> Tensor:
        """Solve y[i] = terms[i] + factor[i] * y[i - reach], doubling the reach of each element at every turn."""
        while abs(reach) < terms.shape[self.axis]:
            terms = terms + factor * _shifted(terms, self.axis, reach, 0)
            factor, reach = factor * _shifted(factor, self.axis, reach, 0), reach * 2
        return terms


class Prod(Reduction):
    """The product along one axis."""

    reads = ((0,),)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (self.kept(grad, inputs[0].shape) * self._of_the_others(inputs[0]).conj(),)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        return (tangents[0] * self._of_the_others(inputs[0])).sum(self.axes, self.keepdim)

    def _of_the_others(self, x: Tensor) -> Tensor:
        (axis,) = self.axes
        before, after = (_shifted(cumprod(part, axis), axis, 1, 1) for part in (x, x.flip(axis)))
        return before * after.flip(axis)


def _doubled(x: Tensor) -> Tensor:
    return x.to(dtypes.promote_types(x.dtype, dtypes.float64))


def _shifted(x: Tensor, axis: int, by: int, fill: float) -> Tensor:
    """`x` moved on along an axis, with `fill` in the places that it leaves."""
    if not x.numel():
        return x
    gap = x.new_full((*x.shape[:axis], abs(by), *x.shape[axis + 1 :]), fill)
    return cat([gap, x] if by > 0 else [x, gap], axis).narrow(axis, max(-by, 0), x.shape[axis])


def _scan(kind: type[Scan], x: Tensor, dim: int, dtype: dtypes.dtype | None) -> Tensor:
    x, axis = accumulator(x, dtype), axis_of(kind.name, dim, x.shape)
    return dispatch(kind(axis), x) if x.ndim else x.clone()


@tensor_op(autocast=to_float32_on_gpu)
def cumsum(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The running sum along `dim`. Integers and bool give int64."""
    return _scan(CumSum, input, dim, dtype)


@tensor_op(autocast=to_float32_on_gpu)
def cumprod(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The running product along `dim`. Integers and bool give int64."""
    return _scan(CumProd, input, dim, dtype)


def _scanned(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
    """The running result of any associative function along the first axis: that of the pairs gives every other one."""
    if (n := len(x)) < 2:
        return x
    odd = _scanned(combine, combine(x[: n - 1 : 2], x[1::2]))
    even = cat([x[:1], combine(odd[: (n - 1) // 2], x[2::2])])
    woven = stack([even[: n // 2], odd], 1).flatten(0, 1)
    return cat([woven, even[-1:]]) if n % 2 else woven


class RunningPlaces(Fused):
    """Where the extreme so far along an axis last was."""

    axis: int
    largest: bool
    kernel = kernels.running_places
    differentiable = 0

    def decompose(self, x: Tensor) -> Tensor:
        rows = x.movedim(self.axis, 0).contiguous()
        is_record = (rows == _scanned(maximum if self.largest else minimum, rows)) | rows.isnan()
        places = count(len(rows), x._backend).reshape(-1, *[1] * (x.ndim - 1)).where(is_record, 0)
        return _scanned(maximum, places).movedim(0, self.axis).contiguous()


def _running_extreme(name: str, x: Tensor, dim: int) -> ValuesAndIndices:
    check_real(name, x.dtype)
    axis = axis_of(name, dim, x.shape)
    if not x.ndim or not x.numel():
        return ValuesAndIndices(x.clone(), x.new_zeros(x.shape, dtype=dtypes.int64))
    return picked(x, axis, dispatch(RunningPlaces(axis, name == "cummax"), x.detach()).long())


@tensor_op(planned=True)
def cummax(input: Tensor, dim: int) -> ValuesAndIndices:
    """The largest element so far along `dim`, and where it last was. NaN wins."""
    return _running_extreme("cummax", input, dim)


@tensor_op(planned=True)
def cummin(input: Tensor, dim: int) -> ValuesAndIndices:
    """The smallest element so far along `dim`, and where it last was. NaN wins."""
    return _running_extreme("cummin", input, dim)


@tensor_op(planned=True)
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input)))` along `dim`, without overflow or underflow."""
    check_floating("logcumsumexp", input)
    axis = axis_of("logcumsumexp", dim, input.shape)
    if length_of("logcumsumexp", dim, input.shape) < 2:
        return input.clone()
    out = _scanned(logaddexp, widened(input).movedim(axis, 0).contiguous())
    return cast(out.movedim(0, axis).contiguous(), input.dtype)


@tensor_op(autocast=to_float32)
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The product along `dim`, or of everything. Integers and bool give int64."""
    x, axes = accumulator(input, dtype), axes_of("prod", dim, input.shape)
    if len(axes) == 1:
        return dispatch(Prod("prod", axes, keepdim), x)
    others = [axis for axis in range(x.ndim) if axis not in axes]
    rows = x.permute(*others, *axes).flatten(len(others)) if axes else x[None]
    out = dispatch(Prod("prod", (len(others),), keepdim=False), rows)
    return out.reshape(kept_shape(x.shape, axes)) if keepdim else out


@tensor_op(planned="linear")
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Each element less the one before it along `dim`, `n` times over, after joining `prepend` and `append` on."""
    if n < 0 or not input.ndim:
        raise ShapeError(f"diff: cannot take {n} differences of shape {input.shape}")
    axis = axis_of("diff", dim, input.shape)
    x = cat([part for part in (prepend, input, append) if part is not None], axis) if n else input.clone()
    for _ in range(n):
        later, earlier = dispatch(along(axis, slice(1, None)), x), dispatch(along(axis, slice(-1)), x)
        x = later ^ earlier if x.dtype is dtypes.bool else later - earlier
    return x

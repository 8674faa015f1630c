"""Batch, layer and RMS norm, and softmax. `nn` reads the arguments and keeps the running statistics."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from .._base import dtypes
from .._core import OUT, Batched, Grads, Inputs, Needs, dispatch
from ..backends import _kernels as kernels
from ..backends._interface import Shape
from ._arguments import axis_of
from ._conversion import cast, check_floating, clone_if_tracked, widened
from ._declare import tensor_op, to_float32_on_gpu
from ._fused import Fused, KernelCall
from ._range import squares
from ._rules import aligned, all_batched, any_leading_axes, as_groups, from_groups

if TYPE_CHECKING:
    from .._tensor import Tensor


class Normalize(Fused):
    """(x, 1-D weight, 1-D bias): the result, and the flat mean and biased deviation, which have no gradient."""

    eps: float
    centred = True  # or else the mean counts as zero
    reads = ((0, 1, OUT - 1, OUT - 2),) * 3

    def over(self, axes: Shape, features: Shape, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        """The decomposition over some axes, with `weight` and `bias` in the shape `features`."""
        wide = widened(x)
        mean = wide.mean(axes, keepdim=True) if self.centred else None
        found = squares(wide, axes, mean)
        variance = found.total / math.prod([x.shape[axis] for axis in axes])
        eps = self.eps if found.scale is None else found.scale.square() * self.eps
        out = found.terms * (1 / (variance + eps).sqrt()) * weight.reshape(features)  # the slope of rsqrt underflows
        out = out if bias is None else out + bias.reshape(features)  # backward does not keep a constant bias
        deviation = found.unscaled(variance.detach().sqrt()).flatten()
        return (
            out.to(x.dtype),
            deviation.new_zeros(len(deviation)) if mean is None else mean.detach().flatten(),
            deviation,
        )

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return self.backward(grad, *inputs[:2], *out[1:])


class BatchNormOp(Normalize):
    """Over every axis but 1. Under vmap, each sample's channels become channels of their own."""

    kernel, backward_kernel = kernels.batch_norm, kernels.batch_norm_backward

    def decompose(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        return self.over((0, *range(2, x.ndim)), (len(weight),) + (1,) * (x.ndim - 2), x, weight, bias)

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        x, weight, bias = all_batched(inputs, batched)
        return _by_sample(len(x), *dispatch(self, as_groups(x), weight.flatten(), bias.flatten()))

    def batch_backward(self, call: KernelCall, inputs: Inputs, batched: Batched) -> Any:
        grad, x, *vectors = all_batched(inputs, batched)
        flat = [vector.flatten().contiguous() for vector in vectors]
        return _by_sample(len(x), *self.backward(as_groups(grad), as_groups(x), *flat))


class MixedBatchNormOp(BatchNormOp):
    """The same of halves with a float32 weight and bias, as under autocast."""

    kernel, backward_kernel = kernels.mixed_batch_norm, kernels.mixed_batch_norm_backward
    floats = 1

    def decompose(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        out, *statistics = dispatch(BatchNormOp(self.eps), widened(x), weight, bias)
        return cast(out, x.dtype), *statistics


def _by_sample(size: int, images: Tensor, *vectors: Tensor) -> tuple[Tensor, ...]:
    return from_groups(images, size), *[vector.reshape(size, -1) for vector in vectors]


class LayerNormOp(Normalize):
    """Over the last axis."""

    kernel, backward_kernel = kernels.layer_norm, kernels.layer_norm_backward

    def decompose(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        return self.over((x.ndim - 1,), (len(weight),), x, weight, bias)

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        x, weight, bias = all_batched(inputs, batched)
        if any(batched[1:]):
            out, *statistics = dispatch(self, x, x.new_ones(x.shape[-1]), x.new_zeros(x.shape[-1]))
            out = out * aligned(weight, x.ndim - 1) + aligned(bias, x.ndim - 1)
        else:
            out, *statistics = dispatch(self, *inputs)
        return out, *[values.reshape(len(x), -1) for values in statistics]

    def batch_backward(self, call: KernelCall, inputs: Inputs, batched: Batched) -> Any:
        """Each sample gets its own gradients of `weight` and `bias`, which the kernel would add up."""
        grad, x, weight, mean, deviation = all_batched(inputs, batched)
        size, statistics = len(x), [values.flatten().contiguous() for values in (mean, deviation)]
        scaled = grad * aligned(weight, x.ndim - 1) if batched[2] else grad
        grad_x = self.backward(scaled, x, x.new_ones(x.shape[-1]) if batched[2] else inputs[2], *statistics)[0]
        grad, x = (rows.reshape(size, -1, x.shape[-1]) for rows in (grad, x))
        unit = dispatch(self, x, x.new_ones(x.shape[-1]), x.new_zeros(x.shape[-1]))[0]
        return grad_x, (grad * unit).sum(1), grad.sum(1)


class RmsNormOp(LayerNormOp):
    """The same, about zero."""

    kernel, backward_kernel = kernels.rms_norm, kernels.rms_norm_backward
    centred = False


class GroupNormOp(Fused):
    """(x, weight, bias), of which the last two may be None: the result. The kernel adds the statistics."""

    groups: int
    eps: float
    kernel, backward_kernel = kernels.group_norm, kernels.group_norm_backward
    reads = Normalize.reads

    def decompose(self, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> tuple[Tensor]:
        size, shape = math.prod(x.shape[1:]) // self.groups, (x.shape[1], *[1] * (x.ndim - 2))
        rows = widened(x).reshape(len(x) * self.groups, size)
        out = dispatch(LayerNormOp(self.eps), rows, rows.new_ones(size), rows.new_zeros(size))[0].reshape(x.shape)
        out = out if weight is None else out * weight.reshape(shape)
        return (cast(out if bias is None else out + bias.reshape(shape), x.dtype),)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return self.backward(grad, *inputs[:2], *out[1:])


def softmax_gradient(grad: Tensor, out: Tensor, log: bool, axis: int = -1) -> Tensor:
    """What the backward kernel computes, as a composite."""
    if log:
        return grad - out.exp() * grad.sum(axis, keepdim=True)
    return out * (grad - (grad * out).sum(axis, keepdim=True))


class SoftmaxOp(Fused):
    """(x): softmax along the last axis, or its logarithm."""

    log: bool
    axis = -1
    kernel, backward_kernel = kernels.softmax, kernels.softmax_backward
    reads = ((OUT,),)
    first_order_only = False  # the decomposition would need the input kept alive too
    batch = any_leading_axes

    def decompose(self, x: Tensor) -> Tensor:
        if not x.numel():
            return x.clone()
        shifted = widened(x) - x.detach().amax(self.axis, keepdim=True)
        powers = shifted.exp()
        total = powers.sum(self.axis, keepdim=True)
        return cast(shifted - total.log() if self.log else powers / total, x.dtype).contiguous()

    def vjp(self, grad: Tensor, inputs: Inputs, out: Tensor, needs: Needs) -> Grads:
        return (self.backward(grad, out) if self.backward_is_plain() else softmax_gradient(grad, out, *self.static),)


class SoftmaxDownOp(SoftmaxOp):
    """The same along an earlier axis."""

    axis: int
    kernel, backward_kernel = kernels.softmax_down, kernels.softmax_down_backward  # type: ignore[assignment]

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        return dispatch(SoftmaxDownOp(self.log, self.axis + 1), *inputs)


def _softmax(name: str, op: SoftmaxOp, x: Tensor, dim: int, dtype: dtypes.dtype | None) -> Tensor:
    x = cast(x, dtype)
    check_floating(name, x)
    axis = axis_of(name, dim, x.shape)
    if not x.ndim:
        return op.decompose(x)
    return dispatch(op, x) if axis == x.ndim - 1 else clone_if_tracked(dispatch(SoftmaxDownOp(op.log, axis), x))


_SOFTMAX, _LOG_SOFTMAX = SoftmaxOp(False), SoftmaxOp(True)


@tensor_op(autocast=to_float32_on_gpu)
def softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
    return _softmax("softmax", _SOFTMAX, input, dim, dtype)


@tensor_op(autocast=to_float32_on_gpu)
def log_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return _softmax("log_softmax", _LOG_SOFTMAX, input, dim, dtype)

"""Batch norm, layer norm and softmax. `nn` reads the arguments and keeps the running statistics."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._base import dtypes
from .._core import OUT, Batched, Grads, Inputs, Needs, modes
from ._arguments import axis_of, numpy_keywords
from ._autocast import for_range
from ._conversion import cast, check_floating, clone_if_tracked, widened
from ._fused import Fused, Kernel
from ._rules import aligned, all_batched, any_leading_axes, as_groups, from_groups

if TYPE_CHECKING:
    from .._tensor import Tensor


class Normalize(Fused):
    """(x, weight, bias), with eps: the result, and the flat mean and biased variance, which have no gradient.

    As "batch_norm" it works over every axis but 1, and as "layer_norm" over the last. `weight` and `bias` are 1-D.
    """

    reads = ((0, 1, OUT - 1, OUT - 2),) * 3

    def decompose(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        (eps,) = self.static
        axes, features = (-1,), (len(weight),)
        if self.name == "batch_norm":
            axes, features = (0, *range(2, x.ndim)), features + (1,) * (x.ndim - 2)  # type: ignore[assignment]
        wide = widened(x)
        mean = wide.mean(axes, keepdim=True)
        centred = wide - mean
        variance = centred.square().mean(axes, keepdim=True)
        out = centred * (variance + eps).rsqrt() * weight.reshape(features)
        out = out if bias is None else out + bias.reshape(features)  # backward does not keep a constant bias
        return out.to(x.dtype), mean.detach().flatten(), variance.detach().flatten()

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return self.backward(grad, *inputs[:2], *out[1:])

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        x, weight, bias = all_batched(inputs, batched)
        size = len(x)
        if self.name == "batch_norm":  # each sample's channels become channels of their own
            out, *statistics = self(as_groups(x), weight.flatten(), bias.flatten())
            out = from_groups(out, size)
        elif any(batched[1:]):
            out, *statistics = self(x, x.new_ones(x.shape[-1]), x.new_zeros(x.shape[-1]))
            out = out * aligned(weight, x.ndim - 1) + aligned(bias, x.ndim - 1)
        else:
            out, *statistics = self(*inputs)
        return out, *[values.reshape(size, -1) for values in statistics]

    def batch_backward(self, kernel: Kernel, inputs: Inputs, batched: Batched) -> Any:
        """Each sample gets its own gradients of `weight` and `bias`, which layer norm's kernel would add up."""
        grad, x, weight, mean, variance = all_batched(inputs, batched)
        size, statistics = len(x), [values.flatten().contiguous() for values in (mean, variance)]
        if self.name == "batch_norm":
            grad_x, *others = self.backward(as_groups(grad), as_groups(x), weight.flatten(), *statistics)
            return from_groups(grad_x, size), *[values.reshape(size, -1) for values in others]
        scaled = grad * aligned(weight, x.ndim - 1) if batched[2] else grad
        grad_x = self.backward(scaled, x, x.new_ones(x.shape[-1]) if batched[2] else inputs[2], *statistics)[0]
        grad, x = (rows.reshape(size, -1, x.shape[-1]) for rows in (grad, x))
        unit = (x - mean[..., None]) * (variance[..., None] + self.static[0]).rsqrt()
        return grad_x, (grad * unit).sum(1), grad.sum(1)


def softmax_gradient(grad: Tensor, out: Tensor, log: bool, axis: int = -1) -> Tensor:
    """What the backward kernel computes, as a composite."""
    if log:
        return grad - out.exp() * grad.sum(axis, keepdim=True)
    return out * (grad - (grad * out).sum(axis, keepdim=True))


class SoftmaxOp(Fused):
    """(x), with whether to take the logarithm: along the last axis."""

    reads = ((OUT,),)
    first_order_only = False  # the decomposition would need the input kept alive too
    batch = any_leading_axes

    def decompose(self, x: Tensor) -> Tensor:
        log, axis = (*self.static, -1)[:2]
        if not x.numel():
            return x.clone()
        shifted = widened(x) - x.detach().amax(axis, keepdim=True)
        powers = shifted.exp()
        total = powers.sum(axis, keepdim=True)
        return cast(shifted - total.log() if log else powers / total, x.dtype).contiguous()

    def vjp(self, grad: Tensor, inputs: Inputs, out: Tensor, needs: Needs) -> Grads:
        return (self.backward(grad, out) if self.backward_is_plain() else softmax_gradient(grad, out, *self.static),)


class SoftmaxDownOp(SoftmaxOp):
    """The same along an earlier axis, which is its second static argument."""

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        return SoftmaxDownOp(self.name, self.static[0], self.static[1] + 1)(*inputs)


def _softmax(name: str, op: SoftmaxOp, x: Tensor, dim: int, dtype: dtypes.dtype | None) -> Tensor:
    x = for_range(x)[0] if modes.autocast and dtype is None else cast(x, dtype)
    check_floating(name, x)
    axis = axis_of(name, dim, x.shape)
    if not x.ndim:
        return op.decompose(x)
    return op(x) if axis == x.ndim - 1 else clone_if_tracked(SoftmaxDownOp("softmax_down", *op.static, axis)(x))


_SOFTMAX, _LOG_SOFTMAX = SoftmaxOp("softmax", False), SoftmaxOp("softmax", True)


@numpy_keywords
def softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
    return _softmax("softmax", _SOFTMAX, input, dim, dtype)


@numpy_keywords
def log_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return _softmax("log_softmax", _LOG_SOFTMAX, input, dim, dtype)

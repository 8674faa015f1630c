"""Normalisation by a tensor's own statistics. `nn` reads the arguments and keeps the running ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._graph import OUT, Batched, Grads, Inputs, Needs
from ._fused import Fused, Kernel
from ._reduce import widened
from ._rules import aligned, all_batched, as_groups, from_groups

if TYPE_CHECKING:
    from .._tensor import Tensor


class Normalize(Fused):
    """(x, weight, bias), with eps: the result, and the flat mean and biased variance, which have no gradient.

    As "batch_norm" it works over every axis but 1, and as "layer_norm" over the last. `weight` and `bias` are 1-D.
    """

    reads = ((0, 1, OUT - 1, OUT - 2),) * 3

    def twin(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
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

"""Normalisation by a tensor's own statistics. `nn` reads the arguments and keeps the running ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._graph import OUT, Grads, Inputs, Needs
from ._fused import Fused
from ._reduce import widened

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

"""The affine map of a Linear layer."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from .._errors import ShapeError
from .._graph import Grads, Inputs, Needs, apply
from ._autocast import for_product
from ._fused import Fused
from ._matmul import MatMul, matmul

if TYPE_CHECKING:
    from .._tensor import Tensor

_PLAIN, _FIRST_TURNED, _SECOND_TURNED = MatMul(False, False), MatMul(True, False), MatMul(False, True)


class Linear(Fused):
    """(x, weight, bias), with a 2-D `x`."""

    reads = ((1,), (0,), ())
    first_order_only = False

    def twin(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        out = apply(_SECOND_TURNED, x, weight)
        return out if bias is None else out + bias

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        x, weight, _ = inputs
        return (
            apply(_PLAIN, grad, weight) if needs[0] else None,
            apply(_FIRST_TURNED, grad, x) if needs[1] else None,
            grad,
        )


_LINEAR = Linear("linear")


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    shape, weights = input._array.shape, weight._array.shape
    if not shape or len(weights) not in (1, 2) or shape[-1] != weights[-1]:
        raise ShapeError(
            f"linear: an input of shape {shape} does not fit a weight of shape {weights}; "
            "the input's last size must be the layer's in_features"
        )
    if len(weights) == 1 or (bias is not None and bias._array.shape != weights[:1]):
        input, weight, bias = for_product(input, weight, bias)
        out = matmul(input, weight, transpose_b=True)
        return out if bias is None else out + bias
    if len(shape) == 2:
        return _LINEAR(input, weight, bias)
    return _LINEAR(input.reshape(math.prod(shape[:-1]), shape[-1]), weight, bias).reshape(*shape[:-1], weights[0])

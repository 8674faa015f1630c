"""The affine map of a Linear layer."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from .._errors import ShapeError, mismatch
from .._graph import Batched, Grads, Inputs, Needs, apply
from ._autocast import for_product
from ._fused import Fused
from ._matmul import MatMul, matmul

if TYPE_CHECKING:
    from .._tensor import Tensor

_PLAIN, _FIRST_TURNED, _SECOND_TURNED = MatMul(False, False), MatMul(True, False), MatMul(False, True)


def _rows(x: Tensor) -> Tensor:
    shape = x._array.shape
    return x if len(shape) == 2 else x.reshape(math.prod(shape[:-1]), shape[-1])


class Linear(Fused):
    """(x, weight, bias)."""

    reads = ((1,), (0,), ())
    first_order_only = False  # the twin would compute the product again

    def twin(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        out = apply(_SECOND_TURNED, _rows(x), weight)
        out = out if bias is None else out + bias
        return out if x.ndim == 2 else out.reshape(*x.shape[:-1], len(weight))

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        x, weight = inputs[0] if needs[1] else None, inputs[1] if needs[0] else None
        if self.backward_is_plain() and hasattr(grad._backend.kernels(grad._array.dtype), "linear_backward"):
            return self.backward(grad, x, weight, static=(needs[2],))
        rows = _rows(grad)
        grad_x = None if weight is None else apply(_PLAIN, rows, weight)
        if grad_x is not None and rows is not grad:
            grad_x = grad_x.reshape(inputs[0].shape)
        return grad_x, None if x is None else apply(_FIRST_TURNED, rows, _rows(x)), grad

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        if not any(batched[1:]):
            return self(*inputs)
        (x, weight, bias), shape = inputs, inputs[0].shape[batched[0] : -1]
        rows = x.reshape(*x.shape[: batched[0]], math.prod(shape), x.shape[-1])
        out = apply(_SECOND_TURNED, rows, weight)
        out = out if bias is None else out + bias.unsqueeze(-2)
        return out.reshape(len(out), *shape, out.shape[-1])


_LINEAR = Linear("linear")


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    shape, weights = input._array.shape, weight._array.shape
    if not shape or len(weights) not in (1, 2) or shape[-1] != weights[-1]:
        raise ShapeError(
            f"linear: an input of shape {shape} does not fit a weight of shape {weights}; "
            f"the input's last size must be the layer's in_features, but {mismatch(shape, (..., *weights[-1:]))}"
            if len(weights) in (1, 2) else f"linear: the weight of shape {weights} must have one or two axes"
        )
    if len(weights) == 1 or (bias is not None and bias._array.shape != weights[:1]):
        input, weight, bias = for_product(input, weight, bias)
        out = matmul(input, weight, transpose_b=True)
        return out if bias is None else out + bias
    return _LINEAR(input, weight, bias)

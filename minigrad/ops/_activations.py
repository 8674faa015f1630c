"""The activations that are primitives, for speed. The others are composites in `nn`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from .._graph import apply
from ..backends._special import erf
from ._elementwise import Elementwise
from ._math import real_function

if TYPE_CHECKING:
    from .._tensor import Tensor

_ROOT_HALF, _PEAK = math.sqrt(0.5), 1 / math.sqrt(math.tau)


def _gate(a: Any, b: Any) -> Any:
    # Masking the bits is several times quicker than np.where, and unlike a product it stops inf and NaN.
    bits = f"i{a.itemsize}"
    return (a.view(bits) & np.negative(~(b <= 0), dtype=bits)).view(a.dtype)


# Each derivative is one op too, from (grad, the saved value) to the input's grad.
_RELU_GRAD: Elementwise = Elementwise(
    "relu_grad", _gate, "b <= 0 ? 0 : a", lambda grad, b: apply(_RELU_GRAD, grad, b), lambda grad: grad * 0
)
_RELU = Elementwise(
    "relu", lambda a: np.maximum(a, 0), "a < 0 ? 0 : a", lambda grad, out: apply(_RELU_GRAD, grad, out),
    domain="number",
)  # fmt: skip
_GELU_GRAD: Elementwise = Elementwise(
    "gelu_grad", lambda a, b: a * (0.5 + 0.5 * erf(b * _ROOT_HALF) + b * _PEAK * np.exp(b * b * -0.5)),
    f"a * ((1 + erf(b * (T){_ROOT_HALF})) / 2 + b * (T){_PEAK} * exp(b * b / -2))",
    lambda grad, b: apply(_GELU_GRAD, grad, b),
    lambda grad, a, b: grad * a * (2 - b * b) * _PEAK * (b * b * -0.5).exp(),
)  # fmt: skip
_GELU = real_function(
    "gelu", lambda a: a * (0.5 + 0.5 * erf(a * _ROOT_HALF)), f"a * ((1 + erf(a * (T){_ROOT_HALF})) / 2)",
    lambda grad, a: apply(_GELU_GRAD, grad, a),
)  # fmt: skip


def relu(input: Tensor) -> Tensor:
    """`max(input, 0)`."""
    return apply(_RELU, input)


def gelu(x: Tensor) -> Tensor:
    """`x` times the normal distribution function of `x`."""
    return apply(_GELU, x)

"""The activations that are primitives, for speed. The others are composites in `nn`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._core import dispatch
from ...backends._special import erf
from .._conversion import clone_if_tracked
from .arithmetic import flat
from .elementwise import Elementwise
from .transcendental import real_function

if TYPE_CHECKING:
    from ..._tensor import Tensor

_ROOT_HALF, _PEAK = math.sqrt(0.5), 1 / math.sqrt(math.tau)


def _gate(a: Any, b: Any) -> Any:
    # Masking the bits is several times quicker than np.where, and unlike a product it stops inf and NaN.
    bits = f"i{a.itemsize}"
    return (a.view(bits) & np.negative(~(b <= 0), dtype=bits)).view(a.dtype)


# Each derivative is one op too, from (grad, the saved value) to the input's grad.
_RELU_GRAD: Elementwise = Elementwise(
    "relu_grad", _gate, "b <= 0 ? 0 : a", lambda grad, b: dispatch(_RELU_GRAD, grad, b), lambda grad: grad * 0
)
_RELU = Elementwise(
    "relu", lambda a: np.maximum(a, 0), "a < 0 ? 0 : a", lambda grad, out: dispatch(_RELU_GRAD, grad, out),
    domain="number",
)  # fmt: skip
_GELU_GRAD: Elementwise = Elementwise(
    "gelu_grad", lambda a, b: a * (0.5 + 0.5 * erf(b * _ROOT_HALF) + b * _PEAK * np.exp(b * b * -0.5)),
    f"a * ((1 + erf(b * (T){_ROOT_HALF})) / 2 + b * (T){_PEAK} * exp(b * b / -2))",
    lambda grad, b: dispatch(_GELU_GRAD, grad, b),
    lambda grad, a, b: grad * a * (2 - b * b) * _PEAK * (b * b * -0.5).exp(),
)  # fmt: skip
_GELU = real_function(
    "gelu", lambda a: a * (0.5 + 0.5 * erf(a * _ROOT_HALF)), f"a * ((1 + erf(a * (T){_ROOT_HALF})) / 2)",
    lambda grad, a: dispatch(_GELU_GRAD, grad, a),
)  # fmt: skip
_SLOPED: Elementwise = Elementwise(  # leaky_relu is (x, x, slope), and its gradient (grad, x, slope)
    "leaky_relu", lambda a, b, c: np.where(b > 0, a, a * c), "b > 0 ? a : a * c",
    lambda grad, b, c: dispatch(_SLOPED, grad, b, c), None, None,
)  # fmt: skip
_SILU_GRAD: Elementwise = Elementwise(
    "silu_grad", lambda a, b: a / (1 + np.exp(-b)) * (1 + b * (1 - 1 / (1 + np.exp(-b)))),
    "a / (1 + exp(-b)) * (1 + b * (1 - 1 / (1 + exp(-b))))",
    lambda grad, b: dispatch(_SILU_GRAD, grad, b),
    lambda grad, a, b: grad * a * b.sigmoid() * (-b).sigmoid() * (2 - b * (b / 2).tanh()),
)  # fmt: skip
_SILU = real_function(
    "silu", lambda a: a / (1 + np.exp(-a)), "a / (1 + exp(-a))", lambda grad, a: dispatch(_SILU_GRAD, grad, a)
)
_ELU_GRAD: Elementwise = Elementwise(
    "elu_grad", lambda a, b, c: np.where(b > 0, a, a * c * np.exp(b)), "b > 0 ? a : a * c * exp(b)",
    lambda grad, b, c: dispatch(_ELU_GRAD, grad, b, c),
    lambda grad, a, b, c: dispatch(_ELU_GRAD, grad * a, b, c).masked_fill(b > 0, 0), None,
)  # fmt: skip
_ELU = real_function(
    "elu", lambda a, b: np.where(a > 0, a, np.expm1(a) * b), "a > 0 ? a : expm1(a) * b",
    lambda grad, a, b: dispatch(_ELU_GRAD, grad, a, b), None,
)  # fmt: skip
_HARDTANH_GRAD: Elementwise = Elementwise(
    "hardtanh_grad", lambda a, b, c, d: np.where((b <= c) | (b >= d), 0, a), "b <= c ? 0 : b >= d ? 0 : a",
    lambda grad, b, c, d: dispatch(_HARDTANH_GRAD, grad, b, c, d), flat, None, None,
)  # fmt: skip
_HARDTANH = real_function(
    "hardtanh", lambda a, b, c: np.where(a <= b, b, np.where(a >= c, c, a)), "a <= b ? b : a >= c ? c : a",
    lambda grad, a, b, c: dispatch(_HARDTANH_GRAD, grad, a, b, c), None, None,
)  # fmt: skip
_SOFTPLUS_GRAD: Elementwise = Elementwise(
    "softplus_grad", lambda a, b, c, d: np.where(b * c > d, a, a / (1 + np.exp(-b * c))),
    "b * c > d ? a : a / (1 + exp(-b * c))",
    lambda grad, b, c, d: dispatch(_SOFTPLUS_GRAD, grad, b, c, d),
    lambda grad, a, b, c, d: (grad * a * c * (b * c).sigmoid() * (b * -c).sigmoid()).masked_fill(b * c > d, 0),
    None, None,
)  # fmt: skip
_SOFTPLUS = real_function(
    "softplus", lambda a, b, c: np.where(a * b > c, a, (np.maximum(a * b, 0) + np.log1p(np.exp(-np.abs(a * b)))) / b),
    "a * b > c ? a : ((a * b > 0 ? a * b : 0) + log1p(exp(-fabs(a * b)))) / b",
    lambda grad, a, b, c: dispatch(_SOFTPLUS_GRAD, grad, a, b, c), None, None,
)  # fmt: skip


def relu(input: Tensor) -> Tensor:
    """`max(input, 0)`."""
    return dispatch(_RELU, input)


def gelu(x: Tensor) -> Tensor:
    """`x` times the normal distribution function of `x`."""
    return dispatch(_GELU, x)


def leaky_relu(x: Tensor, slope: float) -> Tensor:
    """`x` where it is positive, and `x * slope` elsewhere."""
    return dispatch(_SLOPED, x, x, float(slope))


def silu(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`."""
    return dispatch(_SILU, x)


def elu(x: Tensor, alpha: float) -> Tensor:
    """`x` where it is positive, and `alpha * expm1(x)` elsewhere."""
    return dispatch(_ELU, clone_if_tracked(x), float(alpha))


def hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    """`clamp`, with no gradient at the bounds."""
    return dispatch(_HARDTANH, clone_if_tracked(x), float(low), float(high))


def softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, and `x` where `beta * x` is over the threshold."""
    return dispatch(_SOFTPLUS, clone_if_tracked(x), float(beta), float(threshold))

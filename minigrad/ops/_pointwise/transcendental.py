"""Exponentials, logarithms, roots and angles. Integers give the default float."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._core import dispatch
from ...backends import _special
from .._conversion import cast, check_real, widened
from .._declare import tensor_op, to_float32_on_gpu
from .arithmetic import clamp, maximum
from .comparison import where
from .elementwise import Elementwise, Operand, common_dtype

if TYPE_CHECKING:
    from ..._tensor import Tensor

real_function = functools.partial(Elementwise, domain="float")
analytic = functools.partial(real_function, takes_complex=True)
_polynomial = functools.partial(Elementwise, takes_complex=True)


def _complex_log1p(a: Any) -> Any:
    """NumPy's loses a small real part. This corrects for the rounding of 1 + a, as Kahan did."""
    total = 1 + a
    return np.where(total == 1, a, np.where(total - 1 == a, np.log(total), np.log(total) * (a / (total - 1))))


_EXP = analytic("exp", np.exp, "exp(a)", lambda grad, out: grad * out)
_EXPM1 = analytic("expm1", np.expm1, "expm1(a)", lambda grad, a: grad * a.exp())
_LOG = analytic("log", np.log, "log(a)", lambda grad, a: grad / a)
_LOG1P = real_function("log1p", np.log1p, "log1p(a)", lambda grad, a: grad / (a + 1))
_COMPLEX_LOG1P = analytic("log1p", _complex_log1p, "log1p(a)", lambda grad, a: grad / (a + 1))
_LOG2 = analytic("log2", np.log2, "log2(a)", lambda grad, a: grad / (a * math.log(2)))
_LOG10 = analytic("log10", np.log10, "log10(a)", lambda grad, a: grad / (a * math.log(10)))
_SQRT = analytic("sqrt", np.sqrt, "sqrt(a)", lambda grad, out: grad / (out * 2))
_RSQRT = analytic("rsqrt", lambda a: 1 / np.sqrt(a), "1 / sqrt(a)", lambda grad, out: dispatch(_RSQRT_GRAD, grad, out))
_SIN = analytic("sin", np.sin, "sin(a)", lambda grad, a: grad * cos(a))
_COS = analytic("cos", np.cos, "cos(a)", lambda grad, a: -grad * sin(a))
_TAN = analytic("tan", np.tan, "tan(a)", lambda grad, out: grad * (1 + out * out))
_ASIN = analytic("asin", np.arcsin, "asin(a)", lambda grad, a: grad * (1 - a * a).rsqrt())
_ACOS = analytic("acos", np.arccos, "acos(a)", lambda grad, a: -grad * (1 - a * a).rsqrt())
_ATAN = analytic("atan", np.arctan, "atan(a)", lambda grad, a: grad / (1 + a * a))
_SINH = analytic("sinh", np.sinh, "sinh(a)", lambda grad, a: grad * a.cosh())
_COSH = analytic("cosh", np.cosh, "cosh(a)", lambda grad, a: grad * a.sinh())
_TANH = analytic("tanh", np.tanh, "tanh(a)", lambda grad, out: dispatch(_TANH_GRAD, grad, out))
_SIGMOID = analytic(
    "sigmoid", lambda a: 1 / (1 + np.exp(-a)), "1 / (1 + exp(-a))", lambda grad, out: dispatch(_SIGMOID_GRAD, grad, out)
)
_ERF = real_function("erf", _special.erf, "erf(a)", lambda grad, a: grad * (2 / math.sqrt(math.pi)) * (-a * a).exp())
_ATAN2 = real_function(
    "atan2", np.arctan2, "atan2(a, b)",
    lambda grad, a, b: grad * b / _squared_radius(a, b), lambda grad, a, b: -grad * a / _squared_radius(a, b),
)  # fmt: skip

# These derivatives are on the path of most small networks, so each is one op: (grad, out) to the input's grad.
_TANH_GRAD: Elementwise = _polynomial(
    "tanh_grad", lambda a, b: a * (1 - b * b), "a * (1 - b * b)",
    lambda grad, b: dispatch(_TANH_GRAD, grad, b), lambda grad, a, b: dispatch(_TANH_BEND, grad, a, b),
)  # fmt: skip
_TANH_BEND: Elementwise = _polynomial(  # the next derivative, where physics-informed networks spend their time
    "tanh_bend", lambda a, b, c: a * b * (c * -2), "a * b * (c * -2)",
    lambda grad, b, c: dispatch(_TANH_BEND, grad, b, c), lambda grad, a, c: dispatch(_TANH_BEND, grad, a, c),
    lambda grad, a, b: dispatch(_TANH_BEND, grad, a, b),
)  # fmt: skip
_SIGMOID_GRAD: Elementwise = _polynomial(
    "sigmoid_grad", lambda a, b: a * (b * (1 - b)), "a * (b * (1 - b))",
    lambda grad, b: dispatch(_SIGMOID_GRAD, grad, b), lambda grad, a, b: grad * a * (1 - b * 2),
)  # fmt: skip
_RSQRT_GRAD: Elementwise = _polynomial(
    "rsqrt_grad", lambda a, b: a * -0.5 * (b * b * b), "a * (T)-0.5 * (b * b * b)",
    lambda grad, b: dispatch(_RSQRT_GRAD, grad, b), lambda grad, a, b: grad * a * (b * b * -1.5),
)  # fmt: skip


def _squared_radius(a: Any, b: Any) -> Tensor:
    total = a * a + b * b
    return total.where(total != 0, math.inf)  # so that the gradient at the origin is 0


@tensor_op(autocast=to_float32_on_gpu)
def exp(input: Tensor) -> Tensor:
    """e to the power of each element."""
    return dispatch(_EXP, input)


@tensor_op(autocast=to_float32_on_gpu)
def expm1(input: Tensor) -> Tensor:
    """`exp(input) - 1`, accurate near 0."""
    return dispatch(_EXPM1, input)


@tensor_op(autocast=to_float32_on_gpu)
def log(input: Tensor) -> Tensor:
    """The natural logarithm."""
    return dispatch(_LOG, input)


@tensor_op(autocast=to_float32_on_gpu)
def log1p(input: Tensor) -> Tensor:
    """`log(1 + input)`, accurate near 0."""
    return dispatch(_COMPLEX_LOG1P if input._array.dtype.kind == "c" else _LOG1P, input)


@tensor_op(autocast=to_float32_on_gpu)
def log2(input: Tensor) -> Tensor:
    """The logarithm to base 2."""
    return dispatch(_LOG2, input)


@tensor_op(autocast=to_float32_on_gpu)
def log10(input: Tensor) -> Tensor:
    """The logarithm to base 10."""
    return dispatch(_LOG10, input)


def sqrt(input: Tensor) -> Tensor:
    """The square root."""
    return dispatch(_SQRT, input)


@tensor_op(autocast=to_float32_on_gpu)
def rsqrt(input: Tensor) -> Tensor:
    """One over the square root."""
    return dispatch(_RSQRT, input)


def sin(input: Tensor) -> Tensor:
    """The sine."""
    return dispatch(_SIN, input)


def cos(input: Tensor) -> Tensor:
    """The cosine."""
    return dispatch(_COS, input)


@tensor_op(autocast=to_float32_on_gpu)
def tan(input: Tensor) -> Tensor:
    """The tangent."""
    return dispatch(_TAN, input)


@tensor_op(autocast=to_float32_on_gpu)
def asin(input: Tensor) -> Tensor:
    """The inverse sine."""
    return dispatch(_ASIN, input)


@tensor_op(autocast=to_float32_on_gpu)
def acos(input: Tensor) -> Tensor:
    """The inverse cosine."""
    return dispatch(_ACOS, input)


def atan(input: Tensor) -> Tensor:
    """The inverse tangent."""
    return dispatch(_ATAN, input)


@tensor_op(autocast=to_float32_on_gpu)
def sinh(input: Tensor) -> Tensor:
    """The hyperbolic sine."""
    return dispatch(_SINH, input)


@tensor_op(autocast=to_float32_on_gpu)
def cosh(input: Tensor) -> Tensor:
    """The hyperbolic cosine."""
    return dispatch(_COSH, input)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return dispatch(_TANH, input)


def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`."""
    return dispatch(_SIGMOID, input)


def erf(input: Tensor) -> Tensor:
    """The error function."""
    return dispatch(_ERF, input)


def atan2(input: Operand, other: Operand) -> Tensor:
    """The angle of the point (other, input)."""
    return dispatch(_ATAN2, input, other)


@tensor_op()
def exp2(input: Tensor) -> Tensor:
    """2 to the power of each element."""
    return 2.0**input


@tensor_op(planned=True)
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`, after clamping to [eps, 1 - eps] if `eps` is given."""
    check_real("logit", input.dtype)
    p = widened(input if eps is None else clamp(input, eps, 1 - eps)) * 1.0
    return cast((p / (1 - p)).log(), common_dtype(input, 1.0))


@tensor_op(planned=True)
def atanh(input: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
    x = widened(input) * 1.0
    return cast((x.log1p() - (-x).log1p()) / 2, common_dtype(input, 1.0))


@tensor_op(planned=True)
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """`log(exp(input) + exp(other))`, without overflow."""
    check_real("logaddexp", common_dtype(input, other))
    a, b = widened(input), widened(other)
    top = maximum(a.detach(), b.detach())
    # Of two equal infinities the difference would be NaN.
    gap = where(top.isinf(), -math.inf, where(a > b, b - a, a - b))
    return cast(where((a > b) | a.isnan(), a, b) + gap.exp().log1p(), common_dtype(input, other, 1.0))

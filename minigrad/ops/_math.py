"""Exponentials, logarithms, roots, angles and rounding. Integers give the default float, except in rounding."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import DTypeError
from .._graph import apply
from ..backends import _special
from ._arithmetic import flat
from ._autocast import for_range
from ._elementwise import Elementwise, Operand

if TYPE_CHECKING:
    from .._tensor import Tensor

real_function = functools.partial(Elementwise, domain="float")

_EXP = real_function("exp", np.exp, "exp(a)", lambda grad, out: grad * out)
_EXPM1 = real_function("expm1", np.expm1, "expm1(a)", lambda grad, a: grad * exp(a))
_LOG = real_function("log", np.log, "log(a)", lambda grad, a: grad / a)
_LOG1P = real_function("log1p", np.log1p, "log1p(a)", lambda grad, a: grad / (a + 1))
_LOG2 = real_function("log2", np.log2, "log2(a)", lambda grad, a: grad / (a * math.log(2)))
_LOG10 = real_function("log10", np.log10, "log10(a)", lambda grad, a: grad / (a * math.log(10)))
_SQRT = real_function("sqrt", np.sqrt, "sqrt(a)", lambda grad, out: grad / (out * 2))
_RSQRT = real_function(
    "rsqrt", lambda a: 1 / np.sqrt(a), "1 / sqrt(a)", lambda grad, out: apply(_RSQRT_GRAD, grad, out)
)
_SIN = real_function("sin", np.sin, "sin(a)", lambda grad, a: grad * cos(a))
_COS = real_function("cos", np.cos, "cos(a)", lambda grad, a: -grad * sin(a))
_TAN = real_function("tan", np.tan, "tan(a)", lambda grad, out: grad * (1 + out * out))
_ASIN = real_function("asin", np.arcsin, "asin(a)", lambda grad, a: grad * rsqrt(1 - a * a))
_ACOS = real_function("acos", np.arccos, "acos(a)", lambda grad, a: -grad * rsqrt(1 - a * a))
_ATAN = real_function("atan", np.arctan, "atan(a)", lambda grad, a: grad / (1 + a * a))
_SINH = real_function("sinh", np.sinh, "sinh(a)", lambda grad, a: grad * cosh(a))
_COSH = real_function("cosh", np.cosh, "cosh(a)", lambda grad, a: grad * sinh(a))
_TANH = real_function("tanh", np.tanh, "tanh(a)", lambda grad, out: apply(_TANH_GRAD, grad, out))
_SIGMOID = real_function(
    "sigmoid", lambda a: 1 / (1 + np.exp(-a)), "1 / (1 + exp(-a))", lambda grad, out: apply(_SIGMOID_GRAD, grad, out)
)
_ERF = real_function("erf", _special.erf, "erf(a)", lambda grad, a: grad * (2 / math.sqrt(math.pi)) * exp(-a * a))
_ATAN2 = real_function(
    "atan2", np.arctan2, "atan2(a, b)",
    lambda grad, a, b: grad * b / _squared_radius(a, b), lambda grad, a, b: -grad * a / _squared_radius(a, b),
)  # fmt: skip

# These derivatives are on the path of most small networks, so each is one op: (grad, out) to the input's grad.
_TANH_GRAD: Elementwise = Elementwise(
    "tanh_grad", lambda a, b: a * (1 - b * b), "a * (1 - b * b)",
    lambda grad, b: apply(_TANH_GRAD, grad, b), lambda grad, a, b: apply(_TANH_BEND, grad, a, b),
)  # fmt: skip
_TANH_BEND: Elementwise = Elementwise(  # the next derivative, where physics-informed networks spend their time
    "tanh_bend", lambda a, b, c: a * b * (c * -2), "a * b * (c * -2)",
    lambda grad, b, c: apply(_TANH_BEND, grad, b, c), lambda grad, a, c: apply(_TANH_BEND, grad, a, c),
    lambda grad, a, b: apply(_TANH_BEND, grad, a, b),
)  # fmt: skip
_SIGMOID_GRAD: Elementwise = Elementwise(
    "sigmoid_grad", lambda a, b: a * (b * (1 - b)), "a * (b * (1 - b))",
    lambda grad, b: apply(_SIGMOID_GRAD, grad, b), lambda grad, a, b: grad * a * (1 - b * 2),
)  # fmt: skip
_RSQRT_GRAD: Elementwise = Elementwise(
    "rsqrt_grad", lambda a, b: a * -0.5 * (b * b * b), "a * (T)-0.5 * (b * b * b)",
    lambda grad, b: apply(_RSQRT_GRAD, grad, b), lambda grad, a, b: grad * a * (b * b * -1.5),
)  # fmt: skip

_FLOOR = Elementwise("floor", np.floor, "floor(a)", flat)
_CEIL = Elementwise("ceil", np.ceil, "ceil(a)", flat)
_TRUNC = Elementwise("trunc", np.trunc, "trunc(a)", flat)
_ROUND = Elementwise("round", np.rint, "rint(a)", flat)


def _squared_radius(a: Any, b: Any) -> Tensor:
    total = a * a + b * b
    return total.where(total != 0, math.inf)  # so that the gradient at the origin is 0


def exp(input: Tensor) -> Tensor:
    """e to the power of each element."""
    return apply(_EXP, *for_range(input))


def expm1(input: Tensor) -> Tensor:
    """`exp(input) - 1`, accurate near 0."""
    return apply(_EXPM1, input)


def log(input: Tensor) -> Tensor:
    """The natural logarithm."""
    return apply(_LOG, input)


def log1p(input: Tensor) -> Tensor:
    """`log(1 + input)`, accurate near 0."""
    return apply(_LOG1P, input)


def log2(input: Tensor) -> Tensor:
    """The logarithm to base 2."""
    return apply(_LOG2, input)


def log10(input: Tensor) -> Tensor:
    """The logarithm to base 10."""
    return apply(_LOG10, input)


def sqrt(input: Tensor) -> Tensor:
    """The square root."""
    return apply(_SQRT, input)


def rsqrt(input: Tensor) -> Tensor:
    """One over the square root."""
    return apply(_RSQRT, input)


def sin(input: Tensor) -> Tensor:
    """The sine."""
    return apply(_SIN, input)


def cos(input: Tensor) -> Tensor:
    """The cosine."""
    return apply(_COS, input)


def tan(input: Tensor) -> Tensor:
    """The tangent."""
    return apply(_TAN, input)


def asin(input: Tensor) -> Tensor:
    """The inverse sine."""
    return apply(_ASIN, input)


def acos(input: Tensor) -> Tensor:
    """The inverse cosine."""
    return apply(_ACOS, input)


def atan(input: Tensor) -> Tensor:
    """The inverse tangent."""
    return apply(_ATAN, input)


def sinh(input: Tensor) -> Tensor:
    """The hyperbolic sine."""
    return apply(_SINH, input)


def cosh(input: Tensor) -> Tensor:
    """The hyperbolic cosine."""
    return apply(_COSH, input)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return apply(_TANH, input)


def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`."""
    return apply(_SIGMOID, input)


def erf(input: Tensor) -> Tensor:
    """The error function."""
    return apply(_ERF, input)


def atan2(input: Operand, other: Operand) -> Tensor:
    """The angle of the point (other, input)."""
    return apply(_ATAN2, input, other)


def reciprocal(input: Tensor) -> Tensor:
    """`1 / input`."""
    return 1 / input


def _rounded(op: Elementwise, x: Tensor) -> Tensor:
    return apply(op, x) if x.dtype.is_floating_point else x.clone()


def floor(input: Tensor) -> Tensor:
    """Each element, rounded down."""
    return _rounded(_FLOOR, input)


def ceil(input: Tensor) -> Tensor:
    """Each element, rounded up."""
    return _rounded(_CEIL, input)


def trunc(input: Tensor) -> Tensor:
    """Each element, rounded toward zero."""
    return _rounded(_TRUNC, input)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Each element, rounded to `decimals` places. A half goes to the even neighbour."""
    if decimals == 0:
        return _rounded(_ROUND, input)
    if not input.dtype.is_floating_point:
        raise DTypeError(f"round: decimals need a floating-point tensor, got {input.dtype}; convert it with .double()")
    wide, scale = input.float() if input.dtype.itemsize < 4 else input, 10.0 ** abs(decimals)
    out = apply(_ROUND, wide * scale) / scale if decimals > 0 else apply(_ROUND, wide / scale) * scale
    return out.to(input.dtype)

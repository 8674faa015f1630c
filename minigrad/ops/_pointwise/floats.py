"""The rest of <math.h>: signs, exponents and neighbours of floats, and other small elementwise ops."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..._base import dtypes
from ..._base.errors import DTypeError
from ..._core import dispatch, is_tensor
from .._conversion import cast, check_floating, check_real, widened
from .._declare import tensor_op
from .arithmetic import flat, pow, sub
from .comparison import LEFT_SHIFT, RIGHT_SHIFT, where
from .elementwise import Elementwise, Operand, common_dtype
from .transcendental import analytic

if TYPE_CHECKING:
    from ..._tensor import Tensor

_ASINH = analytic(
    "asinh", np.arcsinh, "asinh(a)", lambda grad, a: grad / ((a * a + 1).sqrt() if a.is_complex() else hypot(a, 1))
)
_ACOSH = analytic("acosh", np.arccosh, "acosh(a)", lambda grad, a: grad * (a - 1).rsqrt() * (a + 1).rsqrt())
_HYPOT = Elementwise(
    "hypot", np.hypot, "hypot(a, b)",
    lambda grad, a, out: grad * (a / out), lambda grad, b, out: grad * (b / out), domain="float",
)  # fmt: skip
_COPYSIGN = Elementwise(
    "copysign", np.copysign, "copysign(a, b)", lambda grad, a, out: grad * (a.sign() * out.sign()), flat, domain="float"
)
_STAND_IN = Elementwise("stand_in", lambda a, b: np.where(True, b, a), "b", lambda grad: grad, None)


def with_gradient_of(value: Tensor, model: Tensor) -> Tensor:
    """`value`, with the derivatives of another tensor of its shape."""
    return dispatch(_STAND_IN, model, value.detach())


def asinh(input: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
    return dispatch(_ASINH, input)


def acosh(input: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
    return dispatch(_ACOSH, input)


def hypot(input: Tensor, other: Operand) -> Tensor:
    """The length of each vector (input, other), without overflow."""
    return dispatch(_HYPOT, input, other)


def copysign(input: Tensor, other: Operand) -> Tensor:
    """The size of `input` with the sign of `other`."""
    return dispatch(_COPYSIGN, input, other)


@tensor_op()
def signbit(input: Tensor) -> Tensor:
    """Whether the sign of each element is minus, as that of -0.0 is."""
    return (copysign(input.new_ones(()), input.detach()) if input.dtype.is_floating_point else input) < 0


@tensor_op()
def isposinf(input: Tensor) -> Tensor:
    """Whether each element is inf."""
    return input.detach() + 0.0 >= math.inf


@tensor_op()
def isneginf(input: Tensor) -> Tensor:
    """Whether each element is -inf."""
    return input.detach() + 0.0 <= -math.inf


@tensor_op()
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The larger of each pair, in which a number wins over NaN."""
    return where(other.isnan() | (input >= other), input, other)


@tensor_op()
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The smaller of each pair, in which a number wins over NaN."""
    return where(other.isnan() | (input <= other), input, other)


@tensor_op()
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 where `input` is negative, 1 where it is positive, and `values` where it is zero."""
    if input.dtype is not values.dtype:
        raise DTypeError(f"heaviside: expected one dtype, got {input.dtype} and {values.dtype}; convert with .to()")
    return where(input == 0, values, (input > 0).to(input.dtype))


def _times_power_of_two(x: Tensor, exponent: Tensor) -> Tensor:
    """In three steps, since the power alone may be out of range where the product is not."""
    exponent = exponent.clamp(-2200, 2200)
    third = (exponent.detach() / 3).trunc()
    factor = 2.0**third
    return x * factor * factor * 2.0 ** (exponent - third * 2)


@tensor_op()
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2 ** other`."""
    wide = cast(input, dtypes.promote_types(input.dtype, dtypes.float64))
    check_real("ldexp", other.dtype)
    return cast(_times_power_of_two(wide, other.double()), common_dtype(input, other, 1.0))


class MantissaAndExponent(NamedTuple):
    """A float as `mantissa * 2 ** exponent`."""

    mantissa: Tensor
    exponent: Tensor


def _exponent(x: Tensor) -> Tensor:
    """The `e` for which a double's size is from 2 ** (e - 1) up to 2 ** e. It is 0 for zero, inf and NaN."""
    size = x.detach().abs()
    size = size.where((size > 0) & (size < math.inf), 0.5)
    nearest = size.log2().round()
    return nearest + (size >= 2.0**nearest)


@tensor_op()
def frexp(input: Tensor) -> MantissaAndExponent:
    """A mantissa whose size is from 0.5 up to 1, and the int32 power of two that restores each element."""
    check_floating("frexp", input)
    exponent = _exponent(x := input.double())
    return MantissaAndExponent(cast(_times_power_of_two(x, -exponent), input.dtype), exponent.int())


@tensor_op()
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The float next to each element, in the direction of `other`."""
    a = cast(input, dtype := common_dtype(input, other))
    check_floating("nextafter", a)
    b = cast(other.detach(), dtype)
    # Floats of one sign are in the order of their bits.
    bits = a.detach().abs().view({2: dtypes.int16, 4: dtypes.int32, 8: dtypes.int64}[dtype.itemsize])
    outward = (a == 0) | ((b > a) == (a > 0))
    moved = copysign(where(outward, bits + 1, bits - 1).view(dtype), where(a == 0, b, a.detach()))
    return with_gradient_of(where(a.isnan(), a, where((a < b) | (a > b), moved, b)), a.expand(moved.shape))


@tensor_op()
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`, in double precision."""
    dtype = dtypes.promote_types(common_dtype(input, exponent), dtypes.float64)
    return pow(*[cast(x, dtype) if is_tensor(x) else x for x in (input, exponent)])


@tensor_op()
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """`log2(2 ** input + 2 ** other)`, without overflow."""
    a, b = widened(input), widened(other)
    first = (a > b) | a.isnan()
    high, low = where(first, a, b), where(first, b, a)
    gap = where(high.isinf(), -math.inf, low - high)
    return cast(high + gap.exp2().log1p() / math.log(2), common_dtype(input, other, 1.0))


@tensor_op()
def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians."""
    check_real("deg2rad", input.dtype)
    return input * (math.pi / 180)


@tensor_op()
def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees."""
    check_real("rad2deg", input.dtype)
    return input * (180 / math.pi)


@tensor_op()
def positive(input: Tensor) -> Tensor:
    """`+input`: the tensor itself."""
    if input.dtype is dtypes.bool:
        raise DTypeError("positive: not defined for bool tensors; convert with .long() or .float()")
    return input


def rsub(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    """`other - alpha * input`."""
    return sub(other, input, alpha=alpha)


def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    """`input << other`."""
    return dispatch(LEFT_SHIFT, input, other)


def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    """`input >> other`."""
    return dispatch(RIGHT_SHIFT, input, other)

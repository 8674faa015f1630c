"""Arithmetic, rounding and clamping."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._base.errors import DTypeError
from ..._core import Grads, Inputs, Needs, dispatch, is_tensor, modes
from ...backends import _kernels as kernels
from .._conversion import cast, check_differentiable, check_real, widened
from .._creation import as_number
from .._declare import tensor_op, to_float32_on_gpu
from .._fused import Fused
from .comparison import where
from .elementwise import Elementwise, Operand, common_dtype

if TYPE_CHECKING:
    from ..._tensor import Tensor


def flat(grad: Tensor) -> Tensor:
    """The partial derivative of a step function."""
    return grad.new_zeros(grad.shape)


class ProductSum(Fused):
    """(x, y): the sum of their product."""

    axes: tuple[int, ...]
    kernel = kernels.product_sum
    differentiable = 0

    def decompose(self, x: Tensor, y: Tensor) -> Tensor:
        return (x * y).sum(self.axes)


class _Mul(Elementwise):
    """Where a backend can, the gradient of a factor that was broadcast is summed as it is multiplied."""

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        a, b = inputs
        if grad._array.dtype.kind == "c":
            return grad * _conjugate(b) if needs[0] else None, grad * _conjugate(a) if needs[1] else None
        return _by_factor(grad, b, a) if needs[0] else None, _by_factor(grad, a, b) if needs[1] else None


class _Abs(Elementwise):
    """It has no complex derivative: only the part of a change that points away from zero counts."""

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        (tangent,), (a,) = tangents, inputs
        return (tangent * a.sgn().conj()).real if a._array.dtype.kind == "c" else tangent * dispatch(_SIGN, a)


def _conjugate(x: Any) -> Any:
    return x.conj() if is_tensor(x) else x.conjugate()


def _by_factor(grad: Tensor, other: Any, own: Any) -> Tensor:
    whole, dtype = grad._array.shape, grad._array.dtype
    shape = own._array.shape if is_tensor(own) else own.shape
    if shape == whole or modes.grad_enabled or not is_tensor(other) or other._array.dtype != dtype:
        return grad * other
    if not grad._backend.kernel(ProductSum.kernel, dtype):  # the engine's own sum is quicker than a decomposition
        return grad * other
    padded = (1,) * (len(whole) - len(shape)) + shape
    axes = tuple([axis for axis, n in enumerate(padded) if n != whole[axis]])
    return (dispatch(ProductSum(axes), grad, other) if axes else grad * other).reshape(shape)


_complex_too = functools.partial(Elementwise, takes_complex=True)

ADD = _complex_too("add", np.add, "a + b", lambda grad: grad, lambda grad: grad)
SUB = _complex_too("sub", np.subtract, "a - b", lambda grad: grad, lambda grad: -grad, domain="number")
MUL = _Mul(
    "mul", np.multiply, "a * b", lambda grad, b: grad * b, lambda grad, a: grad * a, scales=True, takes_complex=True
)
DIV = _complex_too(
    "div", np.divide, "a / b", lambda grad, b: grad / b, lambda grad, a, b: -grad * (a / b / b), domain="float",
    scales=True,
)  # fmt: skip
MUL.runtime_scalar = DIV.runtime_scalar = float
_NEG = _complex_too("neg", np.negative, "-a", lambda grad: -grad, domain="number")
_SQUARE = _complex_too("square", np.square, "a * a", lambda grad, a: dispatch(_SQUARE_GRAD, grad, a), domain="number")
_SQUARE_GRAD: Elementwise = _complex_too(
    "square_grad", lambda a, b: a * (b * 2), "a * (b * 2)",
    lambda grad, b: dispatch(_SQUARE_GRAD, grad, b), lambda grad, a: dispatch(_SQUARE_GRAD, grad, a),
)  # fmt: skip
_ABS = _Abs(
    "abs", np.abs, "fabs(a)", lambda grad, a: grad * (a.sgn() if a._array.dtype.kind == "c" else dispatch(_SIGN, a)),
    c_integer="a < 0 ? -a : a", takes_complex=True,
)  # fmt: skip
CONJ = _complex_too("conj", np.conjugate, "a", lambda grad: grad.conj())
_SIGN: Elementwise = Elementwise(
    "sign", lambda a: np.subtract(a > 0, a < 0, dtype=a.dtype), "(T)((a > 0) - (a < 0))", flat
)


def _scaled(name: str, input: Operand, other: Operand, alpha: Any) -> Operand:
    """`alpha * other` in the dtype of the sum, since a narrower one would round or wrap round."""
    alpha = alpha if is_tensor(alpha) else as_number(name, alpha)
    if is_tensor(other) and is_tensor(input) and other._array.dtype != input._array.dtype:
        other = cast(other, common_dtype(input, other))
    return other * alpha


def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """`input + alpha * other`."""
    return dispatch(ADD, input, other if not is_tensor(alpha) and alpha == 1 else _scaled("add", input, other, alpha))


def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """`input - alpha * other`."""
    return dispatch(SUB, input, other if not is_tensor(alpha) and alpha == 1 else _scaled("sub", input, other, alpha))


def mul(input: Operand, other: Operand) -> Tensor:
    """`input * other`."""
    return dispatch(MUL, input, other)


def neg(input: Tensor) -> Tensor:
    """`-input`."""
    return dispatch(_NEG, input)


@tensor_op(autocast=to_float32_on_gpu)
def square(input: Tensor) -> Tensor:
    """`input * input`."""
    return dispatch(_SQUARE, input.long() if input._array.dtype == bool else input)


def abs(input: Tensor) -> Tensor:
    """The absolute value. Its gradient at 0 is 0."""
    return dispatch(_ABS, input)


@tensor_op()
def sign(input: Tensor) -> Tensor:
    """-1, 0 or 1. NaN gives 0."""
    return input.clone() if input._array.dtype == bool else dispatch(_SIGN, input)


def _dividing(divide: np.ufunc) -> Any:
    def checked(a: Any, b: Any) -> Any:
        if np.result_type(a, b).kind != "f" and not np.all(b):
            raise ZeroDivisionError(f"{divide.__name__}: integer division by zero; convert with .float() to get inf")
        return divide(a, b)

    return checked


# C rounds quotients toward zero, and Python downward: they differ where the remainder's sign is not the divisor's.
FLOOR_DIVIDE = Elementwise(
    "floor_divide", _dividing(np.floor_divide),
    "b == 0 ? a / b : copysign(rint((a - fmod(a, b)) / b) - (fmod(a, b) != 0 && (fmod(a, b) < 0) != (b < 0)), a / b)",
    flat, flat, domain="number", c_integer="a / b - (a % b != 0 && (a % b < 0) != (b < 0))",
)  # fmt: skip
REMAINDER = Elementwise(
    "remainder", _dividing(np.remainder),
    "copysign(fmod(a, b) + (fmod(a, b) != 0 && (fmod(a, b) < 0) != (b < 0) ? b : 0), b)",
    lambda grad: grad, lambda grad, a, b: -grad * (a // b),
    domain="number", c_integer="a % b + (a % b != 0 && (a % b < 0) != (b < 0) ? b : 0)",
)  # fmt: skip
_FMOD = Elementwise(
    "fmod", _dividing(np.fmod), "fmod(a, b)", lambda grad: grad, lambda grad, a, b: -grad * (a / b).trunc(),
    domain="number", c_integer="a % b",
)  # fmt: skip


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`: true division, unless `rounding_mode` is "floor" or "trunc"."""
    if rounding_mode is None:
        return dispatch(DIV, input, other)
    if rounding_mode == "floor":
        return floor_divide(input, other)
    if rounding_mode != "trunc":
        raise ValueError(f"div: rounding_mode must be None, 'floor' or 'trunc', got {rounding_mode!r}")
    if common_dtype(input, other)._differentiable:
        return dispatch(DIV, input, other).trunc()
    return floor_divide(input - fmod(input, other), other)


def floor_divide(input: Operand, other: Operand) -> Tensor:
    """`input // other`: the quotient, rounded down."""
    return dispatch(FLOOR_DIVIDE, input, other)


def remainder(input: Operand, other: Operand) -> Tensor:
    """`input % other`, with the sign of `other`."""
    return dispatch(REMAINDER, input, other)


def fmod(input: Operand, other: Operand) -> Tensor:
    """The remainder with the sign of `input`."""
    return dispatch(_FMOD, input, other)


def _power(a: Any, b: Any) -> Any:
    if np.result_type(a, b).kind in "fc":
        return np.power(a, b)
    # A negative power of an integer is truncated: 0, unless the base is 1 or -1.
    return np.where(b < 0, np.power(a, b & 1) * ((a == 1) | (a == -1)), np.power(a, b * (b > 0)))


def _pow_by_base(grad: Tensor, a: Tensor, b: Any) -> Tensor:
    if is_tensor(b):  # x ** 0 is constant, even at x = 0
        return grad * b * where((b == 0) & (a == 0), 1, a) ** (b - 1)
    return flat(grad) if b == 0 else grad * (b * a ** (b - 1))


def _pow_by_exponent(grad: Tensor, a: Any, b: Tensor, out: Tensor) -> Tensor:
    if type(a) is float and a > 0:
        return grad * out * math.log(a)
    base = a if is_tensor(a) else b.new_full((), a)
    return grad * out * where((base == 0) & (b.real >= 0), 1, base).log()  # 0 ** y is flat in y


_POW = _complex_too(
    "pow", _power, "pow(a, b)", _pow_by_base, _pow_by_exponent, domain="number", c_integer="integer_pow(a, b)"
)


@tensor_op(autocast=to_float32_on_gpu)
def pow(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`."""
    if is_tensor(input) and isinstance(exponent, (int, float, np.integer, np.floating)):
        exponent = as_number("pow", exponent)
        if input.dtype._differentiable:
            if exponent == 2:
                return dispatch(_SQUARE, input)
            if exponent == 3:  # the general power is ten times slower
                return dispatch(_SQUARE, input) * input
            if exponent == 0.5:  # as in NumPy and PyTorch. C's pow differs at -inf and -0.0.
                return input.sqrt()
        elif isinstance(exponent, int) and exponent < 0:
            raise DTypeError(f"pow: {input.dtype} cannot hold a negative power; convert with .float() first")
    return dispatch(_POW, input, exponent)


def _share(grad: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return where(loses, 0, where(ties, grad / 2, grad))


_MAXIMUM = Elementwise(
    "maximum", np.maximum, "a > b || a != a ? a : b",
    lambda grad, a, b: _share(grad, a < b, a == b), lambda grad, a, b: _share(grad, a > b, a == b),
)  # fmt: skip
_MINIMUM = Elementwise(
    "minimum", np.minimum, "a < b || a != a ? a : b",
    lambda grad, a, b: _share(grad, a > b, a == b), lambda grad, a, b: _share(grad, a < b, a == b),
)  # fmt: skip
# As those two, but a tie gives `a` the whole gradient.
_AT_LEAST = Elementwise(
    "clamp", np.maximum, _MAXIMUM.formula.c,
    lambda grad, a, b: where(a >= b, grad, 0), lambda grad, a, b: where(a < b, grad, 0),
)  # fmt: skip
_AT_MOST = Elementwise(
    "clamp", np.minimum, _MINIMUM.formula.c,
    lambda grad, a, b: where(a <= b, grad, 0), lambda grad, a, b: where(a > b, grad, 0),
)  # fmt: skip


def maximum(input: Operand, other: Operand) -> Tensor:
    """The larger of each pair. NaN wins, and a tie shares the gradient."""
    return dispatch(_MAXIMUM, input, other)


def minimum(input: Operand, other: Operand) -> Tensor:
    """The smaller of each pair. NaN wins, and a tie shares the gradient."""
    return dispatch(_MINIMUM, input, other)


@tensor_op()
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Each element, brought within the bounds. Where they cross, `max` wins."""
    if min is None and max is None:
        raise ValueError("clamp: give min, max or both")
    out = input if min is None else dispatch(_AT_LEAST, input, min)
    return out if max is None else dispatch(_AT_MOST, out, max)


@tensor_op()
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """`clamp` from below."""
    return clamp(input, min=min)


@tensor_op()
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """`clamp` from above."""
    return clamp(input, max=max)


def _lerp(a: Any, b: Any, c: Any) -> Any:
    half = b * 0.5 - a * 0.5  # the whole difference may overflow
    return np.where(np.abs(c) < 0.5, a + 2 * c * half, b + 2 * (c - 1) * half)


_LERP = _complex_too(
    "lerp", _lerp, "fabs(c) < (T)0.5 ? a + 2 * c * (b / 2 - a / 2) : b + 2 * (c - 1) * (b / 2 - a / 2)",
    lambda grad, c: grad * (1 - c), lambda grad, c: grad * c, lambda grad, a, b: grad * (b - a), domain="float",
)  # fmt: skip


@tensor_op()
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`, exact at both ends."""
    check_differentiable("lerp", input)
    return dispatch(_LERP, input, end, weight)


@tensor_op(planned="linear")  # in `input`, which may be all that needs a gradient
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    return cast(input + widened(tensor1) * value * tensor2, common_dtype(input, tensor1, tensor2))


@tensor_op(planned="linear")  # in `input`, which may be all that needs a gradient
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    check_differentiable("addcdiv", tensor1 if tensor1.dtype._differentiable else tensor2)
    return cast(input + widened(tensor1) * value / tensor2, common_dtype(input, tensor1, tensor2))


@tensor_op()
def frac(input: Tensor) -> Tensor:
    """What is left of each element without its whole part."""
    return input - input.trunc()


_FLOOR = Elementwise("floor", np.floor, "floor(a)", flat)
_CEIL = Elementwise("ceil", np.ceil, "ceil(a)", flat)
_TRUNC = Elementwise("trunc", np.trunc, "trunc(a)", flat)
_ROUND = Elementwise("round", np.rint, "rint(a)", flat)


@tensor_op(autocast=to_float32_on_gpu)
def reciprocal(input: Tensor) -> Tensor:
    """`1 / input`."""
    return 1 / input


def _rounded(op: Elementwise, x: Tensor) -> Tensor:
    return dispatch(op, x) if x.dtype._differentiable else x.clone()


@tensor_op()
def floor(input: Tensor) -> Tensor:
    """Each element, rounded down."""
    return _rounded(_FLOOR, input)


@tensor_op()
def ceil(input: Tensor) -> Tensor:
    """Each element, rounded up."""
    return _rounded(_CEIL, input)


@tensor_op()
def trunc(input: Tensor) -> Tensor:
    """Each element, rounded toward zero."""
    return _rounded(_TRUNC, input)


@tensor_op()
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Each element, rounded to `decimals` places. A half goes to the even neighbour."""
    if decimals == 0:
        return _rounded(_ROUND, input)
    if not input.dtype.is_floating_point:
        check_real("round", input.dtype)
        raise DTypeError(f"round: decimals need a floating-point tensor, got {input.dtype}; convert it with .double()")
    wide, scale = input.float() if input.dtype.itemsize < 4 else input, 10.0 ** math.fabs(decimals)
    out = dispatch(_ROUND, wide * scale) / scale if decimals > 0 else dispatch(_ROUND, wide / scale) * scale
    return out.to(input.dtype)

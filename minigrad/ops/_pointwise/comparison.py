"""Comparisons, logic, bits and selection."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from ..._base import dtypes
from ..._base.dtypes import NUMPY_HALVES
from ..._base.errors import DTypeError, ShapeError, type_name
from ..._core import dispatch, is_tensor
from ...backends._interface import Array, Backend
from .._arguments import broadcast
from .._conversion import widened
from .._creation import as_number
from .._declare import tensor_op
from .._pairs import view_as_complex, view_as_real
from .elementwise import Elementwise, Operand

if TYPE_CHECKING:
    from ..._tensor import Tensor


class Comparison(Elementwise):
    """A predicate of two operands."""

    def __init__(self, name: str, numpy: np.ufunc, c: str) -> None:
        super().__init__(name, numpy, c, predicate=True, takes_complex=name in ("eq", "ne"))

    def forward(self, backend: Backend, *operands: Any) -> Array:
        a, b = operands
        if type(b) in (int, float) and a.dtype in NUMPY_HALVES:  # compared in float32, a half's 0.1 would not be 0.1
            b = float(a.dtype.type(float(b)))
        return super().forward(backend, a, b)


EQ = Comparison("eq", np.equal, "a == b")
NE = Comparison("ne", np.not_equal, "a != b")
LT = Comparison("lt", np.less, "a < b")
LE = Comparison("le", np.less_equal, "a <= b")
GT = Comparison("gt", np.greater, "a > b")
GE = Comparison("ge", np.greater_equal, "a >= b")
AND = Elementwise("bitwise_and", np.bitwise_and, "a & b", domain="bits")
OR = Elementwise("bitwise_or", np.bitwise_or, "a | b", domain="bits")
XOR = Elementwise("bitwise_xor", np.bitwise_xor, "a ^ b", domain="bits")
LEFT_SHIFT = Elementwise(
    "bitwise_left_shift", np.left_shift, "b < 0 || b > 63 ? 0 : (long long)a << b", domain="integer"
)
RIGHT_SHIFT = Elementwise(
    "bitwise_right_shift", np.right_shift, "(long long)a >> (b < 0 || b > 63 ? 63 : b)", domain="integer"
)
_INVERT = Elementwise("bitwise_not", np.invert, "~a", domain="bits")
_WHERE = Elementwise(
    "where", np.where, "a != 0 ? b : c", None, lambda grad, a: where(a, grad, 0), lambda grad, a: where(a, 0, grad),
    masks=1, takes_complex=True,
)  # fmt: skip


def eq(input: Tensor, other: Operand) -> Tensor:
    """`input == other`."""
    return dispatch(EQ, input, other)


def ne(input: Tensor, other: Operand) -> Tensor:
    """`input != other`."""
    return dispatch(NE, input, other)


def lt(input: Tensor, other: Operand) -> Tensor:
    """`input < other`."""
    return dispatch(LT, input, other)


def le(input: Tensor, other: Operand) -> Tensor:
    """`input <= other`."""
    return dispatch(LE, input, other)


def gt(input: Tensor, other: Operand) -> Tensor:
    """`input > other`."""
    return dispatch(GT, input, other)


def ge(input: Tensor, other: Operand) -> Tensor:
    """`input >= other`."""
    return dispatch(GE, input, other)


def bitwise_and(input: Operand, other: Operand) -> Tensor:
    """`input & other`."""
    return dispatch(AND, input, other)


def bitwise_or(input: Operand, other: Operand) -> Tensor:
    """`input | other`."""
    return dispatch(OR, input, other)


def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    """`input ^ other`."""
    return dispatch(XOR, input, other)


@tensor_op()
def bitwise_not(input: Tensor) -> Tensor:
    """`~input`."""
    return logical_not(input) if input._array.dtype == bool else dispatch(_INVERT, input)


def logical_not(input: Tensor) -> Tensor:
    """Whether each element is zero."""
    return dispatch(EQ, input, False)


@tensor_op()
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Whether both elements of each pair are not zero."""
    return input.bool() & other.bool()


@tensor_op()
def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """Whether either element of each pair is not zero."""
    return input.bool() | other.bool()


@tensor_op()
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """Whether just one element of each pair is not zero."""
    return input.bool() ^ other.bool()


@tensor_op()
def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN."""
    return input != input


@tensor_op()
def isinf(input: Tensor) -> Tensor:
    """Whether each element is infinite."""
    if input._array.dtype.kind == "c":  # whose absolute value can overflow
        return input.real.isinf() | input.imag.isinf()
    return input.detach().abs() == float("inf")


@tensor_op()
def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    if input._array.dtype.kind == "c":
        return input.real.isfinite() & input.imag.isfinite()
    return input.detach().abs() < float("inf")


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...


@overload
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor: ...


@tensor_op()
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    """`input` where the condition holds and `other` elsewhere. With neither, the indices where it holds."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    if is_tensor(condition) and condition._array.dtype.char == "B":  # uint8, as old scripts' masks are
        condition = condition.bool()
    return dispatch(_WHERE, _as_mask("where", condition), input, other)


@tensor_op()
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`input` with `value` where `mask` holds. The result keeps the dtype of `input`."""
    if is_tensor(value):
        if value.ndim:
            raise ShapeError(f"masked_fill: the value must be one number, not of shape {value.shape}; use where")
        value = value.to(input.dtype)
    else:
        value = as_number("masked_fill", value)
        value = value if input.dtype.is_floating_point and type(value) is not complex else input.new_full((), value)
    if _as_mask("masked_fill", mask)._array.shape != input._array.shape:
        broadcast("masked_fill", input._array.shape, mask._array.shape)
    return dispatch(_WHERE, mask, value, input)


def _as_mask(name: str, mask: Tensor) -> Tensor:
    if not is_tensor(mask) or mask._array.dtype.kind != "b":
        got = mask.dtype if is_tensor(mask) else type_name(mask)
        raise DTypeError(f"{name}: the condition must be a bool tensor, got {got}; compare it, or call .bool()")
    return mask


@tensor_op()
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """The tensor with NaN and the infinities replaced: by default with 0 and the dtype's limits."""
    if input.dtype.is_complex:
        return view_as_complex(nan_to_num(view_as_real(input).contiguous(), nan, posinf, neginf))
    if not input.dtype.is_floating_point:
        return input.clone()
    largest = dtypes.finfo(input.dtype).max
    out = input.masked_fill(input.isnan(), nan or 0.0)
    out = out.masked_fill(input == math.inf, largest if posinf is None else posinf)
    return out.masked_fill(input == -math.inf, -largest if neginf is None else neginf)


@tensor_op()
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether each `|input - other| <= atol + rtol * |other|`. An infinity is close only to itself."""
    if input.dtype is not other.dtype:
        raise DTypeError(f"isclose: expected one dtype, got {input.dtype} and {other.dtype}; convert with .to(dtype)")
    if rtol < 0 or atol < 0:
        raise ValueError(f"isclose: rtol and atol cannot be negative, got {rtol} and {atol}")
    a, b = (widened(x.detach()) if x.dtype._differentiable else x.double() for x in (input, other))
    differ = a != b  # no inf - inf or 0 * inf on the way, which `detect_anomaly` would stop at
    gap = (a.where(differ, 0) - b.where(differ, 0)).abs()
    close = ~differ | (gap.isfinite() & (gap <= atol + rtol * b.abs().where(b.isfinite(), 0)))
    return close | (a.isnan() & b.isnan()) if equal_nan else close


@tensor_op()
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@tensor_op()
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and the same elements."""
    return input.shape == other.shape and bool((input == other).all())

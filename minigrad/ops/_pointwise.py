"""Elementwise composites, and the comparison of whole tensors."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from .. import _dtypes
from .._errors import DTypeError
from .._graph import is_tensor
from ._arithmetic import clamp, maximum
from ._compare import where
from ._convert import cast
from ._elementwise import Operand, common_dtype
from ._reduce import check_floating, widened

if TYPE_CHECKING:
    from .._tensor import Tensor


def type_as(input: Tensor, other: Tensor) -> Tensor:
    """The tensor in the dtype and on the device of `other`."""
    return input.to(other)


def result_type(tensor1: Operand, tensor2: Operand) -> _dtypes.dtype:
    """The dtype of `tensor1 + tensor2`."""
    return common_dtype(tensor1, tensor2)


def numel(input: Tensor) -> int:
    """The number of elements."""
    return input._array.size


def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a floating-point one."""
    return input.dtype.is_floating_point


def is_complex(input: Tensor) -> bool:
    """False: minigrad has no complex dtype."""
    return input.dtype.is_complex


def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """`clamp` from below."""
    return clamp(input, min=min)


def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """`clamp` from above."""
    return clamp(input, max=max)


def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`, exact at both ends."""
    check_floating("lerp", input)
    start, stop = widened(input), widened(end)
    if is_tensor(weight):
        near = widened(weight).abs() < 0.5
        out = where(near, start, stop) + where(near, widened(weight), widened(weight) - 1) * (stop - start)
    else:
        out = start + weight * (stop - start) if -0.5 < weight < 0.5 else stop - (1 - weight) * (stop - start)
    return cast(out, common_dtype(input, end, weight))


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    return cast(input + widened(tensor1) * value * tensor2, common_dtype(input, tensor1, tensor2))


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    check_floating("addcdiv", tensor1 if tensor1.dtype.is_floating_point else tensor2)
    return cast(input + widened(tensor1) * value / tensor2, common_dtype(input, tensor1, tensor2))


def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """The tensor with NaN and the infinities replaced: by default with 0 and the dtype's limits."""
    if not input.dtype.is_floating_point:
        return input.clone()
    largest = _dtypes.finfo(input.dtype).max
    out = input.masked_fill(input.isnan(), nan or 0.0)
    out = out.masked_fill(input == math.inf, largest if posinf is None else posinf)
    return out.masked_fill(input == -math.inf, -largest if neginf is None else neginf)


def frac(input: Tensor) -> Tensor:
    """What is left of each element without its whole part."""
    return input - input.trunc()


def exp2(input: Tensor) -> Tensor:
    """2 to the power of each element."""
    return 2.0**input


def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`, after clamping to [eps, 1 - eps] if `eps` is given."""
    p = widened(input if eps is None else clamp(input, eps, 1 - eps)) * 1.0
    return cast((p / (1 - p)).log(), common_dtype(input, 1.0))


def atanh(input: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
    x = widened(input) * 1.0
    return cast((x.log1p() - (-x).log1p()) / 2, common_dtype(input, 1.0))


def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """`log(exp(input) + exp(other))`, without overflow."""
    a, b = widened(input), widened(other)
    top = maximum(a.detach(), b.detach())
    # Of two equal infinities the difference would be NaN.
    gap = where(top.isinf(), -math.inf, where(a > b, b - a, a - b))
    return cast(where((a > b) | a.isnan(), a, b) + gap.exp().log1p(), common_dtype(input, other, 1.0))


def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether each `|input - other| <= atol + rtol * |other|`. An infinity is close only to itself."""
    if input.dtype is not other.dtype:
        raise DTypeError(f"isclose: expected one dtype, got {input.dtype} and {other.dtype}; convert with .to(dtype)")
    if rtol < 0 or atol < 0:
        raise ValueError(f"isclose: rtol and atol cannot be negative, got {rtol} and {atol}")
    a, b = (widened(x.detach()) if x.dtype.is_floating_point else x.double() for x in (input, other))
    differ = a != b  # no inf - inf or 0 * inf on the way, which `detect_anomaly` would stop at
    gap = (a.where(differ, 0) - b.where(differ, 0)).abs()
    close = ~differ | (gap.isfinite() & (gap <= atol + rtol * b.abs().where(b.isfinite(), 0)))
    return close | (a.isnan() & b.isnan()) if equal_nan else close


def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and the same elements."""
    return input.shape == other.shape and bool((input == other).all())

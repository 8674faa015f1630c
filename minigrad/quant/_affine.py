"""Between real numbers and integers, and the integer matrix product.

A scale or zero point is one number, or with `axis` one for each channel.
"""

from __future__ import annotations

import numbers
from typing import Any

from .. import ops
from .._base import dtypes
from .._base.errors import DTypeError, ShapeError
from .._tensor import Tensor
from ..ops._arguments import axis_of
from ..ops._conversion import check_floating, widened
from ..ops._indexing.scatter import require

_QUANTIZED = dtypes.int8, dtypes.uint8, dtypes.int16, dtypes.int32
_FLOAT32 = dtypes.finfo(dtypes.float32)


def quantize(
    input: Tensor, scale: Tensor | float, zero_point: Tensor | int = 0, dtype: dtypes.dtype = dtypes.int8, *,
    axis: int | None = None,
) -> Tensor:  # fmt: skip
    """`round(input / scale) + zero_point`, clamped to `dtype`. Ties go to even, and NaN is an error."""
    limits = _limits("quantize", dtype)
    x = _working("quantize", input, dtype).detach()
    scale, zero = _parameters("quantize", x, scale, zero_point, limits, axis)
    require(~x.isnan(), ValueError("quantize: no integer stands for NaN; replace it first with nan_to_num()"))
    return ((x / scale).round() + zero).clamp(*limits).to(dtype)


def dequantize(
    input: Tensor, scale: Tensor | float, zero_point: Tensor | int = 0, dtype: dtypes.dtype = dtypes.float32, *,
    axis: int | None = None,
) -> Tensor:  # fmt: skip
    """`(input - zero_point) * scale`, in a floating-point `dtype`."""
    limits = _limits("dequantize", input.dtype)
    if not dtypes.as_dtype(dtype).is_floating_point:
        raise DTypeError(f"dequantize: dtype is that of the result, so it must be floating-point, not {dtype}")
    x = input.double() if dtypes.int32 is input.dtype or dtype is dtypes.float64 else input.float()
    scale, zero = _parameters("dequantize", x, scale, zero_point, limits, axis)
    return ((x - zero) * scale).to(dtype)


def fake_quantize(
    input: Tensor, scale: Tensor | float, zero_point: Tensor | int = 0, dtype: dtypes.dtype = dtypes.int8, *,
    axis: int | None = None, quant_min: int | None = None, quant_max: int | None = None,
) -> Tensor:  # fmt: skip
    """`dequantize(quantize(input))`, with a gradient that passes straight through wherever nothing was clamped.

    `quant_min` and `quant_max` narrow the dtype's range, as to -8 and 7 for four bits. A scale may be learnt too.
    """
    lowest, highest = _limits("fake_quantize", dtype)
    low, high = lowest if quant_min is None else quant_min, highest if quant_max is None else quant_max
    if not lowest <= low <= high <= highest:
        raise ValueError(f"fake_quantize: quant_min={low} and quant_max={high} must be in order, and fit {dtype}")
    x = _working("fake_quantize", input, dtype)
    scale, zero = _parameters("fake_quantize", x, scale, zero_point, (low, high), axis)
    steps = (x / scale).detach()
    levels = steps.round() + zero
    inside = (levels >= low) & (levels <= high)
    through = x
    if isinstance(scale, Tensor) and scale.requires_grad:  # rounding counts as the identity for the scale too
        through = x - steps.where(inside, 0) * scale
    only_gradient = (through - through.detach()).where(inside, 0)
    return ((levels.clamp(low, high) - zero) * scale + only_gradient).to(input.dtype)


def choose_qparams(
    input: Tensor, dtype: dtypes.dtype = dtypes.int8, *, axis: int | None = None, symmetric: bool = False
) -> tuple[Tensor, Tensor]:
    """The scale and zero point that spread the values, and 0, over the range of `dtype`.

    If `symmetric`, the zero point is the middle of the range: 0 for a signed dtype.
    """
    low, high = _limits("choose_qparams", dtype)
    x = _working("choose_qparams", input, dtype).detach()
    if not x.numel():
        raise ShapeError(f"choose_qparams: shape {x.shape} has no values to choose by")
    if axis is None:
        rows = x.flatten()
    else:
        channels = x.movedim(axis_of("choose_qparams", axis, x.shape), 0)
        rows = channels.reshape(len(channels) if x.ndim else 1, -1)
    require(rows.isfinite(), ValueError("choose_qparams: no scale covers inf or NaN; replace them with nan_to_num()"))
    if symmetric:
        middle = (low + high + 1) // 2
        scale = positive(rows.abs().amax(-1) / (high - middle))
        return scale, scale.new_full(scale.shape, middle, dtype=dtype)
    least, most = rows.amin(-1).clamp(max=0), rows.amax(-1).clamp(min=0)
    scale = positive(most / (high - low) - least / (high - low))  # divided first, or the span could overflow
    return scale, (low - (least / scale).round()).clamp(low, high).to(dtype)


def positive(scale: Tensor) -> Tensor:
    """A scale that can be divided by, even if it was chosen for nothing but zeros."""
    return scale.clamp(min=_FLOAT32.tiny)


def _checked_zero_point(name: str, zero_point: Any, limits: tuple[int, int]) -> Tensor | int:
    """An integer, or a tensor of them, within the limits."""
    low, high = limits
    wanted = f"from {low} to {high}" if low < high else f"{low} unless the operands have 8 bits"
    if isinstance(zero_point, numbers.Integral):
        if not low <= int(zero_point) <= high:
            raise ValueError(f"{name}: a zero point must be {wanted}, got {zero_point}")
        return int(zero_point)
    if not isinstance(zero_point, Tensor) or zero_point.dtype._kind != dtypes.INTEGER:
        got = zero_point.dtype if isinstance(zero_point, Tensor) else type(zero_point).__name__
        raise DTypeError(f"{name}: a zero point must be an integer or a tensor of them, got {got}")
    possible = dtypes.iinfo(zero_point.dtype)
    if possible.min < low or possible.max > high:
        require((zero_point >= low) & (zero_point <= high), ValueError(f"{name}: every zero point must be {wanted}"))
    return zero_point


def _limits(name: str, dtype: dtypes.dtype) -> tuple[int, int]:
    if dtype not in _QUANTIZED:
        raise DTypeError(f"{name}: quantized values are int8, uint8, int16 or int32, not {dtype}")
    limits = dtypes.iinfo(dtype)
    return limits.min, limits.max


def _working(name: str, x: Tensor, dtype: dtypes.dtype) -> Tensor:
    """`x` in a float that holds every integer of `dtype`."""
    check_floating(name, x)
    return x.double() if dtype is dtypes.int32 else widened(x)


def _parameters(
    name: str, x: Tensor, scale: Any, zero_point: Any, limits: tuple[int, int], axis: int | None
) -> tuple[Tensor | float, Tensor | float]:
    """The scale and zero point, checked, and ready to broadcast against `x` in its dtype."""
    if isinstance(scale, Tensor):
        require((scale > 0) & scale.isfinite(), ValueError(f"{name}: every scale must be positive and finite"))
    elif not isinstance(scale, numbers.Real):
        raise TypeError(f"{name}: a scale must be a number or a Tensor, got {type(scale).__name__}")
    elif not _FLOAT32.tiny <= float(scale) <= _FLOAT32.max:
        raise ValueError(f"{name}: a scale must be positive and within float32's range, got {scale}")
    axis = None if axis is None else axis_of(name, axis, x.shape)

    def spread(role: str, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return float(value)
        if value.numel() == 1:
            return value.reshape(()).to(x.dtype)
        if axis is None or value.shape != x.shape[axis : axis + 1]:
            raise ShapeError(
                f"{name}: a {role} of shape {value.shape} does not fit shape {x.shape} with axis={axis}; "
                "pass one number, or an axis and a vector with one number for each place along it"
            )
        return value.reshape(-1, *[1] * (x.ndim - 1 - axis)).to(x.dtype)

    return spread("scale", scale), spread("zero point", _checked_zero_point(name, zero_point, limits))


def matmul(a: Tensor, b: Tensor, a_zero_point: Tensor | int = 0, b_zero_point: Tensor | int = 0) -> Tensor:
    """`(a - a_zero_point) @ (b - b_zero_point)`, exactly: TOSA's MATMUL, for every shape that `matmul` takes.

    8-bit operands give int32, which wraps round. Only they may have zero points: a number, or one for each row of `a`,
    as (M,) or (..., M, 1), or for each column of `b`, as (N,) or (..., 1, N). int16 gives int64, clamped to 48 bits.
    """
    for x in a, b:
        if not isinstance(x, Tensor) or x.dtype._kind != dtypes.INTEGER:
            got = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise DTypeError(f"quant.matmul: expected tensors of integers, got {got}; see quant.quantize")
    out = ops.matmul(a, b)
    left, right = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    a_zero, b_zero = _zero_point("a", a_zero_point, left, -1), _zero_point("b", b_zero_point, right, -2)
    if a.dtype is dtypes.int16:
        return out.clamp(-(2**47), 2**47 - 1)
    # Multiplied out, so that the product stays in 8 bits. Whatever wraps round on the way cancels modulo 2**32.
    shape = out.shape
    out = out if b.ndim > 1 else out.unsqueeze(-1)
    out = out if a.ndim > 1 else out.unsqueeze(-2)
    if a_zero is not None:
        out = out - right.sum(-2, keepdim=True, dtype=dtypes.int32) * a_zero
    if b_zero is not None:
        rows = left.sum(-1, keepdim=True, dtype=dtypes.int32)
        out = out - (rows if a_zero is None else rows - a_zero * a.shape[-1]) * b_zero
    return out.reshape(shape)


def _zero_point(operand: str, given: Any, x: Tensor, inner: int) -> Tensor | None:
    """An int32 tensor that broadcasts against `x` and is constant along its inner axis, or None for zero."""
    limits, has_8_bits = dtypes.iinfo(x.dtype), x.dtype.itemsize == 1
    zero = _checked_zero_point("quant.matmul", given, (limits.min, limits.max) if has_8_bits else (0, 0))
    if isinstance(zero, int):
        return x.new_full((), zero, dtype=dtypes.int32) if zero else None
    zero = zero.unsqueeze(inner) if zero.ndim == 1 else zero
    fits = zero.ndim <= x.ndim and all(n in (1, m) for n, m in zip(zero.shape[::-1], x.shape[::-1]))
    if not fits or (zero.ndim and zero.shape[inner] != 1):
        each = "row, as (M,) or (..., M, 1)" if operand == "a" else "column, as (N,) or (..., 1, N)"
        raise ShapeError(
            f"quant.matmul: {operand}_zero_point of shape {given.shape} does not fit shape {x.shape}; "
            f"pass one number, or one for each {each}"
        )
    return zero.int() if has_8_bits else None

"""The integer matrix product with zero points."""

from __future__ import annotations

from typing import Any

from .. import ops
from .._base import dtypes
from .._base.errors import DTypeError, ShapeError
from .._tensor import Tensor
from ._affine import checked_zero_point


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
    zero = checked_zero_point("quant.matmul", given, (limits.min, limits.max) if has_8_bits else (0, 0))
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

"""Exact integer matrix products by way of floating-point ones, unless the processor has a unit for these bytes.

float32 holds every integer up to 2**24, and float64 up to 2**53. If no product of two elements exceeds `bound`, no
partial sum of `n` of them exceeds `n * bound`. So over a short enough chunk of the inner axis nothing is ever rounded,
in whatever order the terms are added. The chunks are then added as integers, which wrap round.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .elementwise import F32, assign, empty_like
from .native import kernels

_F64, _I32, _I64 = np.dtype(np.float64), np.dtype(np.int32), np.dtype(np.int64)
_FEW = 1 << 14  # up to this many multiplications, NumPy's own loop is done before the conversions would be
_SHORTEST_CHUNK = 256  # with shorter ones, adding them up costs more than float32 saves
_DIGIT_BITS = 22  # two such digits leave float64 room for chunks of 512


def matmul(a: np.ndarray, b: np.ndarray, multiply: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """See `Backend.matmul`. `multiply` is the product of floats."""
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    inner, result = a.shape[-1], _I32 if a.itemsize in (1, 4) else _I64
    if a.itemsize == 1 and a.size and b.size and kernels and kernels.matmul(a, b, out := np.empty(shape, _I32), False):
        return out
    if math.prod(shape) * inner <= _FEW:
        return np.matmul(a, b, np.empty(shape, result), dtype=result)
    total = np.empty(shape, _I32 if a.itemsize == 1 else _I64)  # wide enough for any one chunk
    digits_of_b, first = _digits(b), True
    for shift_a, left, largest_a in _digits(a):
        for shift_b, right, largest_b in digits_of_b:
            if (shift := shift_a + shift_b) >= 8 * result.itemsize:
                continue  # all of it would wrap away
            dtype, length = _chunking(max(1, largest_a * largest_b), inner)
            for start in range(0, inner, length):
                chunk = slice(start, start + length)
                part = multiply(_converted(left[..., chunk], dtype), _converted(right[..., chunk, :], dtype))
                if first:
                    np.copyto(total, part, casting="unsafe")
                else:
                    part = _converted(part, total.dtype)
                    total += np.left_shift(part, shift, part) if shift else part
                first = False
    return _converted(total, result)


def _digits(x: np.ndarray) -> list[tuple[int, np.ndarray, int]]:
    """(shift, digit, a bound on the digit's magnitude), lowest first. `x` is the sum of each `digit << shift`."""
    x = x[tuple(slice(None if stride else 1) for stride in x.strides[:-2])]  # a broadcast batch is converted once
    if x.itemsize == 1:
        return [(0, x, 255 if x.dtype.kind == "u" else 128)]
    largest, shift, digits = max(int(x.max()), -int(x.min())), 0, []
    while largest > 1 << _DIGIT_BITS:
        digits.append((shift, x & ((1 << _DIGIT_BITS) - 1), 1 << _DIGIT_BITS))
        x, largest, shift = x >> _DIGIT_BITS, (largest >> _DIGIT_BITS) + 1, shift + _DIGIT_BITS
    return [*digits, (shift, x, largest)]


def _chunking(bound: int, inner: int) -> tuple[np.dtype, int]:
    """The float to work in, and the length of the fewest equal chunks whose sums are exact in it."""
    single = bound * min(inner, _SHORTEST_CHUNK) <= 2**24
    longest = (2**24 if single else 2**53) // bound
    return F32 if single else _F64, math.ceil(inner / math.ceil(inner / longest))


def _converted(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if x.dtype == dtype:
        return x
    out = empty_like(None if 0 in x.strides else x, x.shape, dtype)
    assign(out, x)
    return out

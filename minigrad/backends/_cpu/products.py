"""Matrix products on the CPU."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._base.dtypes import NUMPY_HALVES
from . import integer_products
from .elementwise import F32, laid_out, working
from .native import REALS, kernels, runtime

_WAKES_BLAS = 1 << 19  # multiply-adds in one matrix of a stack
_ONE_PASS = 256  # up to this depth, BLAS and our kernel both add a sum's terms one by one


@functools.lru_cache(256)
def _sums_like_blas(rows: int, depth: int, columns: int, a_order: Any, b_order: Any) -> bool:
    """Whether that gives the same bits. BLAS picks its routines by the processor, the sizes and the layouts."""
    a, b = (
        np.sin(np.arange(math.prod(shape), dtype=F32)).reshape(shape, order=order)
        for shape, order in [((rows, depth), a_order), ((depth, columns), b_order)]
    )
    kernels.matmul(a, b, ours := np.empty((rows, columns), F32), True)
    return bool((ours == a @ b).all())


@functools.lru_cache(256)
def _calls(*sizes: int) -> Iterator[int]:
    return itertools.count()


def is_for_numpy(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether `np.matmul` computes a product that is asked for `like_numpy`.

    After a large one, BLAS's threads would spin for 0.1 s on the cores that our own need.
    """
    sizes = *a.shape[-2:], b.shape[-1]
    if a.dtype in NUMPY_HALVES or math.prod(sizes) < _WAKES_BLAS:
        return a.dtype not in NUMPY_HALVES
    if not sums_in_order(a):
        return False
    orders = ["C" if x.strides[-1] == 4 else "F" if x.strides[-2] == 4 else None for x in (a, b)]
    is_usual = None not in orders and min(*a.strides[-2:], *b.strides[-2:]) > 0 and not np.may_share_memory(a, b)
    return not (is_usual and next(_calls(*sizes)) and _sums_like_blas(*sizes, *orders))  # no probe for one product


def sums_in_order(a: np.ndarray) -> bool:
    """Whether our kernel gives NumPy's bits to such a product, at some cost in speed."""
    return a.dtype == F32 and a.shape[-1] <= _ONE_PASS


def matmul(a: np.ndarray, b: np.ndarray, like_numpy: bool, layout: tuple[int, ...] | None = None) -> np.ndarray:
    """See `Backend.matmul`."""
    dtype, left, right = a.dtype, a.shape, b.shape
    if dtype.kind in "iu":
        return integer_products.matmul(a, b, lambda first, second: matmul(first, second, False))
    if len(left) == 2 == len(right):
        shape = left[0], right[1]
    else:
        batch = left[:-2] if left[:-2] == right[:-2] else np.broadcast_shapes(left[:-2], right[:-2])
        shape = (*batch, left[-2], right[-1])
    if layout and len(layout) == len(shape) and 0 not in layout and a.itemsize in layout[-2:] and 1 not in shape[-2:]:
        out = laid_out(shape, dtype, layout)
    else:
        out = np.empty(shape, dtype)
    ours = working(dtype) in REALS and a.size and b.size and not (like_numpy and is_for_numpy(a, b))
    if ours and kernels.matmul(a, b, out, like_numpy and sums_in_order(a)):
        return out
    if dtype in NUMPY_HALVES:
        return matmul(a.astype(F32), b.astype(F32), False).astype(dtype)
    np.matmul(a, b, out)
    if left[-2] * left[-1] * right[-1] >= _WAKES_BLAS and runtime:
        runtime.blas_has_woken()
    return out

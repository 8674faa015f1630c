"""Matrix products on the CPU."""

from __future__ import annotations

import functools

import numpy as np

from ..._base.dtypes import NUMPY_HALVES
from . import integer_products
from .elementwise import F32, laid_out, working
from .native import REALS, kernels, runtime

_WAKES_BLAS = 1 << 19  # multiply-adds in one matrix of a stack
_ONE_PASS = 256  # up to this depth, BLAS and our kernel both add a sum's terms one by one


@functools.cache
def _sums_like_blas() -> bool:
    """Whether that gives the same bits, as it does where both fuse each multiplication with its addition."""
    a, b = np.sin(np.arange(2 * 128 * 128, dtype=F32)).reshape(2, 128, 128)
    kernels.matmul(a, b, ours := np.empty_like(a), True)
    return bool((ours == a @ b).all())


def is_for_numpy(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether `np.matmul` computes a product that is asked for `like_numpy`.

    After a large one, BLAS's threads would spin for 0.1 s on the cores that our own need.
    """
    if a.dtype in NUMPY_HALVES:
        return False
    return a.shape[-2] * a.shape[-1] * b.shape[-1] < _WAKES_BLAS or (sums_in_order(a) and not _sums_like_blas())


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

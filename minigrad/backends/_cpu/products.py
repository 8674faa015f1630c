"""Matrix products on the CPU."""

from __future__ import annotations

import numpy as np

from ..._base.dtypes import NUMPY_HALVES
from . import integer_products
from .elementwise import F32, laid_out
from .native import REALS, kernels, runtime

_WAKES_BLAS = 1 << 19  # multiply-adds in one matrix of a stack


def matmul(a: np.ndarray, b: np.ndarray, like_numpy: bool, layout: tuple[int, ...] | None = None) -> np.ndarray:
    """See `Backend.matmul`."""
    dtype, left, right = a.dtype, a.shape, b.shape
    if dtype is not F32:
        if dtype in NUMPY_HALVES:
            return matmul(a.astype(F32), b.astype(F32), False).astype(dtype)
        if dtype.kind not in "fc":
            return integer_products.matmul(a, b, lambda first, second: matmul(first, second, like_numpy))
    if len(left) == 2 == len(right):
        shape = left[0], right[1]
    else:
        batch = left[:-2] if left[:-2] == right[:-2] else np.broadcast_shapes(left[:-2], right[:-2])
        shape = (*batch, left[-2], right[-1])
    if layout and len(layout) == len(shape) and 0 not in layout and a.itemsize in layout[-2:] and 1 not in shape[-2:]:
        out = laid_out(shape, dtype, layout)
    else:
        out = np.empty(shape, dtype)
    if not like_numpy and dtype in REALS and a.size and b.size and kernels.matmul(a, b, out):
        return out
    np.matmul(a, b, out)
    if left[-2] * left[-1] * right[-1] >= _WAKES_BLAS and runtime:
        runtime.blas_has_woken()
    return out

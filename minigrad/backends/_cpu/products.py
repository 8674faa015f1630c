"""Matrix products on the CPU."""

from __future__ import annotations

import numpy as np

from ..._dtypes import NUMPY_HALVES
from . import integer_products, memory, native
from .elementwise import F32


def has_a_vector(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether a product has one row or one column, which BLAS does without packing an operand first."""
    return a.shape[-2] == 1 or b.shape[-1] == 1


def matmul(a: np.ndarray, b: np.ndarray, like_numpy: bool) -> np.ndarray:
    """See `Backend.matmul`."""
    if a.dtype in NUMPY_HALVES:
        return matmul(a.astype(F32), b.astype(F32), False).astype(a.dtype)
    if a.dtype.kind != "f":
        return integer_products.matmul(a, b, lambda left, right: matmul(left, right, like_numpy))
    batch = a.shape[:-2] if a.shape[:-2] == b.shape[:-2] else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    out = memory.empty((*batch, a.shape[-2], b.shape[-1]), a.dtype)
    if like_numpy or a.dtype != F32 or not (a.size and b.size) or has_a_vector(a, b):
        return np.matmul(a, b, out)
    if runtime := native.library("runtime"):
        runtime.matmul(a, b, None, out)
        return out
    return np.matmul(a, b, out)

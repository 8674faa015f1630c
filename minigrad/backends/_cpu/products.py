"""Matrix products on the CPU."""

from __future__ import annotations

import numpy as np

from ..._dtypes import NUMPY_HALVES
from . import integer_products, memory, native
from .elementwise import F32, laid_out


def has_a_vector(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether a product has one row or one column, which BLAS does without packing an operand first."""
    return a.shape[-2] == 1 or b.shape[-1] == 1


def matmul(a: np.ndarray, b: np.ndarray, like_numpy: bool, layout: tuple[int, ...] | None = None) -> np.ndarray:
    """See `Backend.matmul`."""
    if a.dtype in NUMPY_HALVES:
        return matmul(a.astype(F32), b.astype(F32), False).astype(a.dtype)
    if a.dtype.kind != "f":
        return integer_products.matmul(a, b, lambda left, right: matmul(left, right, like_numpy))
    batch = a.shape[:-2] if a.shape[:-2] == b.shape[:-2] else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-1])
    if layout and len(layout) == len(shape) and 0 not in layout and a.itemsize in layout[-2:] and 1 not in shape[-2:]:
        out = laid_out(shape, a.dtype, layout)
    else:
        out = memory.empty(shape, a.dtype)
    runtime = not like_numpy and a.dtype == F32 and a.size and b.size and not has_a_vector(a, b)
    if not (runtime and (kernels := native.library("runtime")) and kernels.matmul(a, b, None, out)):
        np.matmul(a, b, out)
    return out

"""Matrix products on the CPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._dtypes import NUMPY_HALVES
from . import integer_products, memory, native
from .elementwise import F32, laid_out

_SMALL = 1 << 18  # multiply-adds. BLAS runs these on the calling thread, and is quicker to call than our kernel.


def multiply(kernels: Any, a: np.ndarray, b: np.ndarray, bias: np.ndarray | None, out: np.ndarray) -> None:
    """`out = a @ b + bias`, in float32 and not empty, by our kernel. BLAS takes vectors, which it need not pack."""
    for_blas = out.size * a.shape[-1] <= _SMALL or a.shape[-2] == 1 or b.shape[-1] == 1
    if for_blas or not kernels.matmul(a, b, bias, out):
        np.matmul(a, b, out)
        if bias is not None:
            out += bias


def matmul(a: np.ndarray, b: np.ndarray, like_numpy: bool, layout: tuple[int, ...] | None = None) -> np.ndarray:
    """See `Backend.matmul`."""
    if a.dtype is F32 and a.ndim == b.ndim == 2 and a.size * b.shape[1] <= _SMALL:
        return np.matmul(a, b)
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
    if not like_numpy and a.dtype == F32 and a.size and b.size and (kernels := native.library("runtime")):
        multiply(kernels, a, b, None, out)
    else:
        np.matmul(a, b, out)
    return out

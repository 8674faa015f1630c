"""Matrix products on the CPU."""

from __future__ import annotations

import numpy as np

from ..._dtypes import NUMPY_HALVES
from . import memory


def matmul(a: np.ndarray, b: np.ndarray, like_numpy: bool) -> np.ndarray:
    """See `Backend.matmul`."""
    if a.dtype in NUMPY_HALVES:
        return matmul(a.astype(np.float32), b.astype(np.float32), like_numpy).astype(a.dtype)
    if a.dtype.kind != "f":
        wide = np.int32 if a.itemsize in (1, 4) else np.int64
        a, b = a.astype(wide, copy=False), b.astype(wide, copy=False)
    batch = a.shape[:-2] if a.shape[:-2] == b.shape[:-2] else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return np.matmul(a, b, memory.empty((*batch, a.shape[-2], b.shape[-1]), a.dtype))

"""How a tensor prints."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from . import _dtypes

if TYPE_CHECKING:
    from ._tensor import Tensor


def describe(tensor: Tensor) -> str:
    """The values, followed by whatever about the tensor they do not show."""
    values = tensor._backend.to_host(tensor._array)
    if tensor.dtype is _dtypes.bfloat16:
        values = values.astype(np.float32)
    size = np.abs(values[np.isfinite(values) & (values != 0)]) if values.size <= 1000 else np.ones(0)
    tiny = bool(size.size and size.min() < 1e-4)  # fixed notation would show it as zero
    parts = [np.array2string(values, precision=4, separator=", ", prefix="tensor(", suppress_small=not tiny)]
    if not values.size and values.ndim != 1:
        parts.append(f"size={tensor.shape}")
    if tensor.is_cuda:
        parts.append(f"device='{tensor.device}'")
    if tensor.dtype not in (_dtypes.get_default_dtype(), _dtypes.int64, _dtypes.bool):
        parts.append(f"dtype={tensor.dtype}")
    if tensor.requires_grad:
        parts.append("requires_grad=True" if tensor.is_leaf else f"grad_fn={tensor.grad_fn}")
    return f"tensor({', '.join(parts)})"

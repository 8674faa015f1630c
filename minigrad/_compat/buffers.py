"""Tensors from raw bytes."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import ops
from .._base import dtypes
from .._base.devices import DeviceLike
from .._core import graph_break, is_tensor
from .._tensor import Tensor
from .._tensor.storage import UntypedStorage


def frombuffer(
    buffer: Any, *, dtype: dtypes.dtype, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A vector over the memory of a `bytearray` or the like. It is a copy if that is read-only or not aligned."""
    graph_break("frombuffer")
    array = np.frombuffer(buffer, dtypes.as_dtype(dtype)._numpy, count, offset)
    return ops.from_numpy(np.require(array, requirements=["A", "W"])).requires_grad_(requires_grad)


def asarray(
    obj: Any, *, dtype: dtypes.dtype | None = None, device: DeviceLike | None = None, copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:  # fmt: skip
    """`as_tensor`, which also reads bytes as elements of `dtype`. `copy` demands a copy, or forbids one."""
    if isinstance(obj, UntypedStorage):  # copied, since a mapped file may be overwritten while the tensor lives
        source = ops.as_tensor(obj[:]._array).view(dtype or dtypes.get_default_dtype())
        result = source.to(device, copy=True)
    else:
        if isinstance(obj, bytes | bytearray | memoryview):
            obj = frombuffer(obj, dtype=dtype or dtypes.get_default_dtype())
        source, result = obj, ops.as_tensor(obj, dtype, device)
    if copy is not None:
        graph_break("asarray with `copy`")
        address = source.data_ptr() if is_tensor(source) else source.ctypes.data if hasattr(source, "ctypes") else None
        if copy and address == result.data_ptr():
            result = result.clone()
        elif not copy and address != result.data_ptr():
            raise ValueError(f"asarray: a tensor cannot share this {type(obj).__name__}'s memory; leave out copy=False")
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.detach().requires_grad_(requires_grad)

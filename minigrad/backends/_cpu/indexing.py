"""Lookups by arrays of indices, and the indices that sort. Large float32 arrays go to C, and the rest to NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._base.dtypes import NUMPY_HALVES
from . import elementwise
from .elementwise import F32, dense
from .native import kernels

_TAKE, _PUT, _ADD = range(3)
_LARGE = 1024
_FEW = 32  # up to this many are picked out of a row without sorting it


def _look_up(
    array: np.ndarray, axis: int, indices: Sequence[np.ndarray], values: np.ndarray | None, mode: int
) -> np.ndarray | None:
    """The values that C has taken or put, or None if it is for NumPy to do."""
    if array.dtype != F32 or not array.flags.c_contiguous or not array.size:
        return None
    picked = indices[0].shape if len(indices) == 1 else np.broadcast_shapes(*[index.shape for index in indices])
    shape = array.shape[:axis] + picked + array.shape[axis + len(indices) :]
    if math.prod(shape) < _LARGE or not kernels:
        return None
    if values is None:
        values = np.empty(shape, F32)
    else:
        values = dense(values if values.shape == shape else np.broadcast_to(values, shape))
    try:
        kernels.look_up(array, axis, [index.astype(np.int64, copy=False) for index in indices], values, mode)
    except IndexError:
        return None  # nothing was written, and NumPy's message names the index
    return values


def take(array: np.ndarray, axis: int, indices: Sequence[np.ndarray]) -> np.ndarray:
    """See `Backend.take`."""
    if (out := _look_up(array, axis, indices, None, _TAKE)) is not None:
        return out
    if len(indices) == 1 and array.flags.c_contiguous:
        return array.take(indices[0], axis)
    return array[(slice(None),) * axis + tuple(index[None] for index in indices)].squeeze(axis)  # never a view


def put(target: np.ndarray, axis: int, indices: Sequence[np.ndarray], values: np.ndarray, accumulate: bool) -> None:
    """See `Backend.put`."""
    if np.may_share_memory(target, values):
        values = values.copy()
    if _look_up(target, axis, indices, values, _ADD if accumulate else _PUT) is not None:
        return
    key: Any = (slice(None),) * axis + tuple(np.ascontiguousarray(index).reshape(index.shape) for index in indices)
    if not accumulate:
        target[key] = np.ascontiguousarray(values).reshape(values.shape)  # NumPy writes in memory order
    elif target.dtype in NUMPY_HALVES:
        wide = target.astype(F32)
        np.add.at(wide, key, values.astype(F32))
        elementwise.assign(target, wide)
    else:
        np.add.at(target, key, values)


def argsort(array: np.ndarray, axis: int, descending: bool, count: int) -> np.ndarray | None:
    """`Backend.argsort`, or None. NumPy sorts plain integers many times faster than it finds a stable order."""
    length = array.shape[axis]
    if array.dtype != F32 or array.size < _LARGE or not count or length >= 1 << 31 or not kernels:
        return None
    rows = dense(array.swapaxes(axis, -1))
    keys = np.empty((*rows.shape[:-1], count if count <= _FEW else length), np.int64)
    kernels.sort_keys(rows, keys, descending)
    if keys.shape[-1] == length:
        keys.sort()
    return np.bitwise_and(keys[..., :count].swapaxes(axis, -1), 0xFFFFFFFF, order="C")

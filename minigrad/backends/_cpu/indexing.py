"""Lookups by arrays of indices, and the indices that sort: in C where it has the dtype, and else in NumPy."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._base.dtypes import NUMPY_HALVES
from .._interface import Shape
from . import elementwise
from .elementwise import F32, F64, dense
from .native import kernels

TAKE, PUT, ADD = range(3)  # as in csrc/indexing.c
_I64 = np.dtype(np.int64)
_MOVED = {F32, F64, _I64, np.dtype(np.int32)}
_LARGE = 1024  # below this many elements, one call of NumPy is quicker
_FEW = 32  # up to this many are picked out of a row without sorting it


def kernel_shape(array: np.ndarray, axis: int, indices: Sequence[np.ndarray], mode: int) -> Shape | None:
    """The shape of the values, if the C function `look_up` can take, put or add them."""
    if not (kernels and array.flags.c_contiguous and array.size and array.dtype in _MOVED):
        return None
    for index in indices:
        if index.dtype != _I64 or not index.size:
            return None
    picked = indices[0].shape if len(indices) == 1 else np.broadcast(*indices).shape
    fits = mode != ADD or array.dtype.kind == "f"
    return array.shape[:axis] + picked + array.shape[axis + len(indices) :] if fits else None


def _in_int64(indices: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [index.astype(_I64, copy=False) for index in indices]


def take(array: np.ndarray, axis: int, indices: Sequence[np.ndarray]) -> np.ndarray:
    """See `Backend.take`."""
    is_simple = len(indices) == 1 and array.flags.c_contiguous
    if not is_simple or indices[0].size * math.prod(array.shape[:axis] + array.shape[axis + 1 :]) >= _LARGE:
        indices = _in_int64(indices)
        if (shape := kernel_shape(array, axis, indices, TAKE)) is not None:
            with contextlib.suppress(IndexError):  # NumPy's message names the index
                kernels.look_up(array, axis, indices, out := np.empty(shape, array.dtype), TAKE)
                return out
    if is_simple:
        return array.take(indices[0], axis)
    return array[(slice(None),) * axis + tuple(index[None] for index in indices)].squeeze(axis)  # never a view


def put(target: np.ndarray, axis: int, indices: Sequence[np.ndarray], values: np.ndarray, accumulate: bool) -> None:
    """See `Backend.put`."""
    indices, mode = _in_int64(indices), ADD if accumulate else PUT
    if values.dtype == target.dtype and (shape := kernel_shape(target, axis, indices, mode)) is not None:
        whole = values
        if values.shape != shape or not values.flags.c_contiguous:
            elementwise.assign(whole := np.empty(shape, values.dtype), values)
        with contextlib.suppress(IndexError):  # nothing was written
            kernels.look_up(target, axis, indices, whole, mode)
            return
    if np.may_share_memory(target, values):
        values = values.copy()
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
    if array.dtype not in _MOVED or array.size < 256 or not count or length >= 1 << 31 or not kernels:
        return None
    rows = dense((array.astype(_I64, copy=False) if array.dtype.kind == "i" else array).swapaxes(axis, -1))
    keys = np.empty((*rows.shape[:-1], count if count <= _FEW else length), _I64)
    kernels.sort_keys(rows, keys, descending, False)
    if keys.shape[-1] == length:
        keys.sort()
        kernels.sort_keys(rows, keys, descending, True)
    return dense(keys[..., :count].swapaxes(axis, -1))

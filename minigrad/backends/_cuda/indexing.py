"""Reading and writing by arrays of indices. CuPy's own wraps bad indices round, and keeps any of repeated writes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._determinism import varies
from .._interface import Array, Shape
from .launch import FLOAT32, INT32, INT64, is_float
from .layouts import Layout, Walk, layout_of, overlap, row_major, strides_over, walk

if TYPE_CHECKING:
    from .backend import CudaBackend

_FEW_INDICES = 1024  # which every block of a write can check for itself


class _IndexPlan(NamedTuple):
    shape: Shape  # of what is picked
    lengths: Shape  # of the indexed axes
    strides: Shape
    turns: Walk  # through the indices alone
    path: Walk
    order_matters: bool  # whether different values may go to one place


@functools.lru_cache(4096)
def _plan(x: Layout, axis: int, indices: tuple[Layout, ...], values: Layout | None) -> _IndexPlan:
    own, strides, end = x[0], strides_over(x, x[0]), axis + len(indices)
    picked = np.broadcast_shapes(*[index[0] for index in indices])
    shape = (*own[:axis], *picked, *own[end:])
    before, after = (0,) * axis, (0,) * (len(own) - end)
    of_indices = [strides_over(index, picked) for index in indices]
    through = [(*before, *steps, *after) for steps in of_indices]
    through.append((*strides[:axis], *[0] * len(picked), *strides[end:]))
    order_matters = False
    if values:
        through += strides_over(values, shape), (*before, *row_major(picked), *after)
        order_matters = any(through[-2][axis : axis + len(picked)])
    room = max(walk(shape, through).room, walk(picked, of_indices).room)
    turns, path = walk(picked, of_indices, room), walk(shape, through, room)
    return _IndexPlan(shape, own[axis:end], strides[axis:end], turns, path, order_matters)


def take(backend: CudaBackend, x: Array, axis: int, indices: Sequence[Array]) -> Array:
    """See `Backend.take`."""
    indices = [index if index.dtype == INT64 else backend.copy(index, INT64) for index in indices]
    plan = _plan(layout_of(x), axis, tuple(map(layout_of, indices)), None)
    library = backend.library("indexing.cu", S=x.dtype, LENGTH=len(indices), RANK=plan.path.room, ACCUMULATE=False)
    out = backend.empty(plan.shape, x.dtype)
    library.take(out.size, out, x, indices, plan.lengths, plan.strides, plan.path)
    if not out.size:  # a bad index is an error even where it picks nothing
        library.claim(plan.turns.size, backend.xp.zeros(1, INT64), 0, indices, plan.lengths, plan.strides, plan.turns)
    return out


def put(
    backend: CudaBackend, target: Array, axis: int, indices: Sequence[Array], values: Array, accumulate: bool
) -> None:
    """See `Backend.put`."""
    if accumulate and is_float(target.dtype):
        varies("index_add, scatter_add or the gradient of indexing or Embedding")
    if accumulate and target.itemsize < 4:  # too narrow to add atomically
        wide = backend.copy(target, FLOAT32 if is_float(target.dtype) else INT32)
        put(backend, wide, axis, indices, values, accumulate)
        backend.assign(target, wide)
        return

    def apart(array: Array, dtype: np.dtype) -> Array:
        usable = array.dtype == dtype and not overlap(array, target)
        return array if usable else backend.copy(array, dtype)

    indices, values = [apart(index, INT64) for index in indices], apart(values, target.dtype)
    plan = _plan(layout_of(target), axis, tuple(map(layout_of, indices)), layout_of(values))
    library = backend.library(
        "indexing.cu", S=target.dtype, LENGTH=len(indices), RANK=plan.path.room, ACCUMULATE=accumulate
    )
    places, rows = math.prod(plan.lengths) if plan.order_matters and not accumulate else 0, row_major(plan.lengths)
    claims = None
    if places or plan.turns.size > _FEW_INDICES or not plan.path.size:
        claims = backend.xp.zeros(1 + places, INT64)
        library.claim(plan.turns.size, claims, places, indices, plan.lengths, rows, plan.turns)
    where = indices, plan.lengths, plan.strides, rows, plan.turns, plan.path
    library.put(plan.path.size, target, values, claims, places, *where)

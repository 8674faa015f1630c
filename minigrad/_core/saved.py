"""Lets a write through `.data` happen between forward and backward.

Before such a write, whatever has saved that memory for a gradient gets a copy, which is freed with it. A *holder* is a
node, or anything else with a `saved` list like a node's.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from ..backends._interface import Array, Backend, extent
from .modes import grad_mode, modes
from .node import TensorBase, Version, wrap
from .tracers import Tracer

# The living holders that no write has yet sorted by their memory. Most programs never have them sorted.
_unsorted: set[weakref.ref[Any]] = set()
_add, _forget = _unsorted.add, _unsorted.discard


def hold(holder: Any) -> None:
    """Have the `saved` of a holder looked after, once it is filled."""
    _add(weakref.ref(holder, _forget))


def is_data(x: TensorBase) -> bool:
    """Whether a tensor is some `.data`, or a view of one."""
    return x._is_data or (x._view is not None and x._view.base._is_data)


def spare_holders(version: Version) -> None:
    """Give a copy to every holder of some memory that is about to be written."""
    while _unsorted:
        try:
            holder = _unsorted.pop()()
        except KeyError:  # the last has just been freed
            break
        if holder is not None and type(holder.saved) is list:
            for held in [entry[3] for entry in holder.saved if entry[3] is not None]:
                if held.holders is None:
                    held.holders = weakref.WeakSet()
                held.holders.add(holder)
    if version.holders:
        copies: dict[Any, Any] = {}
        for holder in list(version.holders):
            if give_copies(holder, version, copies):
                version.holders.discard(holder)


def give_copies(holder: Any, version: Version, copies: dict[Any, Any]) -> bool:
    """Copy what a holder has saved of some memory, unless it is stale already. Says whether none of that is left."""
    saved, done = holder.saved if type(holder.saved) is list else [], True
    for i, (slot, array, backend, held, count) in enumerate(saved):
        if held is not version:
            continue
        traced = type(array) is Tracer
        if count != version.count or (traced and array.interpreter not in modes.transforms):
            done = False
            continue
        # Equal views share a copy, as `w.T` does in each step of a loop. A trace knows arrays only by identity.
        place = id(array) if traced or modes.dispatch_modes else backend.address(array)
        key = place, array.shape, array.strides, array.dtype, slot < 0
        if key not in copies:
            with grad_mode(True):  # a tracer's parts keep their history
                copy = wrap(array, backend, version).clone()
            if slot < 0 and not (traced or holder.op.runs_user_code) and not _same_strides(copy._array, array):
                copy = wrap(backend.run(_copy_with_gaps, array), backend)  # a compiled backward has them built in
            copies[key] = array, copy  # the array too, so that no other gets its id
        copy = copies[key][1]
        saved[i] = slot, copy._array, backend, copy._version, copy._version.count
    return done


def _same_strides(a: Array, b: Array) -> bool:
    return not a.size or all(n == 1 or ours == theirs for n, ours, theirs in zip(a.shape, a.strides, b.strides))


def _copy_with_gaps(backend: Backend, array: Array) -> Array:
    low, high = extent(array)
    out = backend.restride(
        backend.empty((high - low,), np.dtype(np.uint8)), -low, array.shape, array.strides, array.dtype
    )
    backend.assign(out, array)
    return out

"""Samples into batches of tensors."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np

from ... import ops
from ..._base import dtypes
from ..._base.devices import get_default_device
from ..._base.errors import ShapeError
from ..._core import wrap
from ..._core.dispatch_modes import active_modes
from ..._core.tracers import active_interpreters
from ..._tensor import Tensor
from ...backends._devices import CPU
from ...backends._interface import Backend

_STACKABLE = {Tensor, np.ndarray, int, float, np.int64, np.int32, np.uint8, np.float32, np.float64}


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first axis. Dicts, lists and tuples are collated part by part; strings are kept."""
    first = batch[0]
    if (stacked := _stacked_by_numpy(batch)) is not None:
        return stacked
    if hasattr(first, "__torch_function__"):  # PyTorch's own tensors, from a library that was built on it
        return ops.stack([ops.as_tensor(item) for item in batch])
    if isinstance(first, Tensor | np.ndarray):
        if len(shapes := {np.shape(item) for item in batch}) > 1:
            raise ShapeError(
                f"default_collate: cannot stack samples of shapes {sorted(shapes)[:4]}; pad them in a collate_fn"
            )
        return ops.stack(list(batch)) if isinstance(first, Tensor) else ops.as_tensor(np.stack(batch))
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, np.number | np.bool_ | int | float):
        return ops.tensor(list(batch), dtype=dtypes.float64 if isinstance(first, float) else None)
    if not isinstance(first, Mapping | Sequence):
        raise TypeError(
            "default_collate: expected tensors, arrays, numbers, strings, or dicts and lists of them, "
            f"got {type(first).__name__}; convert it in the dataset, or pass a collate_fn"
        )
    if isinstance(first, Mapping):
        if any(item.keys() != first.keys() for item in batch):
            raise ValueError(f"default_collate: not every sample has just the keys {list(first)}; pass a collate_fn")
        return _like(first, {key: default_collate([item[key] for item in batch]) for key in first})
    if len(lengths := set(map(len, batch))) > 1:
        raise ShapeError(f"default_collate: the samples have lengths {sorted(lengths)[:4]}; pad them in a collate_fn")
    return _like(first, [default_collate(column) for column in zip(*batch)])


def _stacked_by_numpy(batch: Sequence[Any]) -> Tensor | None:
    """The usual batch in one call of NumPy: samples of one type, dtype and shape, with nothing to record."""
    kind = type(batch[0])
    if kind not in _STACKABLE or active_modes or active_interpreters:
        return None
    try:
        if kind is Tensor:  # a view that was made before a write may have a history that its node does not show yet
            items = [
                x._array
                for x in batch
                if x._node is None and x._backend is CPU and (x._view is None or x._view.count == x._version.count)
            ]
        else:
            items = [x for x in batch if type(x) is kind] if get_default_device().type == "cpu" else []
        if len(items) < len(batch):
            return None
        (dtype,) = {x.dtype for x in items} if kind in (Tensor, np.ndarray) else [np.dtype(kind)]
        return wrap(CPU.run(_joined, items, dtypes.BY_NUMPY[dtype]._numpy), CPU)
    except (AttributeError, KeyError, OverflowError, ValueError):  # the general way promotes, or names the fault
        return None


def _joined(backend: Backend, items: Sequence[Any], dtype: np.dtype) -> np.ndarray:
    return np.array(items, dtype)


def default_convert(data: Any) -> Any:
    """One sample, with its NumPy arrays and scalars as tensors."""
    if isinstance(data, np.ndarray | np.generic) and data.dtype.kind not in "SUO":
        return ops.as_tensor(data)
    if isinstance(data, Mapping):
        return _like(data, {key: default_convert(value) for key, value in data.items()})
    return _like(data, [default_convert(item) for item in data]) if isinstance(data, list | tuple) else data


def _like(original: Any, parts: Any) -> Any:
    """The parts in the original's kind of container, if it can be built so. A plain tuple becomes a list."""
    if isinstance(original, tuple):
        return original._make(parts) if hasattr(original, "_make") else parts
    if type(original) in (dict, list):
        return parts
    places = list(parts if isinstance(parts, dict) else range(len(parts)))
    # A copy comes first: it keeps attributes, and a subclass's constructor may take anything.
    for build in _refilled_copy, lambda original, parts, places: type(original)(parts):
        with contextlib.suppress(TypeError, ValueError, LookupError, AttributeError, NotImplementedError):
            made = build(original, parts, places)
            if len(made) == len(parts) and all(_is_like(made[place], parts[place]) for place in places):
                return made
    return parts


def _refilled_copy(original: Any, parts: Any, places: list[Any]) -> Any:
    if not isinstance(original, MutableMapping | MutableSequence):
        raise TypeError("it cannot be written")
    made: Any
    if isinstance(original, dict | list):
        made = copy.copy(original)
        if getattr(original, "__dict__", None) is original:  # its keys are its attributes
            made.__dict__ = made
    else:  # a shallow copy would share the container inside it with the dataset's sample
        made = copy.deepcopy(original, {id(item): item for item in map(original.__getitem__, places)})
    for place in places:
        made[place] = parts[place]
    return made


def _is_like(stored: Any, part: Any) -> bool:
    """Whether a container holds the part that it was given. It may have converted one that is a container too."""
    return stored is part or (isinstance(part, Mapping | Sequence) and len(stored) == len(part))

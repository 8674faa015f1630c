"""Samples into batches of tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ... import ops
from ..._base import dtypes
from ..._base.errors import ShapeError
from ..._tensor import Tensor


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first axis. Dicts, lists and tuples are collated part by part; strings are kept."""
    first = batch[0]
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
    try:
        return type(original)(parts)
    except TypeError:
        return parts

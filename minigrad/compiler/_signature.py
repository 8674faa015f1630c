"""The cache key of a call: what a trace assumes about the arguments and the global modes."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from .._base.devices import get_default_device
from .._base.dtypes import get_default_dtype
from .._base.pytree import own_attributes
from .._core import TensorBase, modes, node_of
from ..backends._determinism import are_deterministic_algorithms_enabled
from ..backends._precision import get_float32_matmul_precision
from ..nn._module import Module
from ..optim.optimizer import Optimizer
from ._guards import is_value

# What messages call the items of `current_modes()`, and those of a tensor's entry in `signature`.
_MODE_NAMES = (
    "grad mode", "autocast", "the default dtype", "the default device", "the float32 matmul precision",
    "use_deterministic_algorithms",
)  # fmt: skip
_TENSOR_ASPECTS = ("shape", "dtype", "device", "strides", "requires_grad", "is_leaf", "hooks", "sharing", "class")


class CacheKey(NamedTuple):
    """A call can replay only a trace with an equal key."""

    modes: tuple[Any, ...]
    structure: Any  # of `args`, or of `(args, kwargs)`
    has_kwargs: bool
    signature: tuple[Any, ...]


def current_modes() -> tuple[Any, ...]:
    """The settings that decide which ops run, and how."""
    autocast = tuple(modes.autocast.items())
    precision, deterministic = get_float32_matmul_precision(), are_deterministic_algorithms_enabled()
    return modes.grad_enabled, autocast, get_default_dtype(), get_default_device(), precision, deterministic


def is_state(x: Any) -> bool:
    """Whether a container among the arguments is a trainer or its settings, and so is guarded only where it is read.

    Any other is a batch: it is taken apart, and every leaf counts.
    """
    kind = type(x)
    if isinstance(x, dict) and not {*map(type, x)} <= {str, int}:  # a key of ours tells only such keys apart
        return True
    if kind is list or kind is dict:
        return False
    if not hasattr(kind, "__dataclass_fields__"):
        return bool(own_attributes(x))
    fields = [getattr(x, name, None) for name in kind.__dataclass_fields__]
    if any(isinstance(field, Module | Optimizer) for field in fields):
        return True
    return not (kind.__dataclass_params__.frozen or any(map(_starts_with_tensor, fields)))


def _starts_with_tensor(x: Any) -> bool:
    if isinstance(x, list | tuple | dict) or dataclasses.is_dataclass(x):
        items = x if isinstance(x, list | tuple) else (x if isinstance(x, dict) else own_attributes(x)).values()
        return any(map(_starts_with_tensor, itertools.islice(items, 8)))
    return isinstance(x, TensorBase)


def signature(leaves: Sequence[Any]) -> tuple[Any, ...]:
    """An entry for each leaf: a tensor's layout, a number's or a string's value, or any other object's identity."""
    entries: list[tuple[Any, ...]] = []  # plain tuples, as named ones are too slow to build in every call
    first_seen: dict[int, int] = {}
    for position, x in enumerate(leaves):
        if isinstance(x, TensorBase):
            array, node = x._array, x._node if x._view is None else node_of(x)
            requires_grad, is_leaf = node is not None, node is None or node.op is None
            hooks = tuple(node.hooks) if node and node.hooks else None
            aliases = first_seen.setdefault(id(array), position), first_seen.setdefault(id(x), position)
            entries.append((
                "tensor", array.shape, array.dtype, x._backend, array.strides, requires_grad, is_leaf, hooks, aliases,
                type(x),
            ))  # fmt: skip
        elif is_value(x) or (type(x) is slice and all(map(is_value, (x.start, x.stop, x.step)))):
            entries.append(("value", type(x), repr(x)))
        elif type(x) is MethodType:  # `model.forward` is a new object each time
            entries.append(("object", id(x.__func__), id(x.__self__)))
        elif isinstance(x, np.ndarray):  # it is refused, and all arrays count as one reason
            entries.append(("array",))
        else:
            entries.append(("object", type(x), id(x)))
    return tuple(entries)


def describe_miss(key: CacheKey, cached_keys: Sequence[CacheKey]) -> str:
    """In words, how a key differs from the nearest of those in the cache."""

    def nests_differently(other: CacheKey) -> bool:
        return other.structure != key.structure or other.has_kwargs != key.has_kwargs

    def distance(other: CacheKey) -> tuple[bool, int]:
        pairs = zip(other.modes + other.signature, key.modes + key.signature)
        return nests_differently(other), sum(old != new for old, new in pairs)

    nearest = min(cached_keys, key=distance)
    if nearest.modes != key.modes:
        name, _, _ = _first_difference(_MODE_NAMES, nearest.modes, key.modes)
        return f"{name} changed"
    if nests_differently(nearest):
        return "the number or the nesting of the arguments changed"
    position, old, new = _first_difference(range(len(key.signature)), nearest.signature, key.signature)
    _, _, children = key.structure
    which = f"item {position} of the flattened arguments" if any(children) else f"argument {position}"
    match old, new:
        case ("value", _, old_text), ("value", _, new_text):
            return f"{which} changed from {old_text:.40} to {new_text:.40}"
        case ("tensor", *old_aspects), ("tensor", *new_aspects):
            name, was, became = _first_difference(_TENSOR_ASPECTS, old_aspects, new_aspects)
            values = f" from {was} to {became}" if name in ("shape", "dtype", "strides") else ""
            return f"the {name} of {which} changed{values}"
    return f"{which} is another object"


def _first_difference(labels: Sequence[Any], olds: Sequence[Any], news: Sequence[Any]) -> tuple[Any, Any, Any]:
    return next((label, old, new) for label, old, new in zip(labels, olds, news) if old != new)

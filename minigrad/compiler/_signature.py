"""What a trace takes for granted about the arguments of a call, and about the modes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from .._base.devices import get_default_device
from .._base.dtypes import get_default_dtype
from .._core import TensorBase, modes, node_of
from ..backends._precision import get_float32_matmul_precision
from ._guards import VALUES

_MODES = ("grad mode", "autocast", "the default dtype", "the default device", "the float32 matmul precision")
_ASPECTS = ("shape", "dtype", "device", "strides", "requires_grad", "is_leaf", "hooks", "sharing of memory")


def current_modes() -> tuple[Any, ...]:
    """The settings that decide which ops run, and how."""
    autocast = tuple(modes.autocast.items())
    return modes.grad_enabled, autocast, get_default_dtype(), get_default_device(), get_float32_matmul_precision()


def signature(leaves: Sequence[Any]) -> tuple[Any, ...]:
    """Of each tensor its layout, of each number or string its value, and of anything else its identity."""
    entries: list[tuple[Any, ...]] = []
    first: dict[int, int] = {}
    for place, x in enumerate(leaves):
        if isinstance(x, TensorBase):
            array, node = x._array, x._node if x._view is None else node_of(x)
            entries.append((
                array.shape, array.dtype, x._backend, array.strides, node is not None,
                node is None or node.op is None, tuple(node.hooks) if node and node.hooks else None,
                (first.setdefault(id(array), place), first.setdefault(id(x), place)),
            ))  # fmt: skip
        elif isinstance(x, (*VALUES, slice)):
            entries.append((type(x), repr(x)))
        else:
            entries.append((type(x), id(x), None))
    return tuple(entries)


def difference(keys: Sequence[tuple[Any, ...]], now: tuple[Any, ...]) -> str:
    """In words, how a key of (modes, structure, signature) differs from the nearest of some others."""
    then = min(keys, key=lambda key: (key[1] != now[1], sum(map(operator.ne, key[0] + key[2], now[0] + now[2]))))
    for name, old, new in zip(_MODES, then[0], now[0]):
        if old != new:
            return f"{name} changed"
    if then[1] != now[1]:
        return "the number or the nesting of the arguments changed"
    place, old, new = next((i, old, new) for i, (old, new) in enumerate(zip(then[2], now[2])) if old != new)
    which = f"item {place} of the flattened arguments" if any(now[1][0][2]) else f"argument {place}"
    if len(old) == len(new) == 2:
        return f"{which} changed from {old[1]:.40} to {new[1]:.40}"
    if len(old) == len(new) == len(_ASPECTS):
        name, was, became = next(row for row in zip(_ASPECTS, old, new) if row[1] != row[2])
        values = f" from {was} to {became}" if name in ("shape", "dtype", "strides") else ""
        return f"the {name} of {which} changed{values}"
    return f"{which} is another object"

"""Numbers that a traced call read from tensors only to return them, as in `return loss.item()`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from .._tensor import Tensor
from ..ops._planning.trace import Trace


class Reading(NamedTuple):
    """The number that `convert(tensor)` gave. A replay can give it too, if all that the call does is to return it."""

    tensor: Tensor
    convert: Callable[[Tensor], Any]


class Built(NamedTuple):
    """A new tuple, list or dict with a Reading somewhere in its values."""

    entries: list[Any]


def with_readings(trace: Trace, value: Any, shadow: Any, met: set[int]) -> Any:
    """A return value with a Reading in place of each number that came from one. `met` are the containers so far."""
    if type(shadow) is Reading:
        fits = repr(value) == repr(shadow.convert(shadow.tensor))
    elif type(shadow) is Built:
        fits = type(value) in (tuple, list, dict) and len(value) == len(shadow.entries) and id(value) not in met
    else:
        return value
    if not fits:
        trace.refuse("this way of returning the number from item()", "return it straight away, or return the tensor")
    if type(shadow) is Reading:
        return shadow
    met.add(id(value))
    pairs = zip(value.values() if type(value) is dict else value, shadow.entries)
    items = [with_readings(trace, item, entry, met) for item, entry in pairs]
    return dict(zip(value, items)) if type(value) is dict else type(value)(items)

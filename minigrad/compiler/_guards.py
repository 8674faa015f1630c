"""Guards: the Python state that a traced call depended on, and the check that it is still the same."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Iterator
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from .._base.devices import device
from .._base.dtypes import dtype
from .._tensor import Tensor

_VALUE_TYPES = {
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    type(None),
    type(...),
    type(NotImplemented),
    range,
    dtype,
    device,
}
_OWN_ATTRIBUTES = ("_array", "_grad", "_node", "hooks", "cell_contents", "__code__", "__dict__", "__class__")

MISSING: Any = enum.Enum("Missing", "nothing").nothing  # type: ignore[attr-defined]


def is_value(x: Any) -> bool:
    """Whether something cannot change, and so is told apart by what it is. Everything else is by its identity."""
    return type(x) in _VALUE_TYPES or (issubclass(type(x), np.generic | np.dtype) and type(x) is not np.void)


class Slot(NamedTuple):
    """A place that holds a value: an item of a built-in container, or an attribute that no Python code computes."""

    path: str
    holder: Any
    key: Any
    is_item: bool = True

    def reader(self) -> Callable[[Any, Any], Any]:
        """A function of the holder and the key that runs none of a subclass's code, and adds no default item."""
        if not self.is_item:
            return _attribute
        if issubclass(type(self.holder), dict):
            return _dict_item
        built_in: Any = next(
            kind for kind in type(self.holder).__mro__ if kind.__module__ in ("builtins", "collections")
        )
        return built_in.__getitem__

    def get(self) -> Any:
        """What it holds now."""
        try:
            return self.reader()(self.holder, self.key)
        except (LookupError, ValueError):  # the last for an empty cell
            return MISSING

    def set(self, value: Any) -> None:
        """Put a value there."""
        (operator.setitem if self.is_item else object.__setattr__)(self.holder, self.key, value)


def _attribute(holder: Any, name: str) -> Any:
    try:
        return object.__getattribute__(holder, name)
    except AttributeError:
        return MISSING


def _dict_item(holder: dict[Any, Any], key: Any) -> Any:
    return dict.get(holder, key, MISSING)


class Summary(NamedTuple):
    """Something about an object that no slot holds, such as its length: `read(holder) == then`."""

    what: str
    read: Callable[[Any], Any]
    holder: Any
    then: Any


class Guards:
    """Each guard has what was there before the call, since it is made just before the call first looks there."""

    def __init__(self) -> None:
        self.slots: list[tuple[Slot, Any]] = []
        self.summaries: list[Summary] = []
        self.tensors: list[Tensor] = []
        self.objects: dict[int, Any] = {}  # all that the call reached. They are kept, so that no other gets their ids.

    def covers(self, x: Any) -> bool:
        """Whether the call reached this very object from outside."""
        return id(x) in self.objects

    @functools.cached_property
    def _identical(self) -> Callable[[], bool]:
        """Whether every guard finds the same object, as one expression: that is several times quicker than a loop."""
        scope: dict[str, Any] = {}

        def named(x: Any) -> str:
            scope[name := f"x{id(x)}"] = x
            return name

        tests = []
        for _, read, holder, then in self.summaries:
            now = named(holder) if read is dict.copy else f"{named(read)}({named(holder)})"
            tests.append(f"not {named(holder)}" if read is len and not then else f"{now} == {named(then)}")
        for i, (slot, then) in enumerate(self.slots):
            holder, key, scope[f"then{i}"] = named(slot.holder), named(slot.key), then
            if slot.is_item and type(slot.holder) in (dict, list, MappingProxyType):
                tests.append(f"{key} not in {holder}" if then is MISSING else f"{holder}[{key}] is then{i}")
            elif slot.is_item and issubclass(type(slot.holder), dict):
                tests.append(f"dict.get({holder}, {key}, {named(MISSING)}) is then{i}")
            elif not slot.is_item and slot.key in _OWN_ATTRIBUTES and then is not MISSING:
                tests.append(f"{holder}.{slot.key} is then{i}")
            else:
                tests.append(f"{named(slot.reader())}({holder}, {key}) is then{i}")
        return eval(f"lambda: {' and '.join(tests) or True}", scope)  # none of the user's text is in it

    def holds(self) -> bool:
        """Whether nothing has changed."""
        try:
            if self._identical():
                return True
        except (LookupError, AttributeError, ValueError):
            return False
        if any(self.changes()):
            return False
        self.slots = [(slot, slot.get()) for slot, _ in self.slots]  # equal values in new objects
        self._identical.__globals__.update({f"then{i}": then for i, (_, then) in enumerate(self.slots)})
        return True

    def changed_slots(self) -> Iterator[tuple[Slot, Any]]:
        """The slots that hold something else now, and what they held."""
        return ((slot, then) for slot, then in self.slots if not _same(slot.get(), then))

    def changed_summaries(self) -> Iterator[Summary]:
        """The summaries that no longer hold."""
        return (x for x in self.summaries if x.read(x.holder) != x.then)

    def changes(self) -> Iterator[str]:
        """What has changed, in words."""
        for slot, then in self.changed_slots():
            now = slot.get()
            values = f" from {then!r:.40} to {now!r:.40}" if is_value(then) and is_value(now) else ""
            yield f"{slot.path} changed{values}"
        yield from (f"{x.what} changed" for x in self.changed_summaries())


def _same(now: Any, then: Any) -> bool:
    if now is then or type(now) is not type(then):
        return now is then
    if type(now) is tuple:
        return len(now) == len(then) and all(map(_same, now, then))
    return is_value(now) and bool(now == then) and repr(now) == repr(then)  # 0.0 is not -0.0

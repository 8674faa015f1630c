"""Finds the Python state that a function can read, and tells when it has changed.

The walk starts at the function and follows closures, the globals that its code names, containers, and those
attributes of objects whose names occur in any code that it has reached.
"""

from __future__ import annotations

import enum
import functools
import operator
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._caller import PACKAGE
from .._devices import device
from .._dtypes import dtype
from .._tensor import Tensor
from ..nn._module import Module
from ..ops._random import Generator
from ..optim.optimizer import Optimizer

# These are told apart by their values, and everything else by its identity.
VALUES = (int, float, complex, str, bytes, type(None), type(...), range, enum.Enum, np.generic, np.dtype, dtype, device)
LONGEST = 1000  # of a longer container only the length is watched, and of a longer NumPy array nothing

# The methods that run without being named.
_IMPLIED = (
    "__call__", "__getitem__", "__getattr__", "__iter__", "__len__", "__enter__", "__exit__", "forward", "backward",
    "setup_context", "training",
)  # fmt: skip
_OUR_ATTRIBUTES = ("_array", "_node", "hooks", "cell_contents")
_LIBRARIES = sys.stdlib_module_names | {"numpy", "cupy", "minigrad"}
MISSING: Any = type("Missing", (), {"__repr__": lambda self: "nothing"})()


class Slot(NamedTuple):
    """A place that holds a value: an item of a container, or an attribute."""

    path: str
    holder: Any
    key: Any
    is_item: bool

    def get(self) -> Any:
        """What it holds now."""
        try:
            if not self.is_item:
                return getattr(self.holder, self.key)
            return self.holder.get(self.key, MISSING) if isinstance(self.holder, Mapping) else self.holder[self.key]
        except (AttributeError, IndexError, ValueError):  # the last for an empty cell
            return MISSING

    def set(self, value: Any) -> None:
        """Put a value there."""
        (operator.setitem if self.is_item else setattr)(self.holder, self.key, value)


class State:
    """All that can be reached from some named objects, as it is now. `skipped` holds (id(holder), key) pairs."""

    def __init__(self, roots: Mapping[str, Any], skipped: Collection[tuple[int, Any]] = ()) -> None:
        self.names, self._skipped, known = set(_IMPLIED), skipped, 0
        while known < len(self.names):  # code that was found late may name attributes of objects found early
            known = len(self.names)
            self.slots: list[tuple[Slot, Any]] = []
            self.containers: list[tuple[str, Any, int]] = []
            self.tensors: list[Tensor] = []
            self.arrays: list[tuple[str, np.ndarray, bytes]] = []
            self.streams: list[tuple[str, Any]] = []  # iterators and other libraries' random generators
            self._seen: set[int] = set()
            self._queue = deque(roots.items())
            while self._queue:
                self._visit(*self._queue.popleft())
        self._streams_then = [_position(stream) for _, stream in self.streams]

    @functools.cached_property
    def _identical(self) -> Callable[[], bool]:
        """The usual case as one expression, which Python runs several times quicker than a loop over the slots."""
        objects: dict[str, Any] = {}

        def named(x: Any) -> str:
            objects[name := f"x{len(objects)}"] = x
            return name

        tests = [f"len({named(container)}) == {length}" for _, container, length in self.containers]
        tests += [f"{named(array)}.tobytes() == {named(values)}" for _, array, values in self.arrays]
        for i, ((_, holder, key, is_item), value) in enumerate(self.slots):
            if is_item or key not in _OUR_ATTRIBUTES:
                read = f"{named(holder)}[{named(key)}]" if is_item else f"getattr({named(holder)}, {named(key)})"
            else:
                read = f"{named(holder)}.{key}"
            objects[f"value{i}"] = value
            tests.append(f"{read} is value{i}")
        return eval(f"lambda: {' and '.join(tests) or True}", objects)  # none of the user's text is in it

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
        for i, (_, value) in enumerate(self.slots):
            self._identical.__globals__[f"value{i}"] = value
        return True

    def reaches(self, value: Any) -> bool:
        """Whether the walk came by this very object."""
        return id(value) in self._seen

    def changed_slots(self) -> Iterator[tuple[Slot, Any]]:
        """The slots that hold something else now, and what they held."""
        return ((slot, then) for slot, then in self.slots if not _same(slot.get(), then))

    def resized(self) -> Iterator[tuple[str, Any, int]]:
        """The containers whose length has changed, and what it was."""
        return (entry for entry in self.containers if len(entry[1]) != entry[2])

    def overwritten(self) -> Iterator[str]:
        """The NumPy arrays whose values have changed."""
        return (path for path, array, values in self.arrays if array.tobytes() != values)

    def consumed(self) -> Iterator[str]:
        """The random generators that have been drawn from, and the iterators that may have been."""
        for (path, stream), then in zip(self.streams, self._streams_then):
            if not self.names.isdisjoint({"next", "__next__"}) if then is None else _position(stream) != then:
                yield path

    def changes(self) -> Iterator[str]:
        """What has changed, in words."""
        for slot, then in self.changed_slots():
            now = slot.get()
            shown = all(isinstance(x, VALUES) for x in (then, now))
            yield f"{slot.path} changed" + (f" from {then!r:.40} to {now!r:.40}" if shown else "")
        yield from (f"the length of {path} changed" for path, _, _ in self.resized())
        yield from (f"the values of {path} changed" for path in self.overwritten())

    def _visit(self, path: str, value: Any) -> None:
        if id(value) in self._seen or (isinstance(value, (*VALUES, Generator)) and not isinstance(value, enum.Enum)):
            return
        self._seen.add(id(value))
        if isinstance(value, Tensor):
            self._tensor(path, value)
        elif isinstance(value, np.ndarray):
            if value.size <= LONGEST and value.dtype != object:
                self.arrays.append((path, value, value.tobytes()))
        elif isinstance(value, Iterator) or _position(value) is not None:
            self.streams.append((path, value))
        elif isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            self._queue.append(("self" if isinstance(value, types.MethodType) else path, value.__self__))
            self._follow(path, value, ["__func__"])
        elif isinstance(value, functools.partial | property | staticmethod | classmethod | functools.cached_property):
            self._follow(path, value, ["func", "args", "keywords", "fget", "__func__"])
        elif isinstance(value, types.ModuleType):
            self._python_module(value)
        elif isinstance(value, type):
            for cls in value.__mro__:
                if not _is_library(cls.__module__):
                    self._items(cls.__name__ + ".{}", vars(cls), self.names & vars(cls).keys())
        else:
            self._object(path, value)

    def _follow(self, path: str, value: Any, names: Iterable[str]) -> None:
        self._queue += [(path, getattr(value, name)) for name in names if hasattr(value, name)]

    def _slot(self, slot: Slot, follow: bool = True) -> None:
        if (id(slot.holder), slot.key) not in self._skipped and (value := slot.get()) is not MISSING:
            self.slots.append((slot, value))
            if follow:
                self._queue.append((slot.path, value))

    def _items(self, pattern: str, holder: Any, keys: Iterable[Any]) -> None:
        head, _, tail = pattern.rpartition("{}")
        for key in sorted(keys) if isinstance(keys, set) else keys:
            label = key if not tail else repr(key) if isinstance(key, VALUES) else "..."
            self._slot(Slot(f"{head}{label}{tail}", holder, key, True))

    def _length(self, path: str, container: Any) -> None:
        if (id(container), len) not in self._skipped:
            self.containers.append((path, container, len(container)))

    def _tensor(self, path: str, x: Tensor) -> None:
        self.tensors.append(x)
        self._slot(Slot(f"{path}.data", x, "_array", False), follow=False)
        self._slot(Slot(f"{path}.requires_grad", x, "_node", False), follow=False)
        if x._node is not None:
            self._slot(Slot(f"the hooks of {path}", x._node, "hooks", False))
        self._items(path + ".{}", vars(x), self.names & vars(x).keys())

    def _function(self, function: types.FunctionType) -> None:
        code = function.__code__
        ours = code.co_filename.startswith(PACKAGE)
        if ours or not _is_library(function.__globals__.get("__name__")):
            for name, cell in zip(code.co_freevars, function.__closure__ or ()):
                self._slot(Slot(name, cell, "cell_contents", False))
            if not ours:
                self.names |= _names(code, with_strings=True)
                self._items("{}", function.__globals__, _names(code, False) & function.__globals__.keys())
        self._follow(function.__name__, function, ["__wrapped__", "__defaults__", "__kwdefaults__"])

    def _python_module(self, module: types.ModuleType) -> None:
        if module is random:
            self._queue.append(("random", random.random))
        elif module.__name__ == "numpy.random" or (module is np and "random" in self.names):
            self._queue.append(("numpy.random", np.random.mtrand._rand))
        elif not _is_library(module.__name__):
            self._items(module.__name__ + ".{}", vars(module), self.names & vars(module).keys())

    def _object(self, path: str, value: Any) -> None:
        if isinstance(value, tuple | frozenset):
            self._queue += [(f"{path}[{i}]", item) for i, item in zip(range(LONGEST), value)]
        elif isinstance(value, dict | list | deque | set):
            if (id(value), len) in self._skipped:
                return
            self._length(path, value)
            if len(value) <= LONGEST and not isinstance(value, set):
                self._items(path + "[{}]", value, list(value if isinstance(value, dict) else range(len(value))))
        self._queue.append((path, type(value)))
        for name in sorted(self.names):
            if type(getattr(type(value), name, None)) is types.MemberDescriptorType and not name.startswith("__"):
                self._slot(Slot(f"{path}.{name}", value, name, False))
        if attributes := getattr(value, "__dict__", None):
            self._length(f"vars({path})", attributes)
            self._items(path + ".{}", attributes, self._readable(path, value, attributes.keys()))

    def _readable(self, path: str, value: Any, present: Any) -> set[str]:
        """The attributes that code may read. Our own code is not searched for names."""
        if type(value).__module__.startswith(__package__):  # a compiled function inside another is only its original
            return {"__wrapped__"}
        by_hand = "param_groups" in self.names
        if isinstance(value, Optimizer) and not (by_hand and not _is_library(type(value).step.__module__)):
            for i, group in enumerate(value.param_groups):  # our optimizers read their options afresh
                self._seen.add(id(group))
                read = {"params", *(self.names & group.keys() if by_hand else ())}
                self._items(f"{path}.param_groups[{i}][{{}}]", group, read)
            return present & (self.names | {"state", "param_groups"})
        if any(cls.__module__.startswith("minigrad.") and cls is not Module for cls in type(value).__mro__):
            return present - {"_kinds", "_unsaved_buffers"}
        if isinstance(value, Module):
            return present & {*self.names, *value._kinds, "_forward_pre_hooks", "_forward_hooks"}
        return present & (self.names | {"__wrapped__"})


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


@functools.lru_cache(4096)
def _names(code: types.CodeType, with_strings: bool) -> set[str]:
    """The globals and attributes that code names, perhaps with the strings that it could hand to `getattr`."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names |= _names(constant, with_strings)
        elif with_strings:
            names.update(x for x in (constant if type(constant) is tuple else [constant]) if type(x) is str)
    return names


def _position(stream: Any) -> str | None:
    """How far Python's or NumPy's random generator has come. None for any other object."""
    if isinstance(stream, random.Random):
        return str(stream.random() if isinstance(stream, random.SystemRandom) else hash(stream.getstate()))
    if type(stream).__module__.startswith("numpy.random"):
        bits = getattr(stream, "bit_generator", None) or getattr(stream, "_bit_generator", stream)
        return str(getattr(bits, "state", ""))
    return None


def _same(now: Any, then: Any) -> bool:
    if now is then or type(now) is not type(then):
        return now is then
    if isinstance(now, tuple):
        return len(now) == len(then) and all(map(_same, now, then))
    return isinstance(now, VALUES) and bool(now == then) and repr(now) == repr(then)  # 0.0 is not -0.0

"""Finds the Python state that a function can read, which is what its guards check.

The walk starts at the function and follows closures, the globals that its code names, containers, and those
attributes of objects whose names occur in any code that it has visited. It stays out of other libraries' code.
"""

from __future__ import annotations

import dis
import enum
import functools
import io
import operator
import queue
import random
import re
import sys
import types
from collections import UserDict, UserList, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.caller import PACKAGE
from .._base.devices import device
from .._base.dtypes import dtype
from .._tensor import Tensor
from ..nn._module import Module
from ..ops._random.draw import Generator
from ..optim._lbfgs import LBFGS
from ..optim.optimizer import Optimizer

# These are told apart by their values, and everything else by its identity.
VALUES = (int, float, complex, str, bytes, type(None), type(...), range, enum.Enum, np.generic, np.dtype, dtype, device)
MISSING: Any = type("Missing", (), {"__repr__": lambda self: "nothing"})()

_MAX_ITEMS, _MAX_BYTES = 1000, 1 << 16  # a longer container or NumPy array is too slow to compare in each call
_IMPLIED = ("forward", "backward", "setup_context", "training")  # these are used without being named
_CONSTRUCTORS = {"__new__", "__init__", "__post_init__"}
_NEVER_RUN = {"__repr__", "__str__", "__del__", "__getstate__", "__setstate__", "__reduce__", "__deepcopy__"}
_WRAPPERS = functools.partial, property, staticmethod, classmethod, functools.cached_property, types.MethodType
_CACHE = type(functools.cache(abs))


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


class GuardBuilder:
    """Records the present state of all that some named objects lead to. `skipped` holds (id(holder), key) pairs."""

    def __init__(self, roots: Sequence[tuple[str, Any]], skipped: Collection[tuple[int, Any]] = ()) -> None:
        self._roots, self._skipped = roots, skipped  # kept, so that no other object gets the id of one
        self.names, self._called, known = set(_IMPLIED), set[str](), 0
        while known < len(self.names) + len(self._called):  # code found late may name attributes of what came early
            known = len(self.names) + len(self._called)
            self.slots: list[tuple[Slot, Any]] = []
            self.containers: list[tuple[str, Any, int]] = []
            self.contents: list[tuple[str, Callable[[], Any], Any]] = []  # (path, function that copies, copy)
            self.streams: list[tuple[str, Callable[[], Any], Any]] = []  # (path, `_position` function, position)
            self.tensors: list[Tensor] = []
            self.too_large: list[str] = []  # paths of containers and arrays whose items are not guarded
            self._seen: dict[int, Any] = {}
            self._queue = deque(roots)
            while self._queue:
                self._visit(*self._queue.popleft())

    def covers(self, value: Any) -> bool:
        """Whether the walk visited this very object."""
        return id(value) in self._seen

    def _visit(self, path: str, value: Any) -> None:
        if id(value) in self._seen or isinstance(value, (*VALUES, Generator, io.IOBase)):
            return
        self._seen[id(value)] = value
        if isinstance(value, Tensor):
            self._tensor(path, value)
        elif isinstance(value, np.ndarray | set):
            if value.nbytes > _MAX_BYTES if isinstance(value, np.ndarray) else len(value) > _MAX_ITEMS:
                self.too_large.append(path)
            else:
                copy = value.tobytes if isinstance(value, np.ndarray) else value.copy
                self.contents.append((path, copy, copy()))
        elif position := _position(value):
            self.streams.append((path, position, position()))
            self._follow(path, value, ["__wrapped__"])
        elif isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, (*_WRAPPERS, types.BuiltinMethodType)):
            self._follow("self" if path == "method" else path, value, ["__self__"])
            self._follow(path, value, ["func", "args", "keywords", "fget", "fset", "__func__"])
        elif isinstance(value, types.ModuleType):
            self._python_module(value)
        elif isinstance(value, type):
            self._class(value, _NEVER_RUN)
        else:
            self._object(path, value)

    def _follow(self, path: str, value: Any, names: Iterable[str]) -> None:
        self._queue += [(path, getattr(value, name)) for name in names if hasattr(value, name)]

    def _slot(self, slot: Slot, follow: bool = True) -> None:
        if (id(slot.holder), slot.key) not in self._skipped and (value := slot.get()) is not MISSING:
            self.slots.append((slot, value))
            if follow:
                self._queue.append((slot.path, value))

    def _attributes(self, prefix: str, holder: Mapping[str, Any], names: Iterable[str]) -> None:
        for name in sorted(names):
            self._slot(Slot(prefix + name, holder, name, True))

    def _named(self, holder: Mapping[str, Any]) -> set[str]:
        """The attributes that code may use. `optimizer.step()` says nothing of a counter that is called `step`."""
        return {name for name in holder if name in self.names or (name in self._called and _is_code(holder[name]))}

    def _length(self, path: str, container: Any) -> None:
        self.containers.append((path, container, len(container)))

    def _tensor(self, path: str, x: Tensor) -> None:
        self.tensors.append(x)
        self._slot(Slot(f"{path}.data", x, "_array", False), follow=False)
        self._slot(Slot(f"{path}.requires_grad", x, "_node", False), follow=False)
        if x._node is not None:
            self._slot(Slot(f"the hooks of {path}", x._node, "hooks", False))
        self._attributes(path + ".", vars(x), self._named(vars(x)))

    def _function(self, function: types.FunctionType) -> None:
        code, scope, name = function.__code__, function.__globals__, function.__name__
        is_users = not code.co_filename.startswith(PACKAGE) and _is_users(scope.get("__name__"))
        for variable, cell in zip(code.co_freevars, function.__closure__ or ()):
            self._slot(Slot(variable, cell, "cell_contents", False))
        self._follow(name, function, ["__wrapped__"])
        if is_users:
            used = _used(code)
            self.names |= used["attribute"]
            self._called |= used["call"]
            self._attributes("", scope, (used["global"] | used["new global"]) & scope.keys())
            if not used["new global"] <= scope.keys():
                self._length("the globals", scope)
            self._queue += [(module, sys.modules.get(module)) for module in used["import"]]
            self._attributes(name + ".", vars(function), self._named(vars(function)))
            self._follow(name, function, ["__defaults__", "__kwdefaults__"])

    def _python_module(self, module: types.ModuleType) -> None:
        name, members = module.__name__, vars(module)
        if module is random:
            self._queue.append(("random", random.random))
        elif name == "numpy.random" or (module is np and "random" in self.names):
            self._queue.append(("numpy.random", np.random.mtrand._rand))
        elif _is_users(name):
            self._attributes(name + ".", members, self._named(members))
        elif name.partition(".")[0] not in ("numpy", "minigrad", *sys.stdlib_module_names):  # it may hold settings
            self._attributes(name + ".", members, [x for x in self._named(members) if not _is_code(members[x])])

    def _class(self, kind: type, never: set[str]) -> None:
        for cls in kind.__mro__:
            if _is_users(str(cls.__module__)):
                members = vars(cls)
                special = {name for name in members if name.startswith("__") and _is_code(members[name])}
                self._length(f"vars({cls.__name__})", members)
                self._attributes(cls.__name__ + ".", members, (self._named(members) | special) - never)

    def _object(self, path: str, value: Any) -> None:
        kind: Any = type(value)
        if isinstance(value, tuple | frozenset | dict | list | deque) and (id(value), len) not in self._skipped:
            self._container(path, value)
        if ~id(kind) not in self._seen:  # its constructor names every attribute, and has already run
            self._seen[~id(kind)] = kind
            self._class(kind, _NEVER_RUN | _CONSTRUCTORS)
        for name in sorted(_slot_names(kind) & (self.names | self._called)):
            self._slot(Slot(f"{path}.{name}", value, name, False))
        if isinstance(attributes := getattr(value, "__dict__", None), dict):
            self._length(f"vars({path})", attributes)
            self._attributes(path + ".", attributes, self._readable(path, value, attributes))

    def _container(self, path: str, value: Any) -> None:
        if not isinstance(value, tuple | frozenset):
            self._length(path, value)
        if len(value) > _MAX_ITEMS:
            self.too_large.append(path)
        elif isinstance(value, tuple | frozenset):
            self._queue += [(f"{path}[{i}]", item) for i, item in enumerate(value)]
        else:
            for key in list(value if isinstance(value, dict) else range(len(value))):
                self._slot(Slot(f"{path}[{repr(key) if isinstance(key, VALUES) else '...'}]", value, key, True))

    def _readable(self, path: str, value: Any, attributes: dict[str, Any]) -> Iterable[str]:
        """The attributes that code may read. Our own code is not searched for names."""
        named, packages = self._named(attributes), {str(cls.__module__): cls for cls in type(value).__mro__}
        if f"{__package__}._function" in packages:  # a compiled function inside another is only its original
            return ["__wrapped__"]
        reads_groups = "param_groups" in self.names
        if isinstance(value, Optimizer) and not (reads_groups and _is_users(type(value).step.__module__)):
            self._length(f"{path}.param_groups", value.param_groups)  # our optimizers read their options again
            self._slot(Slot(f"{path}.param_groups", attributes, "param_groups", True), follow=False)
            for i, group in enumerate(value.param_groups):
                self._slot(Slot(place := f"{path}.param_groups[{i}]", value.param_groups, i, True), follow=False)
                for key in sorted({"params", *(self.names & group.keys() if reads_groups else ())}):
                    self._slot(Slot(f"{place}[{key!r}]", group, key, True))
            return named - {"param_groups"} | (set() if isinstance(value, LBFGS) else {"state"})  # it never steps here
        ours = any(name.startswith("minigrad.") and cls is not Module for name, cls in packages.items())
        if ours or "__dict__" in self.names or isinstance(value, UserDict | UserList):
            return attributes.keys() - {"_kinds", "_unsaved_buffers"}
        if isinstance(value, Module):
            return named | {*value._kinds, "_forward_pre_hooks", "_forward_hooks"}
        return named | (attributes.keys() & {"__wrapped__"})


def _is_code(value: Any) -> bool:
    return callable(value) or isinstance(value, (*_WRAPPERS, types.ModuleType))


@functools.cache
def _is_users(name: str | None) -> bool:
    """Whether a module's code is searched. An installed package's is only if it uses minigrad."""
    if (name or "").partition(".")[0] in ("numpy", "minigrad", *sys.stdlib_module_names):
        return False
    members = getattr(sys.modules.get(name or ""), "__dict__", {})
    if "-packages" not in str(members.get("__file__")):
        return True
    origins = [x.__name__ if type(x) is types.ModuleType else x.__module__ for x in members.values() if _is_plain(x)]
    return any(str(origin).partition(".")[0] == "minigrad" for origin in origins)


def _is_plain(value: Any) -> bool:
    return type(value) in (types.ModuleType, types.FunctionType, type)


@functools.lru_cache(1024)
def _slot_names(kind: type) -> set[str]:
    members = [item for cls in kind.__mro__ for item in vars(cls).items()]
    return {name for name, x in members if type(x) is types.MemberDescriptorType and not name.startswith("__")}


_USES = {
    "LOAD_GLOBAL": "global", "LOAD_NAME": "global", "STORE_GLOBAL": "new global", "IMPORT_NAME": "import",
    "LOAD_METHOD": "call",
}  # fmt: skip
# `getattr(a.b, "name")`, perhaps with a plain default. In any other use, the name may be computed.
_LITERAL_GETATTR = re.compile("getattr variable (dot )*constant (call2 |(variable |constant )(dot )*call3 )")


@functools.lru_cache(4096)
def _used(code: types.CodeType) -> dict[str, set[str]]:
    """The names in some code, by their use. A string counts as an attribute, since `getattr` could take it."""
    used: dict[str, set[str]] = {use: set() for use in [*_USES.values(), "attribute"]}
    instructions = list(dis.get_instructions(code))
    for x in instructions:
        if x.opcode in dis.hasname:
            calls = x.opname == "LOAD_ATTR" and sys.version_info >= (3, 12) and (x.arg or 0) & 1
            used["call" if calls else _USES.get(x.opname, "attribute")].add(x.argval)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            for use, names in _used(constant).items():
                used[use] |= names
        else:
            used["attribute"].update(x for x in (constant if type(constant) is tuple else [constant]) if type(x) is str)
    sites = sum(x.opname in ("LOAD_GLOBAL", "LOAD_NAME") and x.argval == "getattr" for x in instructions)
    if "vars" in used["global"] or (sites and sites > len(_LITERAL_GETATTR.findall("".join(map(_word, instructions))))):
        used["attribute"].add("__dict__")  # any attribute may be read
    return used


def _word(x: dis.Instruction) -> str:
    """What `_LITERAL_GETATTR` needs to know of an instruction, in any version of Python."""
    if x.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST"):
        return "getattr " if x.argval == "getattr" else "variable "
    if x.opname in ("PRECALL", "CALL"):
        return f"call{x.arg} "
    return {"LOAD_CONST": "constant ", "LOAD_ATTR": "dot ", "PUSH_NULL": ""}.get(x.opname, "other ")


def _position(value: Any) -> Callable[[], Any] | None:
    """For an object that a call can use up or fill, a function whose result changes if it does."""
    if isinstance(value, Iterator | queue.Queue | queue.SimpleQueue | random.SystemRandom):
        return object  # there is no telling, so it always has
    if isinstance(value, random.Random):
        return value.getstate
    if str(type(value).__module__).startswith("numpy.random") and not isinstance(value, type):
        bits = getattr(value, "bit_generator", None) or getattr(value, "_bit_generator", value)
        return lambda: str(getattr(bits, "state", ""))
    return (lambda: value.cache_info().misses) if type(value) is _CACHE else None

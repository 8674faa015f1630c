"""Makes the guards of a call, as `_frames` reports what it reads.

The rule is that the call holds no object from outside without `reach` having seen it, and `reach` refuses what it
does not know. A container costs only the items that are read, until it *escapes*: it goes where its use cannot be
followed, such as into a loop or a call. From then on all of it is guarded.
"""

from __future__ import annotations

import abc
import functools
import operator
import sys
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._tensor import Tensor
from ..nn._module import Module
from ..optim._lbfgs import LBFGS
from ..optim.optimizer import Optimizer
from . import _known as known
from ._guards import MISSING, Guards, Slot, Summary, is_value
from ._inputs import TensorSnapshot

UNKNOWN: Any = type("Unknown", (), {})()  # in place of a value that is new, or has escaped

_MAX_ITEMS, _MAX_BYTES = 10_000, 1 << 16  # to compare more in each call would take longer than its Python does
_MODULE_STATE = [*vars(Module()), "forward"]
_CALLED_BY_US = ("forward", "backward", "setup_context", "jvp", "vmap", "generate_vmap_rule")
_GETTERS = {
    name: operator.attrgetter(name)
    for name in ("shape", "ndim", "size", "dtype", "__name__", "__qualname__", "__mro__")
}
_DICTS = (dict, OrderedDict, defaultdict)
_PARTS = {
    types.MethodType: ("__func__", "__self__"), functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"), staticmethod: ("__func__",), classmethod: ("__func__",),
    slice: ("start", "stop", "step"), types.GenericAlias: (), types.UnionType: (), types.MemberDescriptorType: (),
    type(Slot.path): (),  # a named tuple's field
}  # fmt: skip
_C_METHODS = (
    types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType,
    types.GetSetDescriptorType,
)  # fmt: skip


class Unguardable(Exception):
    """Raised with what the call does, and the way out."""


class GuardBuilder:
    """`arguments` are the tensors among the call's arguments."""

    def __init__(self, arguments: list[Tensor]) -> None:
        self.guards, self.before, self.arguments = Guards(), TensorSnapshot(arguments), arguments
        self.functions: dict[int, list[types.FunctionType]] = {}  # those reached, by the id of their code
        self.arrays: list[np.ndarray] = []
        self.names: set[str] = set()  # the attributes that were read from unknown objects
        self._searched: dict[tuple[str, bool], int] = {}  # how many of `_candidates` have been, for each of those
        self.routes: dict[int, set[Any]] = defaultdict(set)  # how each object was reached: (id(holder), key) or None
        self._paths: dict[int, str] = {}
        self._guarded: set[tuple[int, Any]] = set()
        self._escaped: set[int] = set()
        self._candidates: list[Any] = []  # the escaped objects that have attributes
        self._cells: dict[str, list[types.CellType]] = defaultdict(list)
        self._unordered: set[int] = set()  # dicts whose order decides nothing
        self._items = 0
        self.take(Tensor, "Tensor")

    def take(self, x: Any, path: str, route: Any = None) -> None:
        """Reach an object whose use cannot be followed."""
        self.reach(x, path, route)
        self.escape(x)

    def reach(self, x: Any, path: str, route: Any = None) -> None:
        """Note that the call holds an object from outside."""
        if x is MISSING or is_value(x):
            return
        self.routes[id(x)].add(route)
        if id(x) in self._paths:
            return
        self.guards.objects[id(x)], self._paths[id(x)], kind = x, path, type(x)
        if id(x) in known.PURE_IDS or kind in _DICTS or kind in known.CONTAINERS or kind is np.ndarray:
            return
        if kind is types.FunctionType:
            self._function(x, path)
        elif kind in _PARTS:
            for name in _PARTS[kind]:
                self.take(getattr(x, name), "self" if name == "__self__" and route is None else path)
        elif kind in (types.BuiltinFunctionType, types.MethodWrapperType, *_C_METHODS):
            self._c_function(x, path)
        elif issubclass(kind, type):
            self._class(x)
        elif kind is not types.ModuleType and kind.__module__ != "typing":
            self._instance(x, path)

    def escape(self, x: Any) -> None:
        """Note that anything may now be done to a value. New objects hold only what has escaped already."""
        if id(x) not in self._paths or id(x) in self._escaped:
            return
        self._escaped.add(id(x))
        kind, path = type(x), self._paths[id(x)]
        if any(x is function for function in known.REFLECTIVE):
            raise Unguardable(f"this use of {x.__name__}()", "call it directly, on an object that is in a variable")
        if kind is np.ndarray:
            if x.nbytes > _MAX_BYTES or x.dtype.hasobject:
                raise Unguardable(f"reading the large NumPy array {path}", "make it a tensor, outside the function")
            self.arrays.append(x)
            self._summary(f"the values of {path}", _array_contents, x)
        elif issubclass(kind, known.CONTAINERS):
            self._items += _length(x)
            if self._items > _MAX_ITEMS + 10 * len(self.guards.tensors):  # layers and optimizers hold some for each
                raise Unguardable(f"using all of {path}, with over {_MAX_ITEMS} items,", "pass what the call needs")
            self._contents(x, path, self.escape)
        if issubclass(kind, types.SimpleNamespace):  # its repr and == read every attribute, in C
            self.take(vars(x), f"vars({path})")
        for cls in (kind, *x.__mro__[1:]) if issubclass(kind, type) else (kind,):
            self.escape(cls)
        is_built_in = x in known.PURE_TYPES if issubclass(kind, type) else not (_has_dict(x) or id(kind) in self._paths)
        if not is_built_in:
            self._candidates.append(x)

    # What instructions read. Each of these gives the value, or UNKNOWN.

    def variable(self, frame: types.FrameType, name: str) -> Any:
        """A global or a built-in."""
        found = self._slot(Slot(name, frame.f_globals, name))
        return self._slot(Slot(name, frame.f_builtins, name)) if found is MISSING else found

    def free_variable(self, name: str, value: Any) -> None:
        """A frame does not show its cells, so guard each cell of that name which holds the value."""
        for cell in list(self._cells[name]):
            if (slot := Slot(name, cell, "cell_contents", False)).get() is value:
                self._slot(slot)

    def module(self, name: str) -> Any:
        """What an import statement finds."""
        if name not in sys.modules:
            raise Unguardable(f"importing {name}", "import it outside the function")
        return self._slot(Slot(name, sys.modules, name))

    def item(self, x: Any, key: Any) -> Any:
        """`x[key]`, or MISSING if a dict lacks it."""
        kind, path = type(x), self._paths.get(id(x))
        if path is not None and id(x) not in self._escaped:
            if kind in _DICTS and is_value(key):
                return self._slot(Slot(f"{path}[{key!r}]", x, key))
            if kind in (list, tuple, deque) and type(key) is int and -len(x) <= key < len(x):
                if key < 0:
                    self.length(x)
                return self._slot(Slot(f"{path}[{key}]", x, key % len(x)))
        self.escape(x)
        self.escape(key)
        return UNKNOWN

    def length(self, x: Any) -> None:
        """`len(x)`."""
        if id(x) in self._paths and type(x) in (*_DICTS, *known.CONTAINERS, np.ndarray):
            self._summary(f"the length of {self._paths[id(x)]}", len, x)
        else:
            self.escape(x)

    def attribute(self, x: Any, name: str, called: bool = False) -> Any:
        """`x.name`, to be read, written or `called` at once."""
        kind = type(x)
        is_plain = x is not UNKNOWN and _has_dict(x) and not issubclass(kind, type | Tensor | str)
        if x is object and name == "__setattr__":
            self.reach(object.__setattr__, name)
            return object.__setattr__
        if name == "__dict__" and is_plain:
            if id(x) in self._paths:
                self.reach(vars(x), f"vars({self._paths[id(x)]})")
            return vars(x)
        if name == "format" and kind is str and not {".", "["} & _field_text(x):
            return UNKNOWN
        if id(x) in self._paths and name in _fixed_attributes(kind):
            self._summary(f"{self._paths[id(x)]}.{name}", _GETTERS[name], x)
            return UNKNOWN
        leaves_array = name == "base" and (kind is np.ndarray or (x is UNKNOWN and bool(self.arrays)))
        if known.is_internal(name) or leaves_array or (name in known.HIDDEN and not is_plain):
            raise Unguardable(f"the attribute {name}", "use it outside the function")
        if x is UNKNOWN or kind in (super, types.MethodType):  # the last two pass the name on to other objects
            self.escape(getattr(x, "__self__", None))
            return self._attribute_of_any(name, called)
        return self._attribute_of_class(x, name) if issubclass(kind, type) else self._attribute_of_instance(x, name)

    def _attribute_of_class(self, cls: type, name: str) -> Any:
        found, of_metaclass = self._inherited(cls, name), self._inherited(type(cls), name)
        is_itself = of_metaclass is MISSING and (type(found) is types.FunctionType or not _is_descriptor(found))
        return found if is_itself and found is not MISSING else self._computed(cls, found, of_metaclass)

    def _attribute_of_instance(self, x: Any, name: str) -> Any:
        kind = type(x)
        inherited = self._inherited(kind, name)
        if hasattr(type(inherited), "__set__") and type(inherited) is not types.MemberDescriptorType:
            return self._computed(x, inherited)
        if kind is types.ModuleType and name not in vars(x) and x.__name__.partition(".")[0] in ("minigrad", "numpy"):
            self.reach(found := getattr(x, name, MISSING), f"{x.__name__}.{name}")  # these import on first use
            return found
        own = self._stored(x, name)
        if (own is not MISSING or inherited is MISSING) and any(x is argument for argument in self.arguments):
            raise Unguardable(f"your own attribute {name} of a tensor argument", "pass it as an argument too")
        if own is not MISSING:
            return own
        if inherited is MISSING and kind is types.ModuleType:
            return self._computed(x, self._stored(x, "__getattr__"))
        if type(inherited) is types.FunctionType or (inherited is dict.get and kind in _DICTS):
            return types.MethodType(inherited, x)
        return self._computed(x, inherited) if inherited is MISSING or _is_descriptor(inherited) else inherited

    def _attribute_of_any(self, name: str, called: bool) -> Any:
        """The object is new, or is any that has escaped."""
        start, end = self._searched.get((name, called), 0), len(self._candidates)
        self._searched[name, called] = end
        self.names.add(name)
        for x in self._candidates[start:end]:
            found = self._stored(x, name, peek=True)
            if found is MISSING and type(x) is types.ModuleType:
                self.escape(self._attribute_of_instance(x, name))
            elif found is not MISSING and (not called or callable(found) or _is_descriptor(found)):
                self.escape(self._stored(x, name))
            elif found is MISSING and _has_dict(x) and not issubclass(type(x), Tensor | type | types.FunctionType):
                self._count_attributes(x)  # a new one could hide its class's
        return UNKNOWN

    def all_attributes(self, x: Any) -> None:
        """`getattr(x, name)` with a name that cannot be followed."""
        if id(x) not in self._paths or not _has_dict(x) or issubclass(type(x), Tensor | type):
            self.escape(getattr)
        self.escape(x)
        for holder in x, *[cls for cls in type(x).__mro__ if cls not in known.PURE_TYPES]:
            self._count_attributes(holder)
            for name in [name for name in vars(holder) if not name.startswith(("__", "_abc_"))]:
                self.escape(self._stored(holder, name))
                self.escape(self._stored(x, name))

    def attribute_of_tensors(self, name: str) -> None:
        """An attribute that is written to an unknown object, which may be any tensor."""
        for x in () if hasattr(Tensor, name) else self.guards.tensors:
            self._stored(x, name)

    def abstract_classes(self) -> None:
        """`isinstance` of an abstract class, with which others may be registered later."""
        self._summary("the classes that are registered with abstract ones", operator.call, abc.get_cache_token)

    def start(self, code: types.CodeType) -> None:
        """Note that some code runs. A notebook's autoreload gives an old function new code."""
        for function in self.functions.get(id(code), ()):
            for name in "__code__", "__defaults__", "__kwdefaults__":
                if getattr(function, name):
                    slot = Slot(f"{function.__name__}.{name}", function, name, False)
                    self.escape(self._slot(slot, follow=name != "__code__"))

    # Guards

    def _slot(self, slot: Slot, follow: bool = True) -> Any:
        """What a slot holds. That is from outside only the first time, since the call may have written there."""
        value, place = slot.get(), (id(slot.holder), slot.key)
        if place not in self._guarded:
            self._guarded.add(place)
            if not issubclass(type(slot.holder), tuple):
                self.guards.slots.append((slot, value))
            if follow:
                self.reach(value, slot.path, place)
        return value

    def _summary(self, what: str, read: Callable[[Any], Any], holder: Any) -> None:
        if (id(holder), read) not in self._guarded and not issubclass(type(holder), tuple | frozenset):
            self._guarded.add((id(holder), read))
            self.guards.summaries.append(Summary(what, read, holder, read(holder)))

    def _contents(self, x: Any, path: str, escape: Callable[[Any], None]) -> None:
        if type(x) is dict and x and {*map(type, x), *map(type, x.values())} == {str}:  # as each Module has one
            self._summary(f"the items of {path}", dict.copy, x)
            if len(x) > 1:
                self._summary(f"the order of {path}", tuple, x)
            return
        self._summary(f"the length of {path}", len if type(x) in (*_DICTS, *known.CONTAINERS) else _length, x)
        keys: Iterable[Any] = range(_length(x))
        if issubclass(type(x), dict | set | frozenset):
            keys = _keys(x)
            if keys and id(x) not in self._unordered:
                self._summary(f"the keys of {path}", _key_ids, x)
            self.guards.objects[id(keys)] = keys
            for key in keys:
                self.take(key, f"a key of {path}")
        if not issubclass(type(x), set | frozenset):
            for key in keys:
                escape(self._slot(Slot(f"{path}[{repr(key) if is_value(key) else '...'}]", x, key)))
        if issubclass(type(x), defaultdict):
            self.escape(self._slot(Slot(f"{path}.default_factory", x, "default_factory", False)))

    def _count_attributes(self, x: Any) -> None:
        self._summary(f"the attributes of {self._paths[id(x)]}", len, self._namespace(x))

    def _namespace(self, x: Any) -> Any:
        """`vars(x)`. A class gives a new proxy each time, so the first is kept, under a key that is no object's id."""
        return self.guards.objects.setdefault(~id(x), vars(x))

    def _stored(self, x: Any, name: str, peek: bool = False) -> Any:
        """What an object itself holds under a name, in a slot or in its dict. To `peek` makes no guard."""
        kind, path = type(x), f"{self._paths.get(id(x))}.{name}"
        inherited = next((vars(cls)[name] for cls in kind.__mro__ if name in vars(cls)), None)
        if type(inherited) is types.MemberDescriptorType and not issubclass(kind, type):
            slot = Slot(path, x, name, False)
        elif _has_dict(x):
            slot = Slot(path, self._namespace(x) if id(x) in self._paths else vars(x), name)
        else:
            return MISSING
        return slot.get() if peek or id(x) not in self._paths else self._slot(slot)

    def _inherited(self, kind: type, name: str) -> Any:
        found = (self._stored(cls, name, peek=cls in known.PURE_TYPES) for cls in kind.__mro__)
        return next((value for value in found if value is not MISSING), MISSING)

    def _computed(self, *objects: Any) -> Any:
        for x in objects:
            self.escape(x)
        return UNKNOWN

    # Kinds of object

    def _function(self, function: types.FunctionType, path: str) -> None:
        code = function.__code__
        cells = zip(code.co_freevars, function.__closure__ or ())
        if str(function.__globals__.get("__name__")).partition(".")[0] == "numpy":
            raise _unknown_call(path)
        if not known.is_trusted(code):
            self.functions.setdefault(id(code), []).append(function)
            for name, cell in cells:
                self._cells[name].append(cell)
        elif not known.is_constant(code):
            for name, cell in cells:
                self.take(Slot(name, cell, "cell_contents", False).get(), path)

    def _c_function(self, function: Any, path: str) -> None:
        if any(function is other for other in known.REFLECTIVE):
            return
        owner = function.__objclass__ if type(function) in _C_METHODS else function.__self__
        if owner is None or type(owner) is types.ModuleType or function.__name__ in known.HIDDEN:
            raise _unknown_call(path)
        if issubclass(type(owner), type) and owner not in known.PURE_TYPES:
            raise _unknown_call(path)
        self.take(owner, path)

    def _class(self, cls: type) -> None:
        if cls in known.PURE_TYPES:
            return
        for other in type(cls), *cls.__bases__:
            self.reach(other, other.__name__)
        if known.is_trusted(cls):
            for name in [
                name for name, x in vars(cls).items() if type(x) is bool or (cls, name) == (Module, "__call__")
            ]:
                self.escape(self._stored(cls, name))  # a setting, or what tools replace
            return
        if cls.__module__ == "collections.abc":
            return
        # Operators and our own code use these with no instruction to see it. A class that is written in C fails here.
        ours = {name for base in cls.__mro__ if known.is_trusted(base) for name in vars(base)}
        self._count_attributes(cls)
        self._summary(f"the bases of {cls.__name__}", _GETTERS["__mro__"], cls)
        for name, member in list(vars(cls).items()):
            if name.startswith("__"):
                is_used = name not in ("__dict__", "__doc__", "__weakref__") and (
                    callable(member) or _is_descriptor(member)
                )
            else:
                is_used = bool(ours) and name != "_abc_impl" and (name in ours or name in _CALLED_BY_US)
            if is_used:
                self.escape(self._stored(cls, name))

    def _instance(self, x: Any, path: str) -> None:
        kind = type(x)
        ours = [cls for cls in kind.__mro__ if known.is_trusted(cls)]
        try:
            self.reach(kind, kind.__name__)
        except Unguardable:
            raise _unknown_object(path, kind) from None
        is_foreign = [cls in known.PURE_TYPES and cls not in known.PLAIN_BASES for cls in kind.__mro__]
        if any(is_foreign) or type(kind.__getattribute__) is types.FunctionType:
            raise _unknown_object(path, kind)
        if known.module_of(kind) == "minigrad.compiler._function":  # a compiled function here is only its original
            self.take(x.__wrapped__, path)
        elif issubclass(kind, Tensor):
            self._tensor(x, path)
        elif not known.is_constant(kind):
            self._slot(Slot(f"the class of {path}", x, "__class__", False), follow=False)
            if _has_dict(x) and not known.is_trusted(kind):
                self._slot(Slot(f"vars({path})", x, "__dict__", False), follow=False)
            if _has_dict(x) and ours:
                self._our_attributes(x, path, ours)

    def _tensor(self, x: Tensor, path: str) -> None:
        self.guards.tensors.append(x)
        self.before.add(x)
        self._slot(Slot(f"{path}.data", x, "_array", False), follow=False)
        self._slot(Slot(f"{path}.requires_grad", x, "_node", False), follow=False)
        if node := x._node or x._frozen_node:
            self.escape(self._slot(Slot(f"the hooks of {path}", node, "hooks", False)))

    def _our_attributes(self, x: Any, path: str, our_classes: list[type]) -> None:
        """Our code is not watched, so guard all that it may read."""
        names = set(vars(x))
        if our_classes == [Module]:
            names &= {*_MODULE_STATE, *x._kinds}
        if Module in our_classes:
            self.escape(self._inherited(type(x), "forward"))
        if Optimizer in our_classes:  # a replay reads the options again
            names -= {"param_groups", "defaults", *(["state"] if LBFGS in our_classes else [])}
            self._unordered |= {id(x.state), *map(id, x.state.values())}
            groups = self._stored(x, "param_groups")
            self._contents(groups, f"{path}.param_groups", lambda group: self.escape(self.item(group, "params")))
        self._count_attributes(x)
        self.escape(x)
        for name in sorted(names):
            self.escape(value := self._stored(x, name))
            if issubclass(type(value), Optimizer):  # as a scheduler's, which reads the options
                self.escape(value.param_groups)


def _unknown_call(path: str) -> Unguardable:
    return Unguardable(f"{path}, which may have effects or state of its own,", "call it outside the function")


def _unknown_object(path: str, kind: type) -> Unguardable:
    return Unguardable(f"{path}, a {kind.__name__} whose state cannot be seen,", "pass in what the call needs of it")


def _fixed_attributes(kind: type) -> tuple[str, ...]:
    """Those that C computes from one part of an object, and that are plain values."""
    if kind is np.ndarray:
        return "shape", "ndim", "size", "dtype"
    return ("__name__", "__qualname__") if issubclass(kind, type | types.FunctionType) else ()


def _has_dict(x: Any) -> bool:
    return bool(type(x).__dictoffset__)


def _is_descriptor(x: Any) -> bool:
    return hasattr(type(x), "__get__")


def _field_text(template: str) -> set[str]:
    """The characters of a format string that could read an attribute or an item."""
    return {c for field in template.split("{")[1:] for c in field.split("}")[0].split(":")[0]}


def _built_in(x: Any) -> Any:
    return next(kind for kind in type(x).__mro__ if kind is OrderedDict or kind in known.CONTAINERS)


def _length(x: Any) -> int:
    return _built_in(x).__len__(x)


def _keys(x: Any) -> list[Any]:
    return list(x if type(x) is dict else _built_in(x).__iter__(x))


def _key_ids(x: Any) -> list[int]:
    return [*map(id, x if type(x) is dict else _keys(x))]


def _array_contents(x: np.ndarray) -> tuple[Any, ...]:
    return x.shape, x.dtype, x.tobytes()

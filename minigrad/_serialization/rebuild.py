"""From what a pickle says to the objects that `load` returns.

No method of a class that the file names is called: not to make an instance, to set its attributes, to hash it or to
ask its type. So `type(x)` stands here for `isinstance`, and the makers of values get only the file's inert records.
"""

from __future__ import annotations

import argparse
import dataclasses
import enum
import functools
import inspect
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import nn
from .._base.caller import warn
from .._tensor import Tensor
from ..nn.parallel._averaging import follow
from ..nn.parallel.distributed import DistributedDataParallel
from . import models, names, values
from .placeholders import ModulePlaceholder, Placeholder
from .restore import Nesting, check_depth, trainable
from .unpickle import PERSISTENT, Budget, Pickled

_CONTAINERS = list, tuple, dict, set, frozenset
_NAMESPACES = {"argparse.Namespace": argparse.Namespace, "types.SimpleNamespace": types.SimpleNamespace}
# An instance of a subclass is made and filled by the first of these among its bases.
_BASES: tuple[Any, ...] = types.SimpleNamespace, OrderedDict, dict, list, tuple, object
_SHORT_TEXT = 1000  # characters of a key that cost nothing to speak of, since a string keeps its hash
_MOST_NAMED = 8  # in a warning


class Rebuilder:
    """Builds the object of one pickle. `makers` turn records of tensors and storages into those."""

    def __init__(self, budget: Budget, makers: dict[str, Callable[..., Any]], script_classes: bool = False) -> None:
        self._budget, self._makers = budget, values.MAKERS | makers
        self._finder, self._nesting = names.Finder(script_classes), Nesting()
        self._made: dict[int, Any] = {}
        self._values: dict[int, Any] = {}
        self._value_ids: set[int] = set()
        self._left_out: dict[str, None] = {}
        self._unfinished: dict[str, None] = {}

    def result(self, root: Any) -> Any:
        """The object, after a warning for what is not as it was saved."""
        result = self._build(root, 0)
        if self._left_out:
            warn(
                f"load: placeholders with the saved data stand for {_listed(self._left_out)}; to have a class rebuilt "
                "or a function returned, import it and name it in minigrad.serialization.safe_globals"
            )
        if self._unfinished:
            warn(f"load: the attributes of {_listed(self._unfinished)} were set without running its __setstate__")
        return result

    def _build(self, node: Any, depth: int) -> Any:
        kind = type(node)
        if kind is not Pickled and kind not in _CONTAINERS:
            self._nesting.reach(depth)
            return node
        if id(node) in self._made:
            self._nesting.again(node, depth)
            return self._made[id(node)]
        with self._nesting.inside(node, depth, kind is Pickled):
            made = self._object(node, depth) if kind is Pickled else self._container(node, depth)
        return self._made.setdefault(id(node), made)

    def _begin(self, node: Any, obj: Any) -> Any:
        """An object that is not yet filled, and that its own parts may lead back to."""
        self._made[id(node)] = obj
        return obj

    # Containers

    def _container(self, node: Any, depth: int) -> Any:
        if type(node) is list:
            (made := self._begin(node, [])).extend(self._each(node, depth))
        elif type(node) is dict:
            (made := self._begin(node, {})).update(self._pairs(node, depth))
        else:
            made = type(node)(self._each(node, depth) if type(node) is tuple else self._keys(node, depth))
        return made

    def _each(self, items: Any, depth: int) -> list[Any]:
        if type(items) not in _CONTAINERS:
            raise ValueError("its pickle fills a container from something that is not one")
        return [self._build(item, depth + 1) for item in self._budget.pay(items)]

    def _keys(self, keys: Any, depth: int) -> list[Any]:
        return [key if self._hashes_safely(key, 0) else self._key_placeholder(key) for key in self._each(keys, depth)]

    def _pairs(self, pairs: Any, depth: int) -> Iterator[tuple[Any, Any]]:
        pairs = list(self._budget.pay(pairs).items() if type(pairs) is dict else self._budget.pay(pairs))
        return zip(self._keys([key for key, _ in pairs], depth), self._each([value for _, value in pairs], depth))

    def _hashes_safely(self, key: Any, depth: int) -> bool:
        check_depth(depth)
        kind = type(key)
        if kind is str and len(key) < _SHORT_TEXT:
            return True
        if kind in (str, int, bytes, float) or id(key) in self._value_ids:
            self._budget.pay(key)
            return True
        if issubclass(kind, enum.Enum):  # the program's own object, which the file has only chosen
            return True
        if names.own_method(kind, "__hash__") or names.own_method(kind, "__eq__"):
            return self._finder.is_safe(kind)
        base: Any = tuple if issubclass(kind, tuple) else frozenset if kind is frozenset else None
        return not base or all(self._hashes_safely(x, depth + 1) for x in self._budget.pay([*base.__iter__(key)]))

    def _key_placeholder(self, key: Any) -> Placeholder:
        self._left_out[f"{type(key).__qualname__} as a key"] = None
        return Placeholder(Pickled("copy", "copy", (key,)))

    # Values: what holds no other objects

    def _value(self, node: Any, depth: int = 0) -> Any:
        """Records in a maker's arguments become values where they are any, and else stay records."""
        check_depth(depth)
        kind = type(self._budget.pay(node))
        if kind is tuple:
            return tuple(self._value(item, depth + 1) for item in node)
        if kind is dict:
            return {key: self._value(item, depth + 1) for key, item in zip(self._budget.keys(node), node.values())}
        if kind is not Pickled or node.args is None:
            return node
        if id(node) not in self._values:
            made = NotImplemented
            if node.path in values.STATE_MAKERS:
                made = values.STATE_MAKERS[node.path](*self._value((node.state, *node.args), depth + 1))
            elif node.path in self._makers:
                made = self._makers[node.path](*self._value(node.args, depth + 1))
            self._values[id(node)] = node if made is NotImplemented else made
            self._value_ids.add(id(self._values[id(node)]))
        return self._budget.pay(self._values[id(node)])

    # Everything else

    def _object(self, node: Pickled, depth: int) -> Any:
        if node.args is None:
            found = self._finder.find(node)
            return self._placeholder(node, depth) if found is None else found
        is_value = node.path in self._makers or node.path in values.STATE_MAKERS
        if is_value and node.module != PERSISTENT and (value := self._value(node)) is not node:
            if type(value) is np.ndarray and value.dtype.hasobject:
                self._begin(node, value)
                for index, item in enumerate(self._each(node.state[-1], depth)):
                    value.reshape(-1)[index : index + 1].fill(item)  # unlike assigning, this asks the item nothing
            return value
        if node.path == "torch._dynamo.eval_frame.OptimizedModule" and node.args:  # `torch.compile`'s wrapper
            return self._build(node.args[0], depth + 1)
        for attempt in self._tensor, self._collection, self._callable, self._instance:
            if (made := attempt(node, depth)) is not NotImplemented:
                return made
        return self._placeholder(node, depth)

    def _tensor(self, node: Pickled, depth: int) -> Any:
        """A parameter, or a tensor with attributes."""
        state = None
        match node.path, node.args:
            case "torch._utils._rebuild_parameter", (data, trains, _):
                x = self._value(data)
            case "torch._utils._rebuild_parameter_with_state", (data, trains, _, state):
                x = self._value(data)
            case "torch.nn.parameter.Parameter", (data, *rest):  # before PyTorch 1.0
                x, trains = self._value(data), node.state[3] if node.state else rest in ([], [True])
            case "torch._tensor._rebuild_from_type_v2" | "torch._tensor._rebuild_from_type", (
                Pickled(args=None) as maker, _, tuple(args), state,
            ) if maker.path in self._makers:  # fmt: skip
                x, trains = self._makers[maker.path](*self._value(args)), None
            case _:
                return NotImplemented
        if type(x) is not Tensor:
            return x if type(x) is np.ndarray else NotImplemented
        if trains is not None:
            x = nn.Parameter(trainable(x.detach(), trains is True), trains is True)
        elif type(state) is dict and state.get("_is_buffer") is True and not x.requires_grad:
            x = nn.Buffer(x)
        self._begin(node, x)
        attributes = self._attributes(self._state(state, depth))
        vars(x).update(
            {name: v for name, v in attributes.items() if not hasattr(Tensor, name) and name != "_is_buffer"}
        )
        return x

    def _collection(self, node: Pickled, depth: int) -> Any:
        made: Any
        match node.path, node.args:
            case "builtins.set" | "builtins.frozenset", (items,):
                return (set if node.name == "set" else frozenset)(self._keys(items, depth))
            case "collections.Counter", (dict(pairs),):
                return Counter(dict(self._pairs(pairs, depth)))
            case "collections.deque", () | ((), int()):
                (made := self._begin(node, deque(*node.args or ()))).extend(self._each(node.items, depth))
                return made
            case "collections.defaultdict", () | (Pickled(),):
                made = self._begin(node, defaultdict())
                for factory in self._each(node.args, depth):
                    made.default_factory = factory
            case "collections.OrderedDict", () | (list(),):  # Python 2 gave the pairs as an argument
                made = self._begin(node, OrderedDict())
                for pairs in node.args or ():
                    made.update(self._pairs(pairs, depth))
            case _:
                return NotImplemented
        made.update(self._pairs(node.pairs, depth))
        if type(made) is OrderedDict and type(node.state) is dict and "_metadata" in node.state:
            made._metadata = self._build(node.state["_metadata"], depth + 1)  # type: ignore[attr-defined]
        return made

    def _callable(self, node: Pickled, depth: int) -> Any:
        """A method of a rebuilt module, or a `partial` of one of our functions or layers, or of a safe one."""
        match node.path, node.args, node.state:
            case "builtins.getattr", (Pickled() as owner, str(name)), None if not name.startswith("__"):
                kind = type(module := self._build(owner, depth + 1))
                method = inspect.getattr_static(kind, name, None)
                if issubclass(kind, nn.Module) and type(method) is types.FunctionType:
                    return types.MethodType(method, module)
            case "functools.partial", _, (Pickled(args=None) as named, tuple(args), dict() | None as keywords, _):
                function = self._finder.find(named)
                if function is not None and (function is names.shared(named) or self._finder.is_safe(function)):
                    return functools.partial(
                        function, *self._each(args, depth), **dict(self._pairs(keywords or {}, depth))
                    )
        return NotImplemented

    def _instance(self, node: Pickled, depth: int) -> Any:
        cls: Any = _NAMESPACES.get(node.path) or self._finder.find(node)
        if not issubclass(type(cls), type) or issubclass(cls, Tensor):
            return NotImplemented
        if issubclass(cls, enum.Enum):
            return self._member(cls, node)
        base = next(base for base in _BASES if issubclass(cls, base))
        if type(node.state) is list and (fields := _frozen_slots(cls)):
            node.state = dict(zip(fields, node.state, strict=True))
        if not _needs_no_constructor(node, cls, base):
            return NotImplemented
        try:
            obj = base.__new__(cls, *([self._each(node.args, depth)] if base is tuple else []))
        except TypeError:  # it is abstract, or has a base in C whose memory only its own constructor can fill
            return NotImplemented
        self._begin(node, obj)
        if node.items:
            list.extend(obj, self._each(node.items, depth))
        for key, value in self._pairs(node.pairs, depth):
            base.__setitem__(obj, key, value)
        self._set_state(obj, self._state(node.state, depth))
        if node.state is not None and names.own_method(cls, "__setstate__"):
            self._unfinished[node.path] = None
        if issubclass(cls, DistributedDataParallel):
            follow(obj)
        return obj

    def _member(self, cls: Any, node: Pickled) -> Any:
        if node.args is None or len(node.args) != 1:
            return NotImplemented
        wanted = self._value(node.args[0])
        members = inspect.getattr_static(cls, "_member_map_").values()
        return next((m for m in members if type(m._value_) is type(wanted) and m._value_ == wanted), NotImplemented)

    def _placeholder(self, node: Pickled, depth: int) -> Placeholder:
        self._left_out[node.path] = None
        record = Pickled(node.module, node.name, new=node.new)
        is_module = models.is_module(node.state)
        obj = self._begin(node, (ModulePlaceholder if is_module else Placeholder)(record))
        if node.module == PERSISTENT:  # the data of a kind of tensor that we lack
            record.args = (self._value(node).values,)
        elif node.args is not None:
            record.args = tuple(self._each(node.args, depth))
        record.items, record.pairs = self._each(node.items, depth), list(self._pairs(node.pairs, depth))
        record.state = self._state(node.state, depth)
        self._set_state(obj, record.state)
        vars(obj)["pickled"] = record
        return obj

    def _state(self, state: Any, depth: int) -> Any:
        """A dict of attributes is one level with its object."""
        return None if state is None else self._build(state, depth if type(state) is dict else depth + 1)

    def _attributes(self, state: Any) -> dict[str, Any]:
        """Those that may be set. A name such as `__array_interface__` has a meaning, so it may only hold text."""
        attributes: dict[str, Any] = {}
        for part in _parts_of(state):
            attributes |= self._budget.pay(part) if type(part) is dict else {}
        return {
            name: value
            for name, value in attributes.items()
            if type(name) is str and (type(value) is str or not name[:2] == name[-2:] == "__")
        }

    def _set_state(self, obj: Any, state: Any) -> None:
        cls, attributes = type(obj), self._attributes(state)
        if issubclass(cls, nn.Module):
            attributes = models.attributes_of(cls, attributes, self._budget)
        slots = _slots(cls)
        for name, value in attributes.items():
            if name in slots:
                slots[name].__set__(obj, value)
            else:
                object.__getattribute__(obj, "__dict__")[name] = value


def _parts_of(state: Any) -> Any:
    """By default pickle gives a dict of attributes as the state, or that and one of slots."""
    return [part for part in (state if type(state) is tuple and len(state) == 2 else [state]) if part is not None]


def _needs_no_constructor(node: Pickled, cls: type, base: type) -> bool:
    """Whether the record is only the attributes and the items of an instance of this class."""
    if any(type(part) is not dict for part in _parts_of(node.state)):
        return False
    if issubclass(cls, nn.Module) != models.is_module(node.state):
        return False
    if issubclass(cls, nn.Module) and not models.is_supported(cls, node.state):
        return False
    if (node.items and base is not list) or (node.pairs and not issubclass(base, dict)):
        return False
    if names.is_named_tuple(cls):
        return node.new and len(node.args or ()) == len(inspect.getattr_static(cls, "_fields"))
    return not node.args and (node.new or base in (types.SimpleNamespace, OrderedDict))  # these two pickle as a call


def _frozen_slots(cls: type) -> list[str]:
    """The fields of a frozen dataclass with slots, whose state is a list of their values."""
    is_such = "__slots__" in vars(cls) and dataclasses.is_dataclass(cls) and not names.own_method(cls, "__setstate__")
    return [field.name for field in dataclasses.fields(cls)] if is_such else []


def _slots(cls: type) -> dict[str, Any]:
    members = (item for base in cls.__mro__[-2::-1] if "__slots__" in vars(base) for item in vars(base).items())
    return {name: slot for name, slot in members if type(slot) is types.MemberDescriptorType}


def _listed(paths: dict[str, None]) -> str:
    shown = ", ".join(repr(path[:200]) for path in list(paths)[:_MOST_NAMED])
    return shown + (f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else "")

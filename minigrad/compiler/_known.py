"""What a replay may skip without having watched it. Anything that is not listed here means that Python runs."""

from __future__ import annotations

import abc
import builtins
import collections
import functools
import itertools
import math
import operator
import types
import typing
from typing import Any

import numpy as np

from .._base.caller import PACKAGE

# Our code that reads only what it is given, and calls `graph_break` for anything that a replay would leave out.
_TRUSTED = (
    "_base", "_core", "_tensor", "amp", "autograd", "compiler", "distributed._collectives", "distributions", "fft",
    "func", "jit", "linalg", "nn", "onnx._importer", "ops", "optim", "quant", "sparse", "special",
    "utils.checkpoint",
)  # fmt: skip
_QUERIES = ("device_count", "is_available", "is_bf16_supported")  # of `cuda`, whose answers stay the same
# Code whose objects hold nothing that changes, or as a random generator does, only what a replay reads again.
_CONSTANT = ("_base", "_core", "_tensor", "ops")


@functools.cache
def _is_within(module: str, packages: tuple[str, ...]) -> bool:
    return f"{module}.".startswith(tuple(f"minigrad.{package}." for package in packages))


def module_of(x: type | types.CodeType) -> str:
    """Where a class or some code of ours is defined. A function's `__module__` may be that of what it wraps."""
    if isinstance(x, type):
        return str(x.__module__)
    inner = x.co_filename.removeprefix(PACKAGE)
    return "" if inner is x.co_filename else "minigrad." + inner.removesuffix(".py").replace(PACKAGE[-1], ".")


def is_trusted(x: type | types.CodeType) -> bool:
    """Whether a class or some code is ours, and needs no watching."""
    module = module_of(x)
    return _is_within(module, _TRUSTED) or (
        module == "minigrad.cuda.__init__" and getattr(x, "co_name", "") in _QUERIES
    )


def is_constant(x: type | types.CodeType) -> bool:
    """Whether an instance of a class, or the closure of some code, needs no guards."""
    return _is_within(module_of(x), _CONSTANT)


def _members(module: Any, names: str) -> list[Any]:
    return [getattr(module, name) for name in names.split()]


def _public(module: Any) -> list[Any]:
    return [value for name, value in vars(module).items() if not name.startswith("_")]


CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)

# Types whose methods depend on and change only their operands. Of these, `_builder` refuses any object from before the
# call whose state it cannot guard, such as an iterator.
PURE_TYPES = {
    object, type, super, bool, int, float, complex, str, bytes, range, slice, type(None), *CONTAINERS,
    collections.OrderedDict, collections.defaultdict, types.SimpleNamespace, types.FunctionType, types.ModuleType,
    types.GenericAlias, types.UnionType, typing.Generic, property, staticmethod, classmethod, functools.partial,
    enumerate, filter, map, reversed, zip, operator.itemgetter, np.ndarray, np.dtype, np.ufunc, np.finfo, np.iinfo,
    *_public(itertools), *[base for kind in np.sctypeDict.values() for base in kind.__mro__],
    *[x for x in _public(builtins) if isinstance(x, type) and issubclass(x, BaseException)],
}  # fmt: skip
# Those whose objects hold nothing but their attributes and items, or hold nothing that changes.
PLAIN_BASES = {
    object, type, int, float, str, bytes, *CONTAINERS, collections.OrderedDict, collections.defaultdict,
    types.SimpleNamespace, typing.Generic,
}  # fmt: skip

_PURE_FUNCTIONS = [
    *_members(builtins, "abs all any bin callable chr divmod format hash hex isinstance issubclass iter len max min"),
    *_members(builtins, "next oct ord pow repr round sorted sum"),
    *_members(operator, "abs add and_ contains eq floordiv ge getitem gt index invert le lt matmul mod mul ne neg"),
    *_members(operator, "not_ or_ pow sub truediv truth xor"),
    *_members(np, "all any arange argmax argmin argsort array asarray clip concatenate cumprod cumsum diag dot eye"),
    *_members(np, "full isscalar linspace max mean meshgrid min ndim ones outer prod repeat reshape round shape"),
    *_members(np, "stack std sum tile transpose tril triu var where zeros zeros_like ones_like full_like"),
    *filter(callable, _public(math)),
    *[x for x in _public(np) if isinstance(x, np.ufunc)],
    functools.reduce, abc.ABCMeta, np.finfo, np.iinfo,
]  # fmt: skip
PURE_IDS = {id(x) for x in _PURE_FUNCTIONS}

# These reach an attribute by a string, so they are allowed only in calls whose object and name are known.
REFLECTIVE = (getattr, hasattr, setattr, vars, object.__setattr__)

# Attributes of built-in objects, arrays and tensors that lead to their insides, or to the world outside.
HIDDEN = {
    "format", "format_map", "mro", "gi_frame", "gi_code", "tb_frame", "ctypes", "dump", "tofile", "data_ptr",
    "grad_fn", "_array", "_backend", "_grad", "_node", "_version", "_view",
    "__getattribute__", "__setattr__", "__delattr__", "__subclasses__", "__reduce__", "__reduce_ex__",
}  # fmt: skip
_PLAIN_SPECIAL = {
    "__call__", "__class__", "__contains__", "__doc__", "__enter__", "__exit__", "__getitem__", "__init__", "__iter__",
    "__len__", "__module__", "__name__", "__new__", "__post_init__", "__qualname__", "__setitem__",
}  # fmt: skip


def is_internal(name: str) -> bool:
    """Whether a name is special, as `__globals__` is, and so may lead anywhere from any object."""
    return name.startswith("__") and name.endswith("__") and name not in _PLAIN_SPECIAL

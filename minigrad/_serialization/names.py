"""The names of classes and functions in a file: those that `save` writes, and those that `load` trusts."""

from __future__ import annotations

import contextlib
import enum
import importlib
import inspect
import re
import sys
import types
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .. import nn, ops, optim
from .._base import dtypes
from .._tensor import Tensor
from ..amp import GradScaler
from ..ops._conversion import channels_last, contiguous_format, preserve_format
from ..ops._random.draw import Generator
from ..utils.data import dataset
from .unpickle import Pickled

# Their subclasses are their attributes, so setting those rebuilds them.
_STATEFUL = nn.Module, optim.Optimizer, optim.lr_scheduler.LRScheduler, GradScaler, Generator, dataset.Dataset
_PLAIN_TYPES = bool, int, float, complex, str, bytes, list, tuple, set, frozenset, dict, OrderedDict, Counter, deque

_CONSTANTS: dict[str, Any] = {f"{kind.__module__}.{kind.__name__}": kind for kind in _PLAIN_TYPES}
_CONSTANTS |= {f"numpy.{kind.__name__}": kind for kind in np.sctypeDict.values()}
_CONSTANTS |= {f"torch.{name}": dtype for name, dtype in dtypes.BY_NAME.items()}
_CONSTANTS |= {f"torch.{each._name}": each for each in (channels_last, contiguous_format, preserve_format)}
_CONSTANTS |= {"builtins.Ellipsis": ..., "torch.Tensor": Tensor}

# The namespaces that we share with PyTorch. A file names what is in them as PyTorch does, so that it opens there.
_SHARED = {"torch.nn": nn, "torch.nn.functional": nn.functional, "torch": ops, "torch.nn.utils.rnn": nn.utils.rnn}
_SHARED |= {f"torch.nn.utils.{x}": sys.modules[f"minigrad.nn.utils.{x}"] for x in ("spectral_norm", "weight_norm")}
_SHARED["torch.utils.data.dataset"] = dataset
# Where PyTorch defines what those offer.
_DEFINED_IN = {
    r"torch\.nn\.(modules\.\w+|parallel\.data_parallel|parameter)": "torch.nn",
    r"torch\._C\._nn": "torch.nn.functional",
    r"torch\.(_C|functional)": "torch",
}
_RENAMED = {"NonDynamicallyQuantizableLinear": "Linear", "_LinearWithBias": "Linear", "log_sigmoid": "logsigmoid"}

_safe: list[Any] = []


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let `load` rebuild instances of these classes, by setting their attributes, and return these functions.

    It never calls them, except to hash an instance that is a key. An item may be a pair of a class and the full name
    that it has in the file.
    """
    _safe.extend(_entries(safe_globals))


def get_safe_globals() -> list[Any]:
    """What `add_safe_globals` and `safe_globals` now allow."""
    return list(dict.fromkeys(_safe))


def clear_safe_globals() -> None:
    """Undo every `add_safe_globals`."""
    _safe.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals` for the length of a `with` block."""
    _safe.extend(entries := _entries(safe_globals))
    try:
        yield
    finally:
        for entry in entries:
            with contextlib.suppress(ValueError):  # the block may have cleared them
                _safe.remove(entry)


def _entries(given: Iterable[Any]) -> list[Any]:
    entries = list(given)
    for entry in entries:
        is_pair = isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], str)
        if not is_pair and not hasattr(entry, "__qualname__"):
            raise TypeError(f"safe_globals: expected classes, functions or (class, name) pairs, got {entry!r}")
    return entries


def public_name(obj: Any) -> tuple[str, str] | None:
    """The module and the name for a class or a function. Ours get a public path, which outlives any move, or None."""
    module = getattr(obj, "__module__", None) or "builtins"
    if module.partition(".")[0] != "minigrad":
        return module.replace("pathlib._local", "pathlib"), obj.__qualname__
    above = module.partition("._")[0]
    for path, home in *_SHARED.items(), *((path, sys.modules[path]) for path in (above, "minigrad")):
        names = [name for name in home.__all__ if vars(home).get(name) is obj or _offered(home).get(name) is obj]
        if names:
            return path, obj.__name__ if obj.__name__ in names else names[0]
    return None


def _offered(home: types.ModuleType) -> dict[str, Any]:
    """A namespace as users see it. `minigrad` offers some ops in a wrapper that takes `out=`."""
    return vars(sys.modules["minigrad"] if home is ops else home)


def is_plain_type(obj: Any) -> bool:
    """Whether it is the type of a number, a string or a container."""
    return any(obj is kind for kind in _PLAIN_TYPES)


def is_named_tuple(cls: type) -> bool:
    """Whether `collections.namedtuple` made the class or a base."""
    return issubclass(cls, tuple) and type(inspect.getattr_static(cls, "_fields", None)) is tuple


def own_method(cls: type, name: str) -> bool:
    """Whether the class has this method from code that is neither ours nor a built-in type's."""
    method = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    if type(method) is types.FunctionType:
        return (method.__module__ or "").partition(".")[0] not in ("minigrad", "dataclasses")
    return method is not None and type(method) is not types.WrapperDescriptorType


class Finder:
    """Looks up a file's names among what is already imported. No lookup runs a `__getattr__` or a property."""

    def __init__(self, script_classes: bool = False) -> None:
        self._script_classes = script_classes
        pairs = [item if isinstance(item, tuple) else (item, ".".join(public_name(item) or ())) for item in _safe]
        self._safe = {path: obj for obj, path in pairs}
        self._found: dict[tuple[str, str], Any] = {}

    def is_safe(self, obj: Any) -> bool:
        """Whether the program has named it in `safe_globals`."""
        return any(obj is other for other in self._safe.values())

    def find(self, node: Pickled) -> Any:
        """The class, function or constant that a file may have for this name, or None."""
        if (key := (node.module, node.name)) not in self._found:
            self._found[key] = self._find(node)
        return self._found[key]

    def _find(self, node: Pickled) -> Any:
        for table in _CONSTANTS, self._safe:
            if node.path in table:
                return table[node.path]
        if node.module.partition(".")[0] == "torch":
            return shared(node)
        if node.module == "minigrad.quant":  # the one home of modules that nothing here has imported
            importlib.import_module(node.module)
        found: Any = sys.modules.get(node.module)
        for part in node.name.split("."):
            if not issubclass(type(found), type | types.ModuleType):
                return None
            found = inspect.getattr_static(found, part, None)
        return found if issubclass(type(found), type) and _is_its_attributes(found, self._script_classes) else None


def shared(node: Pickled) -> Any:
    """Our layer or function on tensors for a name of PyTorch's, or None."""
    path = next((path for pattern, path in _DEFINED_IN.items() if re.fullmatch(pattern, node.module)), node.module)
    name = re.sub(r"^_VariableFunctions(Class)?\.", "", _RENAMED.get(node.name, node.name))
    return _offered(_SHARED[path]).get(name) if path in _SHARED and name in _SHARED[path].__all__ else None


def _is_its_attributes(cls: type, script_classes: bool) -> bool:
    """A `__del__` would run on the file's attributes as soon as the object is dropped."""
    is_record = is_named_tuple(cls) or inspect.getattr_static(cls, "__dataclass_fields__", None) is not None
    is_stateful = any(base in (*_STATEFUL, enum.Enum) for base in cls.__mro__)
    is_scripts = script_classes and {vars(base).get("__module__") for base in cls.__mro__[:-1]} == {"__main__"}
    return (is_record or is_stateful or is_scripts) and not own_method(cls, "__del__")

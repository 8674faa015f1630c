"""TorchScript's decorators, which here leave Python as it is. For speed use `compile`, and to deploy, `onnx.export`."""

from __future__ import annotations

import builtins
import contextlib
import typing
from collections.abc import Callable
from typing import Any, Final, NoReturn, TypeVar

from ._base.aliases import add_submodules
from ._base.unknown import refuse_unknown
from .nn import Module

__all__ = [
    "Attribute", "Final", "ScriptModule", "annotate", "export", "freeze", "ignore", "interface", "is_scripting",
    "is_tracing", "isinstance", "load", "optimize_for_inference", "optimized_execution", "save", "script",
    "script_if_tracing", "script_method", "trace", "unused",
]  # fmt: skip

T = TypeVar("T")
add_submodules(__name__, "annotations", {name: getattr(typing, name) for name in ("Dict", "List", "Optional", "Tuple")})
if not typing.TYPE_CHECKING:
    __getattr__ = refuse_unknown(__name__)

_NO_FILES = "minigrad has no TorchScript files; save the state_dict, or use onnx.export and onnx.load"


def Attribute(value: T, type: Any) -> T:
    """The value itself, as a scripted module would hold it."""
    return value


class ScriptModule(Module):
    """A plain Module, for classes in the old style that derive from this one."""


def script(obj: T, optimize: None = None, example_inputs: Any = None) -> T:
    """The function, class or Module itself."""
    return obj


def trace(func: T, example_inputs: Any = None, **options: Any) -> T:
    """The function or Module itself, so its branches and its `training` flag stay live."""
    return func


def export(fn: T) -> T:
    """The function itself."""
    return fn


unused = interface = script_method = script_if_tracing = _overload_method = _script_if_tracing = export


def ignore(drop: Any = False, **options: Any) -> Any:
    """The function itself, as `@ignore` or `@ignore(drop=True)`."""
    return drop if callable(drop) or builtins.isinstance(drop, property) else export


def freeze(mod: T, preserved_attrs: Any = None, optimize_numerics: bool = True) -> T:
    """The Module itself."""
    return mod


def optimize_for_inference(mod: T, other_methods: Any = None) -> T:
    """The Module itself."""
    return mod


def optimized_execution(should_optimize: bool) -> contextlib.AbstractContextManager[None]:
    """A `with` block that changes nothing."""
    return contextlib.nullcontext()


def annotate(the_type: Any, the_value: T) -> T:
    """The value itself."""
    return the_value


def isinstance(obj: Any, target_type: Any) -> bool:
    """The built-in, which also looks inside containers for a type such as `list[Tensor]`."""
    container, parts = typing.get_origin(target_type), typing.get_args(target_type)
    if container not in (list, tuple, dict):
        return any(isinstance(obj, part) for part in parts) if parts else builtins.isinstance(obj, target_type)
    if not builtins.isinstance(obj, container):
        return False
    if container is tuple:
        return len(obj) == len(parts) and all(map(isinstance, obj, parts))
    items = obj.items() if container is dict else zip(obj)
    return all(all(map(isinstance, item, parts)) for item in items)


def is_scripting() -> bool:
    """False."""
    return False


def is_tracing() -> bool:
    """False."""
    return False


def save(m: Module | Callable[..., Any], f: Any, **options: Any) -> NoReturn:
    """An error that names what to use instead."""
    raise NotImplementedError(f"jit.save: {_NO_FILES}")


def load(f: Any, map_location: Any = None, **options: Any) -> NoReturn:
    """An error that names what to use instead."""
    raise NotImplementedError(f"jit.load: {_NO_FILES}")

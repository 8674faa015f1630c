"""Private names of PyTorch's that programs use all the same. They exist only under the alias."""

from __future__ import annotations

from types import ModuleType, SimpleNamespace
from typing import Any

from .._base import pytree
from .._base.devices import device
from .._tensor import Size
from ..ops._random.draw import Generator


def _module(name: str, **members: Any) -> ModuleType:
    module = ModuleType(f"torch.{name}")
    vars(module).update(members)
    return module


def _hint(*args: Any, **kwargs: Any) -> None:
    """Tunes a compiler that minigrad does not have."""


def _from_compiler(name: str) -> Any:
    from .. import compiler

    if name not in compiler.__all__:
        raise AttributeError(f"minigrad stands for torch here, and has no torch._dynamo.{name}; see minigrad.compiler")
    return getattr(compiler, name)


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


# Their settings tune PyTorch's compiler, and change no result.
_dynamo_config = _module("_dynamo.config", suppress_errors=False, cache_size_limit=8, recompile_limit=8)
_inductor_config = _module("_inductor.config", triton=SimpleNamespace(), cpp=SimpleNamespace())
_dynamo = _module(
    "_dynamo", config=_dynamo_config, mark_dynamic=_hint, maybe_mark_dynamic=_hint, mark_static=_hint,
    graph_break=_hint, __path__=[], __getattr__=_from_compiler,
)  # fmt: skip
_inductor = _module("_inductor", config=_inductor_config, __path__=[])
_C = _module("_C", Generator=Generator, Size=Size, device=device, _get_tracing_state=_hint, _log_api_usage_once=_hint)
_pytree = _module(
    "utils._pytree", tree_flatten=pytree.flatten, tree_unflatten=pytree.unflatten, tree_map=pytree.map_leaves,
    tree_leaves=lambda tree: pytree.flatten(tree)[0],
)  # fmt: skip

MODULES = _dynamo, _dynamo_config, _inductor, _inductor_config, _C, _pytree
NAMES = {"_dynamo": _dynamo, "_inductor": _inductor, "_C": _C, "_assert": _assert}

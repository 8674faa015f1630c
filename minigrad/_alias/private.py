"""Private names of PyTorch's that programs use all the same. They exist only under the alias."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

from .. import ops
from .._base.devices import device
from .._core.interpreters import innermost
from .._tensor import Size, Tensor
from .._tensor.storage import UntypedStorage
from ..ops._random.draw import Generator
from . import absent, pickles

_Dual = namedtuple("_Dual", "primal tangent")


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


def _flatten(tensors: Sequence[Tensor]) -> Tensor:
    return ops.cat([x.reshape(-1) for x in tensors])


def _unflatten(flat: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(part.view_as(x) for part, x in zip(flat.split([x.numel() for x in tensors]), tensors))


# Their settings tune PyTorch's compiler, and change no result.
_dynamo_config = _module("_dynamo.config", suppress_errors=False, cache_size_limit=8, recompile_limit=8)
_inductor_config = _module("_inductor.config", triton=SimpleNamespace(), cpp=SimpleNamespace())
_dynamo = _module(
    "_dynamo", config=_dynamo_config, mark_dynamic=_hint, maybe_mark_dynamic=_hint, mark_static=_hint,
    graph_break=_hint, __path__=[], __getattr__=_from_compiler,
)  # fmt: skip
_inductor = _module("_inductor", config=_inductor_config, __path__=[])
_C = _module(
    "_C", Generator=Generator, Size=Size, device=device, _get_tracing_state=_hint, _log_api_usage_once=_hint,
    _functorch=SimpleNamespace(is_functorch_wrapped_tensor=lambda x: bool(innermost([x]))),
)  # fmt: skip
_utils = _module(
    "_utils", _flatten_dense_tensors=_flatten, _unflatten_dense_tensors=_unflatten,
    _rebuild_tensor_v2=pickles._rebuild_tensor_v2, _rebuild_parameter=pickles._rebuild_parameter,
)  # fmt: skip
_storage = _module("storage", UntypedStorage=UntypedStorage, _load_from_bytes=pickles._load_from_bytes)
_fx = absent.fill(_module("fx", wrap=lambda function: function))  # which only marks a function for a tracer
_flex = absent.fill(_module("nn.attention.flex_attention"))  # no finder is asked, as its parent is a plain module
# Nothing can make a dual tensor, so none has a tangent to unpack.
_forward_ad = absent.fill(_module("autograd.forward_ad", unpack_dual=lambda tensor, level=None: _Dual(tensor, None)))

MODULES = _dynamo, _dynamo_config, _inductor, _inductor_config, _C, _utils, _storage, _fx, _flex, _forward_ad
NAMES = {"_dynamo": _dynamo, "_inductor": _inductor, "_C": _C, "_utils": _utils, "fx": _fx, "_assert": _assert}
# A dtype that libraries compare theirs with. No tensor has it, and asking for it is an error.
NAMES |= {name: name for name in ("complex32", "chalf")}

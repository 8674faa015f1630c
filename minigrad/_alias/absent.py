"""Modules that minigrad lacks, and that programs import at the top for a branch that they seldom take.

Their names can be imported, subclassed and given to `isinstance`. Calling one is the error.
"""

from __future__ import annotations

import importlib.util
import sys
from types import ModuleType
from typing import Any, NoReturn

from .._base.lacking import advice

_PATHS = """
    autograd.forward_ad autograd.graph cuda.comm distributed._composable distributed._functional_collectives
    distributed._tensor distributed.algorithms distributed.checkpoint distributed.device_mesh distributed.fsdp
    distributed.optim distributed.tensor fx
    nn.attention.flex_attention nn.parallel.comm nn.parallel.parallel_apply nn.parallel.replicate
    nn.parallel.scatter_gather nn.utils.fusion nn.utils.prune utils.cpp_extension utils.dlpack
    torchvision.datasets.utils torchvision.models.feature_extraction torchvision.models.inception
    torchvision.ops
""".split()  # noqa: SIM905
if not importlib.util.find_spec("onnx"):  # PyTorch needs that package only when it exports
    _PATHS.append("onnx")
# Likewise names in a module that we have.
_NAMES = {
    "torch.distributed": "nn",
    "torch.utils.data.dataloader": "_collate_fn_t _worker_init_fn_t",  # only for annotations
    "torchvision.datasets": "CelebA EMNIST ImageNet KMNIST LSUN STL10 SVHN",
    "torchvision.models": "alexnet inception_v3",
}


class _Absent(type):
    _refusal: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(cls._refusal)


def _placeholder(module: str, name: str) -> type:
    way_out = advice(_root(module) or module.removeprefix("torch.")) or "use the real PyTorch for this part"
    return _Absent(name, (), {"_refusal": f"{module}.{name}: minigrad stands for torch here, and lacks it; {way_out}"})


def _root(name: str) -> str:
    return next((path for path in _PATHS if f"{name}.".removeprefix("torch.").startswith(f"{path}.")), "")


def covers(name: str) -> bool:
    """Whether a module is one of these, or lies under one."""
    return bool(_root(name))


def complete(path: str, module: ModuleType) -> None:
    """Give one of our modules the names and the inner modules that it lacks, if they are listed."""
    for name in _NAMES.get(path, "").split():
        vars(module).setdefault(name, _placeholder(path, name))
    for parent, _, name in (inner.rpartition(".") for inner in _PATHS):
        if parent == path.removeprefix("torch.") and name not in vars(module):
            inner = f"{path}.{name}"
            vars(module)[name] = sys.modules.setdefault(inner, fill(ModuleType(inner)))


def fill(module: ModuleType) -> ModuleType:
    """Make a module offer any public name."""

    def find(name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return vars(module).setdefault(name, _placeholder(module.__name__, name))

    vars(module).update(__getattr__=find, __path__=[])
    return module

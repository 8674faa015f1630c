"""Modules that minigrad lacks, and that programs import at the top for a branch that they seldom take.

Their names can be imported, subclassed and given to `isinstance`. Calling one is the error.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any, NoReturn

from .._base.lacking import advice

PATHS = (
    "torch.fx", "torch.nn.attention.flex_attention", "torch.distributed.algorithms", "torch.distributed.checkpoint",
    "torch.distributed.device_mesh", "torch.distributed.fsdp", "torch.distributed.optim", "torch.distributed.tensor",
    "torchvision.models.feature_extraction", "torchvision.ops", "torch.distributed._functional_collectives",
    "torch.distributed._composable", "torch.autograd.forward_ad", "torch.nn.utils.fusion",
)  # fmt: skip
# Likewise names in a module that we have.
_NAMES = {
    "torch.distributed": "nn",
    "torchvision.datasets": "CelebA EMNIST ImageNet KMNIST LSUN STL10 SVHN",
    "torchvision.models": "VGG16_Weights VGG19_Weights alexnet inception_v3 vgg16 vgg19",
}


class _Absent(type):
    _refusal: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(cls._refusal)


def _placeholder(module: str, name: str) -> type:
    way_out = advice(_root(module) or module.removeprefix("torch."))
    refusal = f"{module}.{name}: minigrad stands for torch here, and lacks it; {way_out}"
    return _Absent(name, (), {"_refusal": refusal})


def _root(name: str) -> str:
    return next((path.removeprefix("torch.") for path in PATHS if f"{name}.".startswith(f"{path}.")), "")


def covers(name: str) -> bool:
    """Whether a module is one of these, or lies under one."""
    return bool(_root(name))


def complete(path: str, module: ModuleType) -> None:
    """Give one of our modules the names that it lacks, if it has such a list."""
    for name in _NAMES.get(path, "").split():
        vars(module).setdefault(name, _placeholder(path, name))


def fill(module: ModuleType) -> ModuleType:
    """Make a module offer any public name."""

    def find(name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return vars(module).setdefault(name, _placeholder(module.__name__, name))

    vars(module).update(__getattr__=find, __path__=[])
    return module

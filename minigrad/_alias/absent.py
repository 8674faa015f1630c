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
    "torchvision.models.feature_extraction", "torchvision.ops",
)  # fmt: skip


class _Absent(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        path = next(vars(base)["_path"] for base in cls.__mro__ if "_path" in vars(base))
        raise NotImplementedError(f"{path}: minigrad stands for torch here, and lacks it; {advice(_root(path))}")


def _root(name: str) -> str:
    return next((path.removeprefix("torch.") for path in PATHS if f"{name}.".startswith(f"{path}.")), "")


def covers(name: str) -> bool:
    """Whether a module is one of these, or lies under one."""
    return bool(_root(name))


def fill(module: ModuleType) -> ModuleType:
    """Make a module offer any public name."""

    def find(name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return vars(module).setdefault(name, _Absent(name, (), {"_path": f"{module.__name__}.{name}"}))

    vars(module).update(__getattr__=find, __path__=[])
    return module

"""Data loading, TensorBoard logs, and checkpointing that trades computation for memory."""

import importlib as _importlib
import typing as _typing

from .._base.aliases import add_submodules as _add_submodules
from .._base.hooks import RemovableHandle as _RemovableHandle
from .._base.unknown import unknown_name as _unknown_name
from . import _pytree as _pytree
from . import checkpoint, data

__all__ = ["checkpoint", "data"]

_add_submodules(__name__, "hooks", {"RemovableHandle": _RemovableHandle})

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.Any:
        if name != "tensorboard":  # which needs an extra
            raise _unknown_name(__name__, name)
        return _importlib.import_module(".tensorboard", __name__)

"""Data loading, TensorBoard logs, and checkpointing that trades computation for memory."""

import importlib as _importlib
import typing as _typing

from . import checkpoint, data

__all__ = ["checkpoint", "data"]

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.Any:
        if name != "tensorboard":  # which needs an extra
            raise AttributeError(f"module 'minigrad.utils' has no attribute {name!r}")
        return _importlib.import_module(".tensorboard", __name__)

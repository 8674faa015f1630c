"""Saving and loading, and the choice of what `load` may rebuild. See docs/checkpoints.md."""

from ._serialization import load, save
from ._serialization.names import add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals
from ._serialization.placeholders import ModulePlaceholder, Placeholder

__all__ = [
    "ModulePlaceholder", "Placeholder", "add_safe_globals", "clear_safe_globals", "get_safe_globals", "load",
    "safe_globals", "save",
]  # fmt: skip

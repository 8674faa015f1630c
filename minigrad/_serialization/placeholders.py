"""What `load` returns in place of an object that it does not rebuild."""

from __future__ import annotations

from typing import Any, NoReturn

from ..nn import Module
from .unpickle import Pickled


class Placeholder:
    """An object that `load` did not rebuild, since that could run code. It holds the object's data, and does nothing.

    It has the attributes that the object was saved with, and the items too if that was a kind of dict or list.
    `pickled` says what it was: `path` is the name of its class or function, and `args`, `state`, `items` and `pairs`
    are all that the file has of it. `save` writes it back as that object.
    """

    pickled: Pickled

    def __init__(self, pickled: Pickled) -> None:
        super().__init__()
        self.pickled = pickled

    def __getitem__(self, key: Any) -> Any:
        if not self.pickled.pairs and not self.pickled.items:
            _refuse(self, "indexed")
        return (dict(self.pickled.pairs) or self.pickled.items)[key]

    def __iter__(self) -> Any:
        if not self.pickled.pairs and not self.pickled.items:
            _refuse(self, "iterated over")
        return iter(dict(self.pickled.pairs) or self.pickled.items)

    def keys(self) -> Any:
        """Its keys if it was a kind of dict, so that `dict(placeholder)` is a plain one."""
        if not self.pickled.pairs:
            _refuse(self, "used as a dict")
        return dict(self.pickled.pairs).keys()

    def __call__(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        _refuse(self, "called")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.pickled.path!r}>"


class ModulePlaceholder(Placeholder, Module):
    """A `Placeholder` for a module. It cannot be called, but has its children, `parameters()` and `state_dict()`."""


def _refuse(placeholder: Placeholder, action: str) -> NoReturn:
    """Not a method, which an attribute from the file could replace."""
    raise TypeError(
        f"{placeholder!r} cannot be {action}, since load did not rebuild it; import its definition and name it in "
        "minigrad.serialization.safe_globals, or take the data that you need from its attributes"
    )

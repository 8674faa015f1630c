"""Refuses what PyTorch would read on a class or an object and minigrad does not, so that it is never ignored."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar


class RefusesUnread:
    """A subclass can neither define nor assign the names in `_unread`, except to something empty."""

    _unread: ClassVar[Mapping[str, str]] = {}  # for each name, what to do instead

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in cls._unread:
            refuse_unread(cls, name, getattr(cls, name, None))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._unread:
            refuse_unread(type(self), name, value)
        super().__setattr__(name, value)


def refuse_unread(cls: type[RefusesUnread], name: str, value: Any) -> None:
    """Raise unless the value for one of the class's unread names is empty."""
    if value:
        raise TypeError(f"{cls.__name__}: minigrad never uses {name}, so it would be ignored; {cls._unread[name]}")

"""How a module keeps track of its parameters, buffers and children.

Members are ordinary attributes, so reading one costs nothing. Beside them, `_kinds` says which attribute is what.
"""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, MutableMapping, ValuesView
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._module import Module

PARAMETER, BUFFER, MODULE = "parameter", "buffer", "module"


class Members(MutableMapping[str, Any]):
    """A module's members of one kind, in order of registration. Writing here writes the attribute, unchecked."""

    def __init__(self, module: Module, kind: str) -> None:
        self._attributes, self._kinds, self._kind = vars(module), module._kinds, kind

    def __getitem__(self, name: str) -> Any:
        if self._kinds.get(name) != self._kind:
            raise KeyError(name)
        return self._attributes[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if self._kinds.get(name) != self._kind:
            self._kinds.pop(name, None)
        self._kinds[name], self._attributes[name] = self._kind, value

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        del self._kinds[name], self._attributes[name]

    def __iter__(self) -> Iterator[str]:
        return iter([name for name, kind in self._kinds.items() if kind == self._kind])

    def __len__(self) -> int:
        return list(self._kinds.values()).count(self._kind)

    def __reversed__(self) -> Iterator[str]:
        return reversed(list(self))

    def copy(self) -> dict[str, Any]:
        """The members as they are now."""
        return {name: self._attributes[name] for name in self}

    def values(self) -> ValuesView[Any]:  # a dict's, which can be reversed
        return self.copy().values()

    def items(self) -> ItemsView[str, Any]:
        return self.copy().items()

    def __repr__(self) -> str:
        return repr(dict(self))

    def present(self) -> list[tuple[str, Any]]:
        """The names and members, without those that are None."""
        return present(self._attributes, self._kind)


def present(attributes: dict[str, Any], kind: str) -> list[tuple[str, Any]]:
    """`Members.present` from a module's attributes, for walks over whole models."""
    kinds = attributes["_kinds"]
    if kind not in kinds.values():
        return []
    return [(name, x) for name, its_kind in kinds.items() if its_kind == kind and (x := attributes[name]) is not None]


def hooks_of(module: Module, table: str) -> list[Any]:
    """The hooks in one of the tables that are made on first use. A copy, since a hook may remove itself."""
    return list(vars(module).get(table, {}).values())


def dotted(prefix: str, name: str) -> str:
    """The path of a member of the module at `prefix`."""
    return f"{prefix}.{name}" if prefix else name

"""Modules that hold others, or parameters, by position or by key."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, ClassVar, Self

from ..._core import is_tensor
from .._members import MODULE, PARAMETER, Members
from .._module import Module
from ..parameter import Parameter


class _Container(Module):
    """The items are the module's members of one kind."""

    _kind: ClassVar[str] = MODULE

    @property
    def _items(self) -> Members:
        return Members(self, self._kind)

    def _checked(self, item: Any) -> Any:
        if self._kind == PARAMETER and is_tensor(item) and not isinstance(item, Parameter):
            return Parameter(item)
        if item is not None and not isinstance(item, Module if self._kind == MODULE else Parameter):
            raise TypeError(f"{type(self).__name__}: expected a {self._kind}, got {type(item).__name__}")
        return item

    def _put(self, name: str, item: Any) -> None:
        self._register(self._kind, name, self._checked(item))

    def __len__(self) -> int:
        return len(self._items)

    def _child_lines(self) -> list[str]:
        if self._kind == MODULE:
            return super()._child_lines()
        return [
            f"({name}): Parameter containing: [{item.dtype} of size {'x'.join(map(str, item.shape))}]"
            for name, item in self._items.present()
        ]


class _List(_Container):
    """Items by position, which is also their name."""

    def _is_numbered(self) -> bool:
        """Whether the members run from item "0" to the item of the last position, as they nearly always do."""
        kinds = self._kinds
        ends = next(iter(kinds.items()), None), next(reversed(kinds.items()), None)
        return ends == (("0", self._kind), (str(len(kinds) - 1), self._kind))

    def __len__(self) -> int:
        return len(self._kinds) if self._is_numbered() else super().__len__()

    def _name(self, index: int) -> str:
        index, length = operator.index(index), len(self)
        if not -length <= index < length:
            raise IndexError(f"{type(self).__name__}: index {index} is out of range for {length} items")
        if self._is_numbered() and self._kinds.get(name := str(index % length)) == self._kind:
            return name
        return list(self._items)[index]

    def _renumber(self, items: Iterable[Any]) -> None:
        numbered = {str(index): self._checked(item) for index, item in enumerate(items)}
        self._items.clear()
        self._items.update(numbered)

    def _like(self, named: list[tuple[str, Any]]) -> Self:
        return type(self)([item for _, item in named])  # type: ignore[call-arg]

    def __iter__(self) -> Iterator[Any]:
        members, wanted = self.__dict__, self._kind
        return iter([members[name] for name, kind in self._kinds.items() if kind == wanted])

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._like(list(self._items.items())[index])
        return getattr(self, self._name(index))

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(self._name(index), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def __add__(self, other: Iterable[Any]) -> Self:
        return self._like([]).extend([*self, *other])

    def extend(self, items: Iterable[Any]) -> Self:
        """Add items at the end."""
        start = len(self)
        for index, item in enumerate([self._checked(item) for item in items], start):
            self._put(next(name for name in map(str, itertools.count(index)) if name not in self._kinds), item)
        return self

    __iadd__ = extend

    def append(self, item: Any) -> Self:
        """Add an item at the end."""
        return self.extend([item])

    def insert(self, index: int, module: Any) -> Self:
        """Add an item before a position."""
        items = list(self)
        items.insert(index, module)
        self._renumber(items)
        return self

    def pop(self, key: int | slice = -1) -> Any:
        """Remove and return the item at a position."""
        item = self[key]
        del self[key]
        return item


class Sequential(_List):
    """Modules that run one after another. Pass them in order, or as one OrderedDict that names them."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        if len(args) == 1 and isinstance(args[0], Mapping):
            for name, module in args[0].items():
                self._put(name, module)
        else:
            self.extend(args)

    def _name(self, index: int) -> str:
        super()._name(index)  # which checks the range. Here a name that is a number need not be the position.
        names = reversed(self._kinds) if index < 0 else iter(self._kinds)
        items = (name for name in names if self._kinds[name] == MODULE)
        return next(itertools.islice(items, ~index if index < 0 else index, None))

    def _like(self, named: list[tuple[str, Any]]) -> Self:
        return type(self)(OrderedDict(named))

    def __mul__(self, times: int) -> Self:
        return self._like([]).extend(list(self) * times)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _child_lines(self) -> list[str]:
        lines, first = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            length = len(list(run))
            lines.append(f"({first}): {text}" if length == 1 else f"({first}-{first + length - 1}): {length} x {text}")
            first += length
        return lines


class ParameterList(_List):
    """A list whose parameters are registered. A plain tensor becomes a parameter."""

    _kind = PARAMETER

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class _Dict(_Container):
    """Items by name, in order of insertion."""

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def keys(self) -> KeysView[str]:
        """The names."""
        return self._items.keys()

    def values(self) -> ValuesView[Any]:
        """The items."""
        return self._items.values()

    def items(self) -> ItemsView[str, Any]:
        """The names with their items."""
        return self._items.items()

    def pop(self, key: str) -> Any:
        """Remove and return an item."""
        return self._items.pop(key)

    def clear(self) -> None:
        """Remove every item."""
        self._items.clear()

    def update(self, items: Any) -> None:
        """Add the items of a mapping, or (name, item) pairs."""
        for name, item in {name: self._checked(item) for name, item in dict(items).items()}.items():
            self._put(name, item)


class ModuleDict(_Dict):
    """A dict whose modules are registered."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)


class ParameterDict(_Dict):
    """A dict whose parameters are registered. A plain tensor becomes a parameter."""

    _kind = PARAMETER

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def update(self, items: Any) -> None:
        """Add parameters. As in PyTorch, a plain dict's go in by sorted name."""
        super().update(sorted(items.items()) if type(items) is dict else items)

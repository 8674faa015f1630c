"""Nested tuples, lists, dicts and dataclasses, taken apart into leaves and put together again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

# None for a leaf, and else (the container's type, its keys or None, its children's structures). It is hashable.
Structure: TypeAlias = "tuple[type, tuple[Any, ...] | None, tuple[Structure, ...]] | None"


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves from left to right, and what `unflatten` needs. Anything but a container is a leaf, None too."""
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves)


def _take_apart(tree: Any, leaves: list[Any]) -> Structure:
    kind = type(tree)
    if hasattr(kind, "__dataclass_fields__"):
        keys = tuple([name for name in kind.__dataclass_fields__ if hasattr(tree, name)])
        children: Iterable[Any] = [getattr(tree, name) for name in keys]
    elif isinstance(tree, dict):
        keys, children = tuple(tree), tree.values()
    elif isinstance(tree, tuple | list):
        return kind, None, tuple([_take_apart(child, leaves) for child in tree])
    else:
        leaves.append(tree)
        return None
    return kind, keys, tuple([_take_apart(child, leaves) for child in children])


def unflatten(leaves: Iterable[Any], structure: Structure) -> Any:
    """The containers that `flatten` saw, around other leaves."""
    return _put_together(iter(leaves), structure)


def _put_together(leaves: Iterator[Any], structure: Structure) -> Any:
    if structure is None:
        return next(leaves)
    kind: Any = structure[0]
    keys, children = structure[1], [_put_together(leaves, child) for child in structure[2]]
    if keys is None:
        return kind(*children) if hasattr(kind, "_fields") else kind(children)
    tree = kind.__new__(kind)  # the constructors of dataclasses and of dict's subclasses take what they like
    for key, child in zip(keys, children):
        if hasattr(kind, "__dataclass_fields__"):
            object.__setattr__(tree, key, child)
        else:
            tree[key] = child
    return tree


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same containers around `function` of each leaf."""
    leaves, structure = flatten(tree)
    return unflatten(map(function, leaves), structure)

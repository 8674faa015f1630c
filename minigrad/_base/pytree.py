"""Nested tuples, lists, dicts and dataclasses, taken apart into leaves and put together again."""

from __future__ import annotations

import functools
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

# None for a leaf, and else (the container's type, its keys or None, its children's structures). It is hashable.
Structure: TypeAlias = "tuple[type, tuple[Any, ...] | None, tuple[Structure, ...]] | None"


def flatten(tree: Any, keep_whole: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    """The leaves from left to right, and what `unflatten` needs. Anything but a container is a leaf, None too.

    So is any container, other than a plain tuple, for which `keep_whole` is true.
    """
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves, keep_whole)


@functools.lru_cache(1024)
def _family(kind: type) -> str:
    if hasattr(kind, "__dataclass_fields__"):
        return "dataclass"
    if issubclass(kind, tuple | list):
        return "named" if hasattr(kind, "_fields") else "sequence"
    return "dict" if issubclass(kind, dict) else ""


def own_attributes(x: Any) -> dict[str, Any]:
    """`vars(x)`, or nothing. It never asks a `__getattr__`, which in a dict of settings may raise or add a key."""
    return vars(x) if type(x).__dictoffset__ else {}


def _holds_more(tree: Any, family: str) -> bool:
    """Whether something would be lost in taking it apart, as of a Module that is a dataclass."""
    if family == "sequence":
        return False
    if family == "dataclass":
        return callable(tree) or not own_attributes(tree).keys() <= tree.__dataclass_fields__.keys()
    return isinstance(tree, defaultdict) or (type(tree) is not OrderedDict and bool(own_attributes(tree)))


def _take_apart(tree: Any, leaves: list[Any], keep_whole: Callable[[Any], bool] | None) -> Structure:
    kind: Any = type(tree)
    family, keys, children = _family(kind), None, tree
    if not family or (kind is not tuple and (_holds_more(tree, family) or (keep_whole and keep_whole(tree)))):
        leaves.append(tree)
        return None
    if family == "dict":
        keys, children = tuple(tree), tree.values()
    elif family == "dataclass":
        keys = tuple([name for name in kind.__dataclass_fields__ if hasattr(tree, name)])
        children = [getattr(tree, name) for name in keys]
    return kind, keys, tuple([_take_apart(child, leaves, keep_whole) for child in children])


def unflatten(leaves: Iterable[Any], structure: Structure) -> Any:
    """The containers that `flatten` saw, around other leaves."""
    return _put_together(iter(leaves), structure)


def _put_together(leaves: Iterator[Any], structure: Structure) -> Any:
    if structure is None:
        return next(leaves)
    kind: Any = structure[0]
    keys, children = structure[1], [_put_together(leaves, child) for child in structure[2]]
    if keys is None:
        return tuple.__new__(kind, children) if _family(kind) == "named" else kind(children)
    tree = kind.__new__(kind)  # the constructors of dataclasses and of dict's subclasses take what they like
    for key, child in zip(keys, children):
        if _family(kind) == "dataclass":
            object.__setattr__(tree, key, child)
        else:
            tree[key] = child
    return tree


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same containers around `function` of each leaf."""
    leaves, structure = flatten(tree)
    return unflatten(map(function, leaves), structure)

"""PyTorch's names for walking nested containers. They are private there, and many libraries use them all the same."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._base import pytree

tree_unflatten = pytree.unflatten


def tree_flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], pytree.Structure]:
    """The leaves, and what `tree_unflatten` needs. As in PyTorch, a dataclass is a leaf."""
    return pytree.flatten(tree, lambda x: hasattr(x, "__dataclass_fields__") or bool(is_leaf and is_leaf(x)))


def tree_leaves(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> list[Any]:
    """The leaves alone."""
    return tree_flatten(tree, is_leaf)[0]


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: Callable[[Any], bool] | None = None) -> Any:
    """The same containers around `func` of each leaf, and of the leaves at its place in the other trees."""
    (leaves, structure), *others = (tree_flatten(each, is_leaf) for each in (tree, *rests))
    if any(theirs != structure for _, theirs in others):
        raise ValueError("tree_map: the trees must have the same containers and keys, in the same order")
    return tree_unflatten(map(func, leaves, *(theirs for theirs, _ in others)), structure)


def tree_map_only(kind: Any, func: Callable[[Any], Any], tree: Any) -> Any:
    """`tree_map` that leaves alone whatever is not of a type."""
    return tree_map(lambda leaf: func(leaf) if isinstance(leaf, kind) else leaf, tree)

"""What the transforms share: reading their arguments, and making tensors for their interpreters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._base.errors import DTypeError, ShapeError
from .._base.pytree import Structure, flatten
from .._core import is_tensor
from .._tensor import Tensor
from ..ops._conversion import contiguous_format

ArgNums: TypeAlias = int | tuple[int, ...]


def tensors_in(name: str, role: str, tree: Any, differentiable: bool = False) -> tuple[list[Tensor], Structure]:
    """`flatten`, for a tree that must hold tensors and nothing else."""
    leaves, structure = flatten(tree)
    if not leaves or not all(map(is_tensor, leaves)):
        got = next((type(x).__name__ for x in leaves if not is_tensor(x)), "none")
        raise TypeError(f"{name}: {role} must be tensors, or containers of them; got {got}")
    for x in leaves:
        if differentiable and not x.dtype._differentiable:
            raise DTypeError(f"{name}: {role} must be floating-point, got {x.dtype}; convert with .float()")
    return leaves, structure


def matching(name: str, role: str, tree: Any, models: Sequence[Tensor], structure: Structure) -> list[Tensor]:
    """The tensors of a tree, one for each of `models` and with its shape, in its dtype and on its device."""
    leaves = _in_order(name, role, tree, structure)
    for x, model in zip(leaves, models):
        if not is_tensor(x):
            raise TypeError(f"{name}: {role} must be tensors, or containers of them; got {type(x).__name__}")
        if x.shape != model.shape:
            raise ShapeError(f"{name}: one of {role} has shape {x.shape} where {model.shape} is needed")
    return [x.to(model) for x, model in zip(leaves, models)]


def _in_order(name: str, role: str, tree: Any, structure: Structure) -> list[Any]:
    if structure is None:
        return [tree]
    return [x for pair in children(name, role, tree, structure) for x in _in_order(name, role, *pair)]


def children(name: str, role: str, tree: Any, structure: Any) -> list[tuple[Any, Structure]]:
    """The items of a container beside the structures that they stand for. A dict's order does not matter."""
    kind, keys, parts = structure
    if keys is None and isinstance(tree, tuple | list) and len(tree) == len(parts):
        return list(zip(tree, parts))
    if keys is not None and isinstance(tree, dict) and tree.keys() == set(keys):
        return [(tree[key], part) for key, part in zip(keys, parts)]
    if type(tree) is kind and hasattr(kind, "__dataclass_fields__"):
        return [(getattr(tree, key), part) for key, part in zip(keys, parts)]
    wanted = f"a {kind.__name__} of {len(parts) if keys is None else list(keys)}"
    got = f" of {list(tree) if isinstance(tree, dict) else len(tree)}" if isinstance(tree, tuple | list | dict) else ""
    raise ValueError(f"{name}: {role} must have the structure of {wanted}, not of a {type(tree).__name__}{got}")


def chosen(
    name: str, func: Callable[..., Any], argnums: ArgNums, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Callable[[Any], Any], Any]:
    """`func` as a function of what `argnums` picks, and that: one argument, or a tuple of them."""
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not numbers or any(type(n) is not int for n in numbers):
        raise TypeError(f"{name}: argnums must be an int or a tuple of one or more, got {argnums!r}")
    if not all(-len(args) <= n < len(args) for n in numbers) or len({n % len(args) for n in numbers}) < len(numbers):
        raise ValueError(f"{name}: argnums={argnums} must name different ones of the {len(args)} positional arguments")

    def of_chosen(picked: Any) -> Any:
        every = list(args)
        for n, value in zip(numbers, picked if isinstance(argnums, tuple) else [picked]):
            every[n] = value
        return func(*every, **kwargs)

    return of_chosen, tuple(args[n] for n in numbers) if isinstance(argnums, tuple) else args[argnums]


def split_aux(name: str, result: Any, has_aux: bool) -> tuple[Any, Any]:
    """A function's output, and what it returned beside it."""
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise TypeError(f"{name}: with has_aux the function must return (output, aux), not {type(result).__name__}")
    return result if has_aux else (result, None)


def copy_laid_out(x: Tensor, strides: Sequence[int]) -> Tensor:
    """A copy whose last axes lie in memory in the order of `strides`, so that it allows the same views."""
    lead = x.ndim - len(strides)
    order = [*range(lead), *sorted(range(lead, x.ndim), key=lambda axis: -abs(strides[axis - lead]))]
    if order == sorted(order):
        return x.clone(memory_format=contiguous_format)
    return x.permute(order).clone(memory_format=contiguous_format).permute([order.index(i) for i in range(x.ndim)])

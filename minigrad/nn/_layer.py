"""What the built-in layers and their functions share."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

from .._devices import DeviceLike
from .._dtypes import dtype
from .._errors import ShapeError
from ..ops import empty
from ._module import Module
from .parameter import Parameter

Sizes: TypeAlias = int | Sequence[int]
Device: TypeAlias = DeviceLike | None
DType: TypeAlias = dtype | None


class ArgumentError(RuntimeError, ValueError):
    """A setting that makes no sense. PyTorch raises now one of these kinds, now the other."""


def settings(layer: Module, *always: str, **defaults: Any) -> str:
    """For `extra_repr`: the attributes named, then those that differ from the defaults given."""
    names = [*always, *[name for name, default in defaults.items() if getattr(layer, name) != default]]
    return ", ".join(f"{name}={getattr(layer, name)}" for name in names)


def new_parameter(shape: Sequence[int] | None, device: Device, dtype: DType) -> Any:
    """A parameter that `reset_parameters` has yet to fill, or None."""
    return None if shape is None else Parameter(empty(shape, device=device, dtype=dtype))


def per_axis(name: str, argument: str, value: Any, axes: int) -> tuple[int, ...]:
    """An integer for each axis, from one for all of them or one each."""
    values = list(value) if isinstance(value, Sequence) or getattr(value, "shape", None) else [value]
    if len(values) not in (1, axes):
        raise ShapeError(f"{name}: {argument} must be one integer or {axes}, got {value}")
    try:
        return tuple(map(operator.index, values)) * (axes // len(values))
    except TypeError:
        raise TypeError(f"{name}: {argument} must be integers, got {value!r}; use // to divide sizes") from None


def check_choice(name: str, argument: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse a value that is not among the choices."""
    if value not in choices:
        raise ArgumentError(f"{name}: {argument} must be one of {', '.join(map(repr, choices))}, got {value!r}")

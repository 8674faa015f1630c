"""Reads the settings that layers and their functions share."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias, TypeVar

from .._base.dtypes import dtype
from .._base.errors import ShapeError

DType: TypeAlias = dtype | None
Sizes: TypeAlias = int | Sequence[int]
R = TypeVar("R")


class ArgumentError(RuntimeError, ValueError):
    """A setting that makes no sense. PyTorch raises now one of these kinds, now the other."""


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


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, int | float | str | None)


def remembered(function: Callable[..., R]) -> Callable[..., R]:
    """Keeps what a function makes of shapes and settings, so that a layer reads and checks them once.

    A tensor may change, so a call with one is not kept.
    """
    kept: dict[Any, R] = {}

    @functools.wraps(function)
    def call(*settings: Any) -> R:
        kinds = (*map(type, settings),)  # 2.0 equals 2, but is no size
        if list in kinds:
            settings = tuple([tuple(x) if type(x) is list else x for x in settings])
        key = settings, kinds
        try:
            return kept[key]
        except (KeyError, TypeError):
            pass
        found = function(*settings)
        if _is_plain(settings):
            if len(kept) >= 256:
                kept.clear()
            kept[key] = found
        return found

    return call

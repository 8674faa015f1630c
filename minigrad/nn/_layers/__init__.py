"""The built-in layers, a file for each family, and what they share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from ..._base.devices import DeviceLike
from ...ops import empty
from .._arguments import DType
from .._module import Module
from ..parameter import Parameter

Device: TypeAlias = DeviceLike | None


def settings(layer: Module, *always: str, **defaults: Any) -> str:
    """For `extra_repr`: the attributes named, then those that differ from the defaults given."""
    names = [*always, *[name for name, default in defaults.items() if getattr(layer, name) != default]]
    return ", ".join(f"{name}={getattr(layer, name)}" for name in names)


def new_parameter(shape: Sequence[int] | None, device: Device, dtype: DType) -> Any:
    """A parameter that `reset_parameters` has yet to fill, or None."""
    return None if shape is None else Parameter(empty(shape, device=device, dtype=dtype))

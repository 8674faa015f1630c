"""What autocast does to the operands of an op. Each cast is recorded, so backward needs to know nothing of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._base.dtypes import dtype, float32, float64
from .._core import is_tensor, modes
from ._conversion import cast


def cast_floats(inputs: Sequence[Any], dtypes: Mapping[str, dtype]) -> list[Any]:
    """The inputs, with each float tensor but float64 in the dtype named for its type of device, if one is."""
    return [
        cast(x, dtypes.get(x._backend.device.type))
        if is_tensor(x) and x.dtype.is_floating_point and x.dtype is not float64 else x
        for x in inputs
    ]  # fmt: skip


def for_product(*inputs: Any) -> Sequence[Any]:
    """The operands of a product, which autocast lowers to its dtype."""
    return cast_floats(inputs, modes.autocast) if modes.autocast else inputs


def for_loss(*inputs: Any) -> Sequence[Any]:
    """The operands of a loss, which autocast raises to float32."""
    return cast_floats(inputs, dict.fromkeys(modes.autocast, float32)) if modes.autocast else inputs


def for_range(*inputs: Any) -> Sequence[Any]:
    """The operands of an op that outgrows float16. As in PyTorch, only autocast for "cuda" raises them to float32."""
    return cast_floats(inputs, {"cuda": float32}) if "cuda" in modes.autocast else inputs

"""The GPU, without naming its maker."""

from __future__ import annotations

from ._base.devices import device as _device
from .cuda import current_device as current_device_index
from .cuda import device_count, empty_cache, is_available, memory_allocated, memory_reserved, synchronize
from .cuda import set_device as set_device_index

__all__ = [
    "current_accelerator", "current_device_index", "device_count", "empty_cache", "is_available", "memory_allocated",
    "memory_reserved", "set_device_index", "synchronize",
]  # fmt: skip


def current_accelerator(check_available: bool = False) -> _device | None:
    """`device("cuda")` if there is a GPU to use, and else None. It always checks."""
    return _device("cuda") if is_available() else None

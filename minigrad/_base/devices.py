"""The names of devices, and the default one."""

from __future__ import annotations

import re
import threading
from typing import Self, TypeAlias

from .errors import DeviceError


class device:
    """Where a tensor lives: `device("cpu")`, `device("cuda")`, `device("cuda:1")` or `device("cuda", 1)`.

    In a `with` block it is this thread's default. "mps", "xpu" and "meta" can be named, but hold no tensor.
    """

    type: str
    index: int | None

    def __init__(self, type: DeviceLike, index: int | None = None) -> None:
        name = f"cuda:{type}" if isinstance(type, int) else str(type)
        name += "" if index is None else f":{index}"
        match = re.fullmatch(r"(cpu|cuda|mps|xpu|meta)(?::(\d+))?", name)
        if not match:
            raise DeviceError(f"unknown device {name!r}; use 'cpu', 'cuda' or 'cuda:N'")
        self.type = match[1]
        self.index = None if match[2] is None else int(match[2])

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}" + (")" if self.index is None else f", index={self.index})")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __enter__(self) -> Self:
        _blocks.devices += (self,)
        return self

    def __exit__(self, *exception: object) -> None:
        _blocks.devices = _blocks.devices[:-1]


class _DeviceBlocks(threading.local):
    devices: tuple[device, ...] = ()  # of the `with` blocks that this thread is in


DeviceLike: TypeAlias = device | str | int

_default = device("cpu")
_blocks = _DeviceBlocks()


def get_default_device() -> device:
    """The device of tensors that are made without a `device` argument."""
    return _blocks.devices[-1] if _blocks.devices else _default


def set_default_device(where: DeviceLike | None, /) -> None:
    """Choose the device of tensors that are made without a `device` argument. None means the CPU."""
    global _default
    _default = device("cpu" if where is None else where)

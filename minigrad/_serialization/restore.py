"""What the readers of every format share: their limits, and making tensors on the right device."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.devices import DeviceLike, device
from .._base.errors import DeviceError
from .._core import Version, is_tensor, wrap
from .._tensor import Tensor
from ..backends._devices import CPU

MapLocation = DeviceLike | Mapping[str, DeviceLike] | Callable[[Tensor, str], Tensor | None] | None

MAX_DEPTH = 100  # of containers within containers


class Unreadable(Exception):
    """Why a file cannot be loaded, as the rest of a sentence that begins with its name."""

    def __init__(self, cause: str, kind: type[RuntimeError] = RuntimeError) -> None:
        super().__init__(cause)
        self.kind = kind  # of the error that the user gets


def check_depth(depth: int) -> None:
    """Refuse a structure before it exhausts the stack."""
    if depth > MAX_DEPTH:
        raise Unreadable(f"nests containers more than {MAX_DEPTH} deep, or has one that contains itself")


def saved_device(name: str) -> device:
    """A device that a file holds as a value, which `map_location` does not touch."""
    try:
        return device(name)
    except DeviceError:
        raise Unreadable(f"holds the device {name!r}, which minigrad lacks; save it as a string", DeviceError) from None


def trainable(x: Tensor, requires_grad: bool) -> Tensor:
    """The tensor, with the flag that a file gives it."""
    if requires_grad and not x.dtype.is_floating_point:
        raise Unreadable(f"is damaged: a tensor of {x.dtype} requires a gradient")
    return x.requires_grad_(requires_grad)


class Restorer:
    """Makes the tensors of one file."""

    def __init__(self, map_location: MapLocation) -> None:
        if isinstance(map_location, Mapping):
            map_location = {str(saved): device(new) for saved, new in map_location.items()}
        elif map_location is not None and not callable(map_location):
            map_location = device(map_location)
        self._map_location = map_location
        self._placed: dict[Hashable, Tensor] = {}
        self._versions: dict[Hashable, Version] = {}

    def tensor(self, array: np.ndarray, storage: Hashable, location: str = "cpu") -> Tensor:
        """A tensor with these values, which lie in the named storage. Equal views of a storage stay tied."""
        view = storage, array.ctypes.data, array.shape, array.strides, array.dtype
        if view not in self._placed:
            self._placed[view] = self._place(wrap(array, CPU, self._versions.setdefault(storage, Version())), location)
        return self._placed[view].detach()

    def tensor_or_array(self, array: np.ndarray, storage: Hashable) -> Tensor | np.ndarray:
        """A tensor if minigrad has the array's dtype, and else the array."""
        known = dtypes.BY_NAME.get(array.dtype.name)
        return array if known is None else self.tensor(array.astype(known._numpy, copy=False), storage)

    def _place(self, x: Tensor, location: str) -> Tensor:
        rule: Any = self._map_location
        if isinstance(rule, Mapping):
            rule = rule.get(location)
        elif callable(rule):
            try:
                rule = rule(x, location)
            except Exception as error:  # or it would be taken for damage in the file
                raise RuntimeError(f"load: map_location(tensor, {location!r}) raised {error!r}") from error
            if is_tensor(rule):
                return rule
        if rule is not None:
            return x.to(device(rule))
        try:
            return x.to(device(location))
        except DeviceError as error:
            cause = f"has a tensor that was saved on {location}; pass map_location='cpu' ({error})"
            raise Unreadable(cause, DeviceError) from None

"""Finds the one backend object of a device."""

from __future__ import annotations

from .._base.devices import DeviceLike, device, get_default_device
from .._base.errors import DeviceError
from ._cpu import CPU
from ._cuda import cuda_backend
from ._interface import Backend


def backend_for(where: DeviceLike | None) -> Backend:
    """The backend of a device, or of the default device."""
    if where is None:
        where = get_default_device()
    elif not isinstance(where, device):
        where = device(where)
    if where.type == "cpu":
        return CPU
    if where.type != "cuda":
        raise DeviceError(f"minigrad has no {where.type!r} device; use 'cpu', or 'cuda' for an NVIDIA GPU")
    return cuda_backend(where.index)

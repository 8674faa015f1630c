"""NVIDIA GPUs, through CuPy. This file finds them; importing it does not import CuPy."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ..._errors import DeviceError

if TYPE_CHECKING:
    from .backend import CudaBackend

_INSTALL = "pip install 'cupy-cuda13x[ctk]', or 'cupy-cuda12x[ctk]' if nvidia-smi shows CUDA 12"
_backends: dict[int, CudaBackend] = {}


def find_gpus() -> tuple[Any, int]:
    """The CuPy module and the number of GPUs, or a DeviceError that says which of the two is missing."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"failed to import ({str(error).strip()})"
        raise DeviceError(f"cuda: CuPy {problem}; use {_INSTALL}") from error
    try:
        count, reason = cupy.cuda.runtime.getDeviceCount(), "none is visible"
    except RuntimeError as error:
        count, reason = 0, str(error)
    if not count:
        raise DeviceError(
            f"cuda: CuPy is installed but finds no GPU ({reason}); check nvidia-smi and CUDA_VISIBLE_DEVICES, "
            f"and that CuPy suits the driver: {_INSTALL}"
        )
    return cupy, count


def cuda_backend(index: int | None) -> CudaBackend:
    """The one backend of a GPU, or of the current GPU."""
    if index is None:
        index = find_gpus()[0].cuda.runtime.getDevice()
    if index not in _backends:
        cupy, count = find_gpus()
        if index >= count:
            raise DeviceError(f"cuda:{index} does not exist: there are {count} GPU(s); use cuda:0 to cuda:{count - 1}")
        from .backend import CudaBackend

        _backends.setdefault(index, CudaBackend(cupy, index))  # of two threads that race, one wins
    return _backends[index]

"""NVIDIA GPUs, through CuPy. This file finds them; importing it does not import CuPy."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ..._base.errors import DeviceError

if TYPE_CHECKING:
    from .backend import CudaBackend

INSTALL = (
    "pip install 'cupy-cuda13x[ctk]>=14.2', or 'cupy-cuda12x[ctk]>=14.2' if nvidia-smi shows CUDA 12 or the card is "
    "older than compute capability 7.5 (such as a GTX 10-series, P100 or V100)"
)
_backends: dict[int, CudaBackend] = {}


def find_gpus() -> tuple[Any, int]:
    """The CuPy module and the number of GPUs, or a DeviceError that says which of the two is missing."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"failed to import ({str(error).strip()})"
        raise DeviceError(f"cuda: CuPy {problem}; use {INSTALL}") from error
    if tuple(map(int, cupy.__version__.split(".")[:2])) < (14, 2):
        raise DeviceError(f"cuda: CuPy {cupy.__version__} is too old; use {INSTALL}")
    try:
        count, reason = cupy.cuda.runtime.getDeviceCount(), "none is visible"
    except RuntimeError as error:
        count, reason = 0, str(error)
    if not count:
        raise DeviceError(
            f"cuda: CuPy is installed but finds no GPU ({reason}); check nvidia-smi and CUDA_VISIBLE_DEVICES, "
            f"and that CuPy suits the driver: {INSTALL}"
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
        _check_card(cupy, index)
        from .backend import CudaBackend

        _backends.setdefault(index, CudaBackend(cupy, index))  # of two threads that race, one wins
    return _backends[index]


def _check_card(cupy: Any, index: int) -> None:
    card = cupy.cuda.runtime.getDeviceProperties(index)
    if (card["major"], card["minor"]) < (7, 5) and cupy.cuda.nvrtc.getVersion() >= (13, 0):
        raise DeviceError(
            f"cuda:{index} has compute capability {card['major']}.{card['minor']}, for which CUDA 13 cannot compile; "
            "use pip uninstall cupy-cuda13x, then pip install 'cupy-cuda12x[ctk]>=14.2'"
        )

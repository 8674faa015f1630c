"""NVIDIA GPUs. The questions and the seeding work without CuPy; the rest raises a DeviceError that says why."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._base import devices
from .._tensor import legacy
from .._base.devices import DeviceLike
from .._base.errors import DeviceError, OutOfMemoryError
from ..backends import _cuda
from ..ops._random import draw
from . import amp

if TYPE_CHECKING:
    from ..backends._cuda.backend import CudaBackend

__all__ = [
    "OutOfMemoryError", "amp", "current_device", "device_count", "empty_cache", "get_device_capability",
    "get_device_name", "is_available", "is_bf16_supported", "manual_seed", "manual_seed_all", "memory_allocated",
    "memory_reserved", "set_device", "synchronize",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """The old spellings, such as `cuda.FloatTensor`."""
    if f"cuda.{name}" not in legacy.TYPES:
        raise AttributeError(f"module 'minigrad.cuda' has no attribute {name!r}")
    return legacy.TYPES[f"cuda.{name}"]


def _backend(name: str, device: DeviceLike | None) -> CudaBackend:
    where = devices.device("cuda" if device is None else device)
    if where.type != "cuda":
        raise ValueError(f"{name}: expected a cuda device, got {where}")
    return _cuda.cuda_backend(where.index)


def device_count() -> int:
    """How many GPUs CuPy can use: 0 without CuPy."""
    try:
        return _cuda.find_gpus()[1]
    except DeviceError:
        return 0


def is_available() -> bool:
    """Whether CuPy is installed and finds a GPU. If not, using "cuda" raises an error that says which."""
    return device_count() > 0


def current_device() -> int:
    """The index of the GPU that plain "cuda" means in this thread."""
    return _backend("current_device", None).index


def set_device(device: DeviceLike) -> None:
    """Choose the GPU that plain "cuda" means in this thread."""
    backend = _backend("set_device", device)
    backend.xp.cuda.runtime.setDevice(backend.index)


def synchronize(device: DeviceLike | None = None) -> None:
    """Wait for a GPU's work, and raise the error of any bad index or integer division by zero in it."""
    _backend("synchronize", device).synchronize()


def manual_seed(seed: int) -> None:
    """Seed the default generator, which serves the CPU too. Without a GPU, do nothing."""
    if is_available():
        draw.manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    """The same as `manual_seed`: one generator serves every GPU."""
    manual_seed(seed)


def empty_cache() -> None:
    """Give the memory that no tensor uses back to the driver, on each GPU in use, and the host's pinned memory too."""
    for backend in list(_cuda._backends.values()):
        backend.empty_cache()


def memory_allocated(device: DeviceLike | None = None) -> int:
    """The bytes in use in CuPy's memory pool."""
    return _backend("memory_allocated", device).ask_pool("used_bytes") if is_available() else 0


def memory_reserved(device: DeviceLike | None = None) -> int:
    """The bytes that CuPy's memory pool holds, in use or not."""
    return _backend("memory_reserved", device).ask_pool("total_bytes") if is_available() else 0


def get_device_name(device: DeviceLike | None = None) -> str:
    """Such as "NVIDIA H100 80GB HBM3"."""
    return _backend("get_device_name", device).properties["name"].decode()


def get_device_capability(device: DeviceLike | None = None) -> tuple[int, int]:
    """The compute capability, such as (9, 0)."""
    properties = _backend("get_device_capability", device).properties
    return properties["major"], properties["minor"]


def is_bf16_supported() -> bool:
    """Whether the current GPU can multiply bfloat16 matrices."""
    return is_available() and get_device_capability() >= (8, 0)

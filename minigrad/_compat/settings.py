"""Settings and questions that have newer spellings, or only one answer here."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

from .. import cuda
from .._base import devices, dtypes
from .._core import is_tensor
from .._tensor import Tensor, legacy
from ..amp._autocast import get_autocast_dtype, is_autocast_enabled


def set_default_tensor_type(t: Any, /) -> None:
    """`set_default_dtype` and `set_default_device` at once, by a type such as `FloatTensor` or by its name."""
    kind = legacy.TYPES.get(t.partition(".")[2]) if isinstance(t, str) else legacy.FloatTensor if t is Tensor else t
    if not isinstance(kind, legacy.TensorType):
        raise TypeError(f"set_default_tensor_type: expected a type such as FloatTensor, got {t!r}")
    dtypes.set_default_dtype(kind.dtype)
    devices.set_default_device("cuda" if kind.is_cuda else "cpu")


def set_flush_denormal(mode: bool) -> bool:
    """False, which is PyTorch's answer where the setting is not supported."""
    return False


def get_num_interop_threads() -> int:
    """1: ops run one after another, each on `get_num_threads()` threads."""
    return 1


def set_num_interop_threads(count: int, /) -> None:
    """An upper limit, which is always kept: see `get_num_interop_threads`."""
    if count < 1:
        raise ValueError(f"set_num_interop_threads: expected a positive number, got {count}")


def get_device_module(device: devices.DeviceLike | None = None) -> ModuleType:
    """`minigrad.cuda` or `minigrad.cpu`: that of a device, or of the best one."""
    kind = ("cuda" if cuda.is_available() else "cpu") if device is None else devices.device(device).type
    return importlib.import_module(f"minigrad.{kind}")


def is_autocast_cpu_enabled() -> bool:
    """`is_autocast_enabled("cpu")`."""
    return is_autocast_enabled("cpu")


def get_autocast_cpu_dtype() -> dtypes.dtype:
    """`get_autocast_dtype("cpu")`."""
    return get_autocast_dtype("cpu")


def get_autocast_gpu_dtype() -> dtypes.dtype:
    """`get_autocast_dtype("cuda")`."""
    return get_autocast_dtype("cuda")


def is_inference_mode_enabled() -> bool:
    """False: `inference_mode` is `no_grad` here, and makes ordinary tensors."""
    return False


def typename(obj: Any, /) -> str:
    """A tensor's `type()`, and the full name of anything else's class."""
    if is_tensor(obj):
        return obj.type()
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")

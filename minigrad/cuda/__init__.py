"""NVIDIA GPUs. The questions and the seeding work without CuPy; the rest raises a DeviceError that says why."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from .._base import devices
from .._base.caller import warn
from .._tensor import Tensor, legacy
from .._base.devices import DeviceLike
from .._base.errors import DeviceError, OutOfMemoryError
from .._base.unknown import unknown_name
from ..backends import _cuda
from ..ops._random import draw
from ..ops._random import sampling
from . import amp
from ._streams import Event, Stream, current_stream, default_stream, stream

if TYPE_CHECKING:
    from ..backends._cuda.backend import CudaBackend

__all__ = [
    "Event", "OutOfMemoryError", "Stream", "amp", "current_device", "current_stream", "default_stream", "device",
    "device_count", "empty_cache", "get_device_capability", "get_device_name", "get_device_properties", "get_rng_state",
    "get_rng_state_all", "initial_seed", "is_available", "is_bf16_supported", "is_current_stream_capturing",
    "is_initialized", "manual_seed", "manual_seed_all", "max_memory_allocated", "max_memory_reserved", "mem_get_info",
    "memory_allocated", "memory_reserved", "reset_peak_memory_stats", "set_device", "set_rng_state",
    "set_rng_state_all", "stream", "synchronize",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """The old spellings, such as `cuda.FloatTensor`."""
    if f"cuda.{name}" not in legacy.TYPES:
        raise unknown_name(__name__, name)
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


def get_device_properties(device: DeviceLike | None = None) -> SimpleNamespace:
    """A GPU's `name`, `major`, `minor`, `total_memory` and `multi_processor_count`."""
    backend = _backend("get_device_properties", device)
    facts = backend.properties
    return SimpleNamespace(
        name=facts["name"].decode(), major=facts["major"], minor=facts["minor"], total_memory=mem_get_info(device)[1],
        multi_processor_count=backend.processors,
    )  # fmt: skip


def mem_get_info(device: DeviceLike | None = None) -> tuple[int, int]:
    """The free bytes and all the bytes of a GPU, as its driver counts them."""
    return _backend("mem_get_info", device).run(lambda backend: tuple(backend.xp.cuda.runtime.memGetInfo()))


def max_memory_reserved(device: DeviceLike | None = None) -> int:
    """`memory_reserved`, which is its own peak since the pool was last emptied."""
    return memory_reserved(device)


def max_memory_allocated(device: DeviceLike | None = None) -> int:
    """An upper bound, with a warning: CuPy's pool keeps no peak. `minigrad.profile` measures one."""
    if is_available():
        warn("max_memory_allocated: this is the memory reserved, an upper bound; minigrad.profile measures the peak")
    return memory_reserved(device)


def reset_peak_memory_stats(device: DeviceLike | None = None) -> None:
    """`empty_cache`, after which the pool grows to its next peak."""
    empty_cache()


def is_initialized() -> bool:
    """Whether a GPU has been used."""
    return bool(_cuda._backends)


def is_current_stream_capturing() -> bool:
    """False: a CUDA graph is made from a compiled step's program, while none of the user's Python runs."""
    return False


@contextlib.contextmanager
def device(device: DeviceLike | None) -> Iterator[None]:
    """`set_device` for the length of a `with` block. None or a negative index changes nothing."""
    if device is None or (isinstance(device, int) and device < 0):
        yield
        return
    before = current_device()
    set_device(device)
    try:
        yield
    finally:
        set_device(before)


memory_cached, max_memory_cached = memory_reserved, max_memory_reserved
reset_max_memory_allocated = reset_peak_memory_stats


def initial_seed() -> int:
    """The seed of the default generator."""
    return sampling.initial_seed()


def get_rng_state(device: DeviceLike = "cuda") -> Tensor:
    """The state of the default generator, which serves every device."""
    return sampling.get_rng_state()


def set_rng_state(new_state: Tensor, device: DeviceLike = "cuda") -> None:
    """Return the default generator to a state from `get_rng_state`."""
    sampling.set_rng_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """`get_rng_state` once for each GPU."""
    return [get_rng_state() for _ in range(device_count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """`set_rng_state` with what `get_rng_state_all` gave."""
    for state in new_states:
        set_rng_state(state)

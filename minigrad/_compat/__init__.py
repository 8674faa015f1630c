"""Top-level names that PyTorch's programs use to ask about their surroundings, and its older spellings."""

from .._base.layouts import layout, strided
from .._tensor.storage import UntypedStorage
from ..backends._determinism import (
    are_deterministic_algorithms_enabled, is_deterministic_algorithms_warn_only_enabled, use_deterministic_algorithms,
)  # fmt: skip
from ..ops._conversion import memory_format
from .buffers import asarray, frombuffer
from .settings import (
    get_autocast_cpu_dtype, get_autocast_gpu_dtype, get_device_module, get_num_interop_threads, is_autocast_cpu_enabled,
    set_default_tensor_type, set_flush_denormal, set_num_interop_threads, typename,
)  # fmt: skip

newaxis = None

__all__ = [
    "UntypedStorage", "are_deterministic_algorithms_enabled", "asarray", "frombuffer", "get_autocast_cpu_dtype",
    "get_autocast_gpu_dtype", "get_device_module", "get_num_interop_threads", "is_autocast_cpu_enabled",
    "is_deterministic_algorithms_warn_only_enabled", "layout", "memory_format", "newaxis", "set_default_tensor_type",
    "set_flush_denormal", "set_num_interop_threads", "strided", "typename", "use_deterministic_algorithms",
]  # fmt: skip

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
    is_inference_mode_enabled, set_default_tensor_type, set_flush_denormal, set_num_interop_threads, typename,
)  # fmt: skip
from .spellings import (
    abs_, avg_pool1d, can_cast, celu, chain_matmul, clamp_, clip_, constant_pad_nd, conv1d, conv2d, conv3d,
    conv_transpose1d, conv_transpose2d, conv_transpose3d, cosine_similarity, dropout, embedding, exp_, fill, fill_,
    get_device, group_norm, index_put_, is_nonzero, is_same_size, is_storage, layer_norm, max_pool1d, max_pool2d,
    max_pool3d, nan_to_num_, neg_, pairwise_distance, pdist, pixel_shuffle, pixel_unshuffle, prelu, range, relu_,
    rms_norm, scalar_tensor, selu, sigmoid_, sqrt_, tanh_, zero_,
)  # fmt: skip

newaxis = None

__all__ = [
    "UntypedStorage", "abs_", "are_deterministic_algorithms_enabled", "asarray", "avg_pool1d", "can_cast", "celu",
    "chain_matmul", "clamp_", "clip_", "constant_pad_nd", "conv1d", "conv2d", "conv3d", "conv_transpose1d",
    "conv_transpose2d", "conv_transpose3d", "cosine_similarity", "dropout", "embedding", "exp_", "fill", "fill_",
    "frombuffer", "get_autocast_cpu_dtype", "get_autocast_gpu_dtype", "get_device", "get_device_module",
    "get_num_interop_threads", "group_norm", "index_put_", "is_autocast_cpu_enabled",
    "is_deterministic_algorithms_warn_only_enabled", "is_inference_mode_enabled", "is_nonzero", "is_same_size",
    "is_storage", "layer_norm", "layout", "max_pool1d", "max_pool2d", "max_pool3d", "memory_format", "nan_to_num_",
    "neg_", "newaxis", "pairwise_distance", "pdist", "pixel_shuffle", "pixel_unshuffle", "prelu", "range", "relu_",
    "rms_norm", "scalar_tensor", "selu", "set_default_tensor_type", "set_flush_denormal", "set_num_interop_threads",
    "sigmoid_", "sqrt_", "strided", "tanh_", "typename", "use_deterministic_algorithms", "zero_",
]  # fmt: skip

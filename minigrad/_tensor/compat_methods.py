"""What PyTorch's programs ask of a tensor about devices, layouts and memory, and its older spellings."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._base.layouts import strided
from . import storage

if TYPE_CHECKING:
    from . import Tensor


def is_pinned(self: Tensor) -> bool:
    """False: `pin_memory` is only a hint."""
    return False


def is_inference(self: Tensor) -> bool:
    """False: `inference_mode` makes ordinary tensors."""
    return False


def is_signed(self: Tensor) -> bool:
    """Whether the dtype has negative numbers."""
    return self.dtype.is_signed


def record_stream(self: Tensor, stream: Any) -> None:
    """Nothing: all of a GPU's work is in one queue."""


class CompatMethods:
    __slots__ = ()

    # Devices and kinds of tensor that minigrad does not have
    is_mps = is_xpu = is_xla = is_ipu = is_mtia = is_maia = is_vulkan = is_meta = False
    is_nested = is_quantized = is_mkldnn = is_sparse_csr = False
    layout = strided

    is_inference = is_inference
    is_pinned = is_pinned
    is_signed = is_signed
    record_stream = record_stream

    is_shared = storage.is_shared
    share_memory_ = storage.share_memory_
    storage_offset = storage.storage_offset
    untyped_storage = storage.untyped_storage

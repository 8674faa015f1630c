"""What PyTorch's programs ask of a tensor about devices, layouts and memory, and its older spellings."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._base.errors import GradientError
from .._base.layouts import strided
from .._core import modes, node_of
from ..ops._creation import tensor
from . import storage as _storage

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


def is_nonzero(self: Tensor) -> bool:
    """Whether the only element is not zero."""
    return bool(self)


def is_same_size(self: Tensor, other: Tensor) -> bool:
    """Whether the shapes are equal."""
    return self.shape == other.shape


def retains_grad(self: Tensor) -> bool:
    """Whether this is no leaf, and `retain_grad` has been called."""
    node = node_of(self)
    return node is not None and node.op is not None and node.owner is not None


def resize(self: Tensor, *sizes: Any) -> Tensor:
    """An old name for `reshape`."""
    return self.reshape(*sizes)


def set_(self: Tensor, source: Tensor) -> Tensor:
    """Point this tensor at another's memory, as assigning to `.data` does."""
    if self.requires_grad and modes.grad_enabled:
        raise GradientError("set_: this tensor requires grad; call it under no_grad, or assign to .data")
    self.data = source
    return self


def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element by a Python function of it. It is slow, and has no gradient."""
    if self.requires_grad:
        raise GradientError("apply_: this tensor requires grad; call it on detach()")
    values = [callable(value) for value in self.flatten().tolist()]
    return self.copy_(tensor(values, dtype=self.dtype).view(self.shape))


class CompatMethods:
    __slots__ = ()

    # Devices and kinds of tensor that minigrad does not have
    is_mps = is_xpu = is_xla = is_ipu = is_mtia = is_maia = is_vulkan = is_meta = False
    is_nested = is_quantized = is_mkldnn = is_sparse_csr = False
    layout = strided

    apply_ = apply_
    is_inference = is_inference
    is_nonzero = is_nonzero
    is_pinned = is_pinned
    is_same_size = is_same_size
    is_signed = is_signed
    record_stream = record_stream
    resize = resize
    retains_grad = property(retains_grad)
    set_ = set_

    is_shared = _storage.is_shared
    share_memory_ = _storage.share_memory_
    storage = _storage.typed_storage
    storage_offset = _storage.storage_offset
    untyped_storage = _storage.untyped_storage

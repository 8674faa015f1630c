"""Top-level spellings of what is in `nn.functional` or is a Tensor method, and a few old ops."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Unpack

from .. import ops
from .._base import dtypes
from .._base.caller import warn
from .._tensor import Tensor
from .._tensor.storage import UntypedStorage
from ..nn import functional as F
from ..ops._creation import TensorOptions

conv1d, conv2d, conv3d = F.conv1d, F.conv2d, F.conv3d
conv_transpose1d, conv_transpose2d, conv_transpose3d = F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d
avg_pool1d, max_pool1d, max_pool2d, max_pool3d = F.avg_pool1d, F.max_pool1d, F.max_pool2d, F.max_pool3d
pixel_shuffle, pixel_unshuffle = F.pixel_shuffle, F.pixel_unshuffle
group_norm, layer_norm, rms_norm = F.group_norm, F.layer_norm, F.rms_norm
cosine_similarity, pairwise_distance, pdist = F.cosine_similarity, F.pairwise_distance, F.pdist
celu, prelu, selu = F.celu, F.prelu, F.selu

abs_, clamp_, clip_, exp_, fill_ = Tensor.abs_, Tensor.clamp_, Tensor.clip_, Tensor.exp_, Tensor.fill_
index_put_, nan_to_num_, neg_, relu_ = Tensor.index_put_, Tensor.nan_to_num_, Tensor.neg_, Tensor.relu_
sigmoid_, sqrt_, tanh_, zero_ = Tensor.sigmoid_, Tensor.sqrt_, Tensor.tanh_, Tensor.zero_
get_device, is_nonzero, is_same_size = Tensor.get_device, Tensor.is_nonzero, Tensor.is_same_size


def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """`nn.functional.dropout`."""
    return F.dropout(input, p, train)


def embedding(weight: Tensor, indices: Tensor, padding_idx: int = -1) -> Tensor:
    """`nn.functional.embedding`, with the weight first."""
    return F.embedding(indices, weight, None if padding_idx == -1 else padding_idx)


def constant_pad_nd(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    """`nn.functional.pad` with one value."""
    return F.pad(input, pad, value=value)


def fill(input: Tensor, value: Tensor | float) -> Tensor:
    """A copy with every element set to one number."""
    return input.clone().fill_(value)


def scalar_tensor(s: float, **options: Unpack[TensorOptions]) -> Tensor:
    """A 0-d tensor, in the default dtype whatever the number is."""
    options["dtype"] = options.get("dtype") or dtypes.get_default_dtype()
    return ops.full((), s, **options)


def range(start: float, end: float, step: float = 1, **options: Unpack[TensorOptions]) -> Tensor:
    """`arange` that includes `end`, in the default dtype."""
    warn("range is deprecated, since unlike Python's it includes `end`; use arange")
    if not step or (end - start) * step < 0:
        raise ValueError(f"range: a step of {step} does not lead from {start} to {end}")
    options["dtype"] = options.get("dtype") or dtypes.get_default_dtype()
    count = math.floor((end - start) / step) + 1
    return ops.linspace(start, start + (count - 1) * step, count, **options)


def chain_matmul(*matrices: Tensor) -> Tensor:
    """The product of matrices, from the left. `linalg.multi_dot` finds the cheapest order."""
    return functools.reduce(ops.mm, matrices)


def can_cast(from_: dtypes.dtype, to: dtypes.dtype) -> bool:
    """Whether an in-place op may store the one dtype in the other."""
    return from_._kind <= to._kind


def is_storage(obj: Any, /) -> bool:
    """Whether it is an `UntypedStorage`."""
    return isinstance(obj, UntypedStorage)

"""The functions that PyTorch's tensors name when they are written with plain `pickle.dump`."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from .. import ops
from .._tensor import Tensor


def _load_from_bytes(data: bytes) -> Tensor:
    """A storage, as a vector. The bytes are a file in the format from before PyTorch 1.6, which holds only that."""
    from .._serialization.pytorch import _described, _next_storage
    from .._serialization.unpickle import Budget, unpickle

    file, budget = io.BytesIO(data), Budget(len(data))
    _, _, _, (_, (storage,)), _ = [unpickle(file, budget) for _ in range(5)]
    dtype, _, location, *_ = _described(*storage.args or ())
    return ops.from_numpy(np.frombuffer(_next_storage(file, len(data), dtype), dtype)).to(location)


def _rebuild_tensor_v2(storage: Tensor, offset: int, size: Any, stride: Any, requires_grad: bool, hooks: Any) -> Tensor:
    return storage.as_strided(size, stride, offset).detach().requires_grad_(requires_grad)


def _rebuild_parameter(data: Tensor, requires_grad: bool, hooks: Any) -> Tensor:
    from ..nn import Parameter

    return Parameter(data, requires_grad)

"""Sparse matrices, for one job: a product with a dense matrix, in memory that is in proportion to their entries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import ops
from ._base import dtypes
from ._base.devices import DeviceLike
from ._base.errors import ShapeError
from ._base.layouts import sparse_coo as sparse_coo
from ._base.layouts import sparse_csr as sparse_csr
from ._base.unknown import refuse_unknown
from ._core import is_tensor
from ._tensor import Tensor
from ._tensor.sparse import assemble
from .ops import addmm, mm
from .ops._arguments import Dims, sizes
from .ops._conversion import contiguous_format
from .ops._creation import count
from .ops._indexing.scatter import check_index, require

__all__ = ["DoubleTensor", "FloatTensor", "LongTensor", "addmm", "mm", "sparse_coo_tensor", "sparse_csr_tensor", "sum"]


def _parts(name: str, values: Any, dtype: dtypes.dtype | None, device: DeviceLike | None, *indices: Any) -> Any:
    """The values and each array of indices, as tensors on one device."""
    values = values.to(device, dtype)[...] if is_tensor(values) else ops.tensor(values, dtype=dtype, device=device)
    places = [ops.as_tensor(x, device=values.device) for x in indices]
    for x in places:
        if x.dtype.is_floating_point:  # as from `Tensor(rows)`
            require(x == x.trunc(), RuntimeError(f"{name}: the indices must be whole numbers"))
        else:
            check_index(name, x)
    return values, *[x.long() for x in places]


def _checked(name: str, indices: Tensor, values: Tensor, size: Sequence[int] | None, ordered: bool) -> Any:
    if indices.ndim != 2 or not len(indices) or indices.shape[1:] != values.shape[:1]:
        raise ShapeError(
            f"{name}: expected indices of shape (dims, entries) and values of shape (entries, ...), got "
            f"{indices.shape} and {values.shape}"
        )
    if size is None:
        size = [*((indices.amax(1) + 1).tolist() if len(values) else [0] * len(indices)), *values.shape[1:]]
    shape = sizes(name, [size])
    if len(shape) < len(indices) or shape[len(indices) :] != values.shape[1:]:
        raise ShapeError(f"{name}: size {shape} does not fit indices of {indices.shape} and values of {values.shape}")
    if math.prod(shape) >> 63:  # `coalesce` numbers the places
        raise ShapeError(f"{name}: size {shape} has more elements than int64 can count")
    for row, length in zip(indices, shape):
        require((row >= 0) & (row < length), RuntimeError(f"{name}: an index is negative, or beyond the size {shape}"))
    return assemble(indices.clone(memory_format=contiguous_format), values, shape, ordered or len(values) < 2)


def sparse_coo_tensor(
    indices: Any, values: Any, size: Sequence[int] | None = None, *, dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None, requires_grad: bool = False, check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:  # fmt: skip
    """The tensor that has `values[i]` at `indices[:, i]`, and zeros elsewhere. Repeated entries add up.

    Gradients reach `values`. Indices are always checked against the size.
    """
    values, indices = _parts("sparse_coo_tensor", values, dtype, device, indices)
    x = _checked("sparse_coo_tensor", indices, values, size, bool(is_coalesced))
    return x.requires_grad_() if requires_grad else x


def sparse_csr_tensor(
    crow_indices: Any, col_indices: Any, values: Any, size: Sequence[int] | None = None, *,
    dtype: dtypes.dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> Tensor:  # fmt: skip
    """The matrix whose row i has the entries from `crow_indices[i]` up to `crow_indices[i + 1]`."""
    name = "sparse_csr_tensor"
    values, starts, columns = _parts(name, values, dtype, device, crow_indices, col_indices)
    if size is None and starts.ndim:
        size = len(starts) - 1, int(columns.max()) + 1 if columns.numel() else 0
    if size is None or len(size) != 2 or starts.shape != (size[0] + 1,) or columns.shape != values.shape[:1]:
        raise ShapeError(
            f"{name}: a matrix of size {size} needs one more of crow_indices than it has rows, and a column for each "
            f"value; got shapes {starts.shape}, {columns.shape} and {values.shape}"
        )
    rises = (starts[0] == 0) & (starts[-1] == len(values)) & (starts[1:] >= starts[:-1]).all()
    require(rises, RuntimeError(f"{name}: crow_indices must rise from 0 to the number of values, {len(values)}"))
    rows = ops.searchsorted(starts[1:], count(len(values), values._backend), right=True)
    x = _checked(name, ops.stack([rows, columns]), values, size, True).to_sparse_csr()
    return x.requires_grad_() if requires_grad else x


def FloatTensor(indices: Any, values: Any, size: Sequence[int] | None = None) -> Tensor:
    """An old spelling of `sparse_coo_tensor`. As in PyTorch, the values keep their dtype."""
    return sparse_coo_tensor(indices, values, size)


DoubleTensor = LongTensor = FloatTensor
spmm = mm


def sum(input: Tensor, dim: Dims = None, dtype: dtypes.dtype | None = None) -> Tensor:
    """The sum over some dims, or over all. It is sparse unless no sparse dim is left."""
    return input.sum(dim, dtype=dtype)


if not TYPE_CHECKING:
    __getattr__ = refuse_unknown(__name__)

"""Sparse tensors as PyTorch's files hold them: a layout, and a tuple of dense tensors and a size."""

from __future__ import annotations

from typing import Any

from .._tensor import Tensor
from .restore import Unreadable
from .unpickle import Pickled


def record(x: Any) -> Pickled:
    """How to make a sparse tensor."""
    if x.is_sparse:
        parts = x._indices(), x._values(), x.shape, x.is_coalesced()
    else:
        parts = x.crow_indices(), x.col_indices(), x._values(), x.shape
    layout = Pickled("torch.serialization", "_get_layout", (f"torch.{x.layout._name}",))
    return Pickled("torch._utils", "_rebuild_sparse_tensor", (layout, parts))


def rebuild(layout: Any, parts: Any) -> Any:
    """The tensor of such a record, with its indices checked, or NotImplemented for a layout that we lack."""
    from ..sparse import sparse_coo_tensor, sparse_csr_tensor  # late, since few files need them

    name = layout.args if type(layout) is Pickled else None
    try:
        match name, parts:
            case ("torch.sparse_coo",), (Tensor() as indices, Tensor() as values, tuple(size), *flags) if len(indices):
                return sparse_coo_tensor(indices, values, size, is_coalesced=flags == [True])
            case ("torch.sparse_csr",), (Tensor(ndim=1), Tensor(), Tensor(ndim=1), tuple()):
                return sparse_csr_tensor(*parts)
    except RuntimeError as error:
        raise Unreadable(f"is damaged: {error}") from None
    return NotImplemented

"""Lookups by integer ids."""

from __future__ import annotations

from ..._base.errors import DTypeError, ShapeError
from ..._core import dispatch, grad_mode
from ..._core.tracers import untraced
from ..._tensor import Tensor
from ...ops._creation import count
from ...ops._declare import tensor_op
from ...ops._indexing.scatter import require
from ...ops._indexing.subscript import Put, Take

_ROWS = Take(0, 1)


def _check_ids(name: str, ids: Tensor) -> None:
    if ids._array.dtype.kind not in "iu":
        raise DTypeError(f"{name}: the ids must be integers, got {ids.dtype}; convert them with .long()")


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ValueError(f"embedding: padding_idx {padding_idx} is out of range for {rows} embeddings")
    return None if padding_idx is None else padding_idx % rows


@tensor_op()
def embedding(
    input: Tensor, weight: Tensor, padding_idx: int | None = None, max_norm: float | None = None,
    norm_type: float = 2.0, scale_grad_by_freq: bool = False, sparse: bool = False,
) -> Tensor:  # fmt: skip
    """The rows of `weight` that `input` names. Row `padding_idx` gets no gradient; `max_norm` shrinks rows in place."""
    _check_ids("embedding", input)
    if weight.ndim != 2:
        raise ShapeError(f"embedding: the weight must be (embeddings, features), got shape {weight.shape}")
    if sparse:
        raise NotImplementedError("embedding: minigrad has no sparse gradients; use sparse=False")
    rows, ids = len(weight), input.long()
    padding_idx = padding_row(padding_idx, rows)
    places = ids.where(ids >= 0, rows)  # a negative id must fail, not count from the end
    try:
        if max_norm is not None:
            with grad_mode(False):
                picked = dispatch(_ROWS, weight, places)
                norms = picked.norm(norm_type, -1, keepdim=True)
                picked = picked.where(norms <= max_norm, picked * (max_norm / (norms + 1e-7)))
                dispatch(Put(0, 1, accumulate=False), weight, picked, places)
        out = dispatch(_ROWS, weight, places)
    except IndexError:
        ids = untraced(ids)
        if not len(wrong := ids[(ids < 0) | (ids >= rows)]):
            raise  # a GPU's late report of an earlier op
        raise IndexError(
            f"embedding: id {int(wrong[0])} is out of range for {rows} embeddings; use 0 to {rows - 1}"
        ) from None
    if scale_grad_by_freq and out.requires_grad:
        uses = dispatch(Put(0, 1, accumulate=True), ids.new_zeros(rows), ids.new_ones(ids.shape), places)
        out = out.detach() + (out - out.detach()) / dispatch(_ROWS, uses, places).unsqueeze(-1)
    if padding_idx is not None and out.requires_grad:
        out = out.where((ids != padding_idx).unsqueeze(-1), out.detach())
    return out


@tensor_op()
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """int64 vectors with a 1 at each id, along a new last axis. By default the largest id sets their length."""
    _check_ids("one_hot", tensor)
    if num_classes == -1:
        if not tensor.numel():
            raise ShapeError("one_hot: an empty tensor does not tell the number of classes; pass num_classes")
        num_classes = int(tensor.max()) + 1
    require((tensor >= 0) & (tensor < num_classes), RuntimeError(f"one_hot: ids must be from 0 to {num_classes - 1}"))
    return (tensor.unsqueeze(-1) == count(num_classes, tensor._backend)).long()

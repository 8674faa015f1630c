"""Lookups by integer ids."""

from __future__ import annotations

from ..._base.errors import DTypeError, ShapeError
from ..._core import dispatch, grad_mode, modes
from ..._core.tracers import untraced
from ..._tensor import Tensor
from ...ops._creation import count
from ...ops._declare import tensor_op
from ...ops._indexing.scatter import require
from ...ops._indexing.subscript import Put, Take
from ...ops._shape.join import cat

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
    """The rows of `weight` that `input` names. Row `padding_idx` gets no gradient; `max_norm` shrinks rows in place.

    With `sparse`, the gradient of a leaf is a sparse tensor of those rows, which SparseAdam, SGD and Adagrad take.
    """
    _check_ids("embedding", input)
    if weight.ndim != 2:
        raise ShapeError(f"embedding: the weight must be (embeddings, features), got shape {weight.shape}")
    if sparse and scale_grad_by_freq:
        raise NotImplementedError("embedding: scale_grad_by_freq is not supported with sparse gradients")
    sparse = sparse and weight.requires_grad and weight.is_leaf and modes.grad_enabled and not modes.transforms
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
        out = dispatch(_ROWS, weight.detach() if sparse else weight, places)
    except IndexError:
        ids = untraced(ids)
        if not len(wrong := ids[(ids < 0) | (ids >= rows)]):
            raise  # a GPU's late report of an earlier op
        raise IndexError(
            f"embedding: id {int(wrong[0])} is out of range for {rows} embeddings; use 0 to {rows - 1}"
        ) from None
    if sparse:
        from ..._tensor.sparse import SparseGradient  # late, since few programs need it

        out = SparseGradient(places.reshape(1, -1), coalesced=False, csr=False).attach(out, weight)
    if scale_grad_by_freq and out.requires_grad:
        uses = dispatch(Put(0, 1, accumulate=True), ids.new_zeros(rows), ids.new_ones(ids.shape), places)
        out = out.detach() + (out - out.detach()) / dispatch(_ROWS, uses, places).unsqueeze(-1)
    if padding_idx is not None and out.requires_grad:
        out = out.where((ids != padding_idx).unsqueeze(-1), out.detach())
    return out


@tensor_op()
def embedding_bag(
    input: Tensor, weight: Tensor, offsets: Tensor | None = None, max_norm: float | None = None, norm_type: float = 2,
    scale_grad_by_freq: bool = False, mode: str = "mean", sparse: bool = False,
    per_sample_weights: Tensor | None = None, include_last_offset: bool = False, padding_idx: int | None = None,
) -> Tensor:  # fmt: skip
    """The "sum", "mean" or "max" of the embeddings of each bag of ids, less padding. An empty bag gives zeros.

    The bags are the rows of a matrix, or the runs of a vector that begin at `offsets`.
    """
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"embedding_bag: mode must be 'sum', 'mean' or 'max', got {mode!r}")
    if per_sample_weights is not None and mode != "sum":
        raise NotImplementedError(f"embedding_bag: per_sample_weights needs mode='sum', got {mode!r}")
    if per_sample_weights is not None and per_sample_weights.shape != input.shape:
        raise ShapeError(f"embedding_bag: ids of {input.shape} need such weights, not {per_sample_weights.shape}")
    bags, size = _bags(input, offsets, include_last_offset)
    ids = input.flatten()
    rows = embedding(ids, weight, None, max_norm, norm_type, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(-1, 1)
    if padding_idx is not None:
        bags = bags.masked_fill(ids == padding_row(padding_idx, len(weight)), size)
    out = rows.new_zeros(size + 1, rows.shape[1])  # the last bag has what belongs to none
    if mode == "max":
        values, end = rows.detach(), len(rows)  # of equal values, the first gets all the gradient
        tops = out.index_reduce(0, bags, values, "amax", include_self=False)[bags]
        places = count(end, rows._backend)[:, None].where((values == tops) | values.isnan(), end)
        first = places.new_full(out.shape, end).index_reduce(0, bags, places, "amin")
        return cat([rows, out[:1]]).gather(0, first[:size])
    out = out.index_add_(0, bags, rows)[:size]
    if mode == "sum":
        return out.clone()
    return out / bags.new_zeros(size + 1).index_add_(0, bags, bags.new_ones(bags.shape))[:size, None].clamp(min=1)


def _bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each id, and the number of bags."""
    if input.ndim == 2 and offsets is None:
        return count(len(input), input._backend)[:, None].expand(input.shape).flatten(), len(input)
    if input.ndim != 1 or offsets is None or offsets.ndim != 1 or len(offsets) < include_last_offset:
        raise ShapeError(
            "embedding_bag: expected a matrix of ids, or a vector of them with a vector of offsets; got shapes "
            f"{input.shape} and {offsets if offsets is None else offsets.shape}"
        )
    _check_ids("embedding_bag", offsets)
    rises = (offsets[:1] == 0).all() & (offsets[1:] >= offsets[:-1]).all() & (offsets <= len(input)).all()
    require(rises, RuntimeError(f"embedding_bag: the offsets must rise from 0 to at most {len(input)}"))
    later = offsets[1:].long()
    starts = later.new_zeros(len(input) + 1).index_add_(0, later, later.new_ones(later.shape))
    return starts[:-1].cumsum(0), len(offsets) - include_last_offset


@tensor_op()
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """int64 vectors with a 1 at each id, along a new last axis. By default the largest id sets their length."""
    _check_ids("one_hot", tensor)
    if num_classes == -1:
        if not tensor.numel():
            raise ShapeError("one_hot: an empty tensor does not tell the number of classes; pass num_classes")
        num_classes = int(tensor.max()) + 1
    return _one_hot(tensor, num_classes)


@tensor_op(planned=True)
def _one_hot(ids: Tensor, classes: int) -> Tensor:
    require((ids >= 0) & (ids < classes), RuntimeError(f"one_hot: ids must be from 0 to {classes - 1}"))
    return (ids.unsqueeze(-1) == count(classes, ids._backend)).long()

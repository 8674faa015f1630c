"""Losses that ask for a margin between scores, or between distances."""

from __future__ import annotations

from collections.abc import Callable

from ..._base.dtypes import promote_types
from ..._base.errors import ShapeError
from ..._tensor import Tensor
from ...ops import cat
from ...ops._arguments import broadcast
from ...ops._conversion import check_floating, widened
from ...ops._creation import count
from ...ops._declare import tensor_op, to_float32
from ...ops._indexing.scatter import check_index, require
from .._arguments import ArgumentError, check_choice
from ._activation import logsigmoid
from ._loss import Flag, read_reduction, reduced
from ._norm import pairwise_distance

Distance = Callable[[Tensor, Tensor], Tensor]


def _check_ranks(name: str, *tensors: Tensor) -> None:
    """Refuse operands that would broadcast from different ranks, which is rarely meant."""
    shapes = [x.shape for x in tensors]
    if len(set(map(len, shapes))) > 1:
        raise ShapeError(f"{name}: shapes {', '.join(map(str, shapes))} must have equally many axes")
    broadcast(name, *shapes)


@tensor_op(autocast=to_float32, planned=True)
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """`max(0, margin - target * (input1 - input2))`, where the target is 1 or -1."""
    reduction = read_reduction("margin_ranking_loss", size_average, reduce, reduction)
    _check_ranks("margin_ranking_loss", input1, input2, target)
    return reduced((margin - target * (input1 - input2)).clamp(min=0), reduction)


@tensor_op(autocast=to_float32, planned=True)
def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: float = 1.0, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """`input` where the target is 1, and `max(0, margin - input)` where it is -1."""
    reduction = read_reduction("hinge_embedding_loss", size_average, reduce, reduction)
    broadcast("hinge_embedding_loss", input.shape, target.shape)
    return reduced((margin - input).clamp(min=0).where(target != 1, 0) + input.where(target != -1, 0), reduction)


@tensor_op(autocast=to_float32, planned=True)
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """Of the cosine between two rows: `1 - cos` where the target is 1, and `max(0, cos - margin)` where it is -1."""
    name = "cosine_embedding_loss"
    reduction = read_reduction(name, size_average, reduce, reduction)
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise ShapeError(
            f"{name}: expected (N, D), (N, D) and (N,), or all without N; got {input1.shape}, {input2.shape} and "
            f"{target.shape}"
        )
    broadcast(name, broadcast(name, input1.shape, input2.shape)[:-1], target.shape)
    a, b = widened(input1), widened(input2)
    cosine = (a * b).sum(-1) / (a.square().sum(-1) + 1e-12).sqrt() / (b.square().sum(-1) + 1e-12).sqrt()
    losses = (1 - cosine).where(target == 1, 0) + (cosine - margin).clamp(min=0).where(target == -1, 0)
    dtype = promote_types(input1.dtype, input2.dtype)
    return reduced(losses, reduction).to(dtype if dtype.is_floating_point else None)


@tensor_op(autocast=to_float32, planned=True)
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
) -> Tensor:
    """`log(1 + exp(-target * input))`, where the target is 1 or -1."""
    reduction = read_reduction("soft_margin_loss", size_average, reduce, reduction)
    check_floating("soft_margin_loss", input)
    if broadcast("soft_margin_loss", input.shape, target.shape) != input.shape:
        raise ShapeError(f"soft_margin_loss: a target of shape {target.shape} must broadcast to {input.shape}")
    return reduced(-logsigmoid(input * target), reduction).to(input.dtype)


@tensor_op(autocast=to_float32, planned=True)
def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """`binary_cross_entropy_with_logits`, averaged over the classes along the last axis."""
    reduction = read_reduction("multilabel_soft_margin_loss", size_average, reduce, reduction)
    broadcast("multilabel_soft_margin_loss", input.shape, target.shape)
    losses = (target - 1) * logsigmoid(-input) - target * logsigmoid(input)
    return reduced((losses if weight is None else losses * weight).mean(-1), reduction)


def _class_scores(name: str, input: Tensor, target: Tensor) -> Tensor:
    """The scores as (N, C)."""
    check_floating(name, input)
    check_index(name, target)
    if input.ndim > 2 or input.shape[-1:] == (0,):
        raise ShapeError(f"{name}: expected scores of shape (N, C) or (C,), with some classes; got {input.shape}")
    return widened(input)[(None,) * (2 - input.ndim)]


@tensor_op(autocast=to_float32)
def multi_margin_loss(
    input: Tensor, target: Tensor, p: int = 1, margin: float = 1.0, weight: Tensor | None = None,
    size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """The sum over the wrong classes i of `max(0, margin - x[label] + x[i]) ** p`, over the number of classes."""
    name = "multi_margin_loss"
    reduction = read_reduction(name, size_average, reduce, reduction)
    check_choice(name, "p", p, (1, 2))
    scores = _class_scores(name, input, target)
    rows, classes = scores.shape
    if target.ndim > 1 or target.numel() != rows or (weight is not None and weight.shape != (classes,)):
        given = f"{target.shape}" if weight is None else f"{target.shape} and {weight.shape}"
        raise ShapeError(f"{name}: scores of shape {input.shape} take {rows} labels and {classes} weights, not {given}")
    labels = target.reshape(rows, 1)
    require((labels >= 0) & (labels < classes), ArgumentError(f"{name}: labels must be from 0 to {classes - 1}"))
    chosen = count(classes, scores._backend) == labels
    excess = (scores + (margin - scores.where(chosen, 0).sum(1, keepdim=True))).masked_fill(chosen, 0).relu()
    losses = (excess if p == 1 else excess.square()).mean(1)
    losses = losses if weight is None else losses * weight.detach().where(chosen, 0).sum(1)
    return reduced(losses.reshape(target.shape), reduction).to(input.dtype)


@tensor_op(autocast=to_float32)
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
) -> Tensor:
    """The sum of `max(0, 1 - x[j] + x[i])` over the labels j and the other classes i, over the number of classes.

    Each row of the target lists labels, up to its first -1.
    """
    name = "multilabel_margin_loss"
    reduction = read_reduction(name, size_average, reduce, reduction)
    scores = _class_scores(name, input, target)
    if target.shape != input.shape:
        raise ShapeError(f"{name}: the target must have the input's shape {input.shape}, got {target.shape}")
    classes, labels = scores.shape[1], target.reshape(scores.shape).long()
    require((labels >= -1) & (labels < classes), ArgumentError(f"{name}: labels must be from -1 to {classes - 1}"))
    listed = ((labels < 0).cumsum(1) == 0).long()
    labels = labels.clamp(0, classes - 1)
    others, none = (labels.new_zeros(labels.shape).scatter_add(1, labels, listed) == 0).long(), listed * 0
    # Without a table of pairs: sort the scores among the bars x[j] - 1. Each gap counts once for every pair around it.
    values, order = cat([scores, scores.gather(1, labels) - 1], 1).sort(dim=1, stable=True)
    bars_below = cat([none, listed], 1).gather(1, order).cumsum(1)
    others_above = others.sum(1, keepdim=True) - cat([others, none], 1).gather(1, order).cumsum(1)
    pairs = (bars_below * others_above)[:, :-1]
    losses = (values.diff(dim=1).where(pairs > 0, 0) * pairs).sum(1) / classes
    return reduced(losses.reshape(input.shape[:-1]), reduction).to(input.dtype)


def _triplet_loss(
    name: str, distance: Distance, anchor: Tensor, positive: Tensor, negative: Tensor,
    margin: float, swap: bool, reduction: str,
) -> Tensor:  # fmt: skip
    if margin <= 0:
        raise ArgumentError(f"{name}: the margin must be positive, got {margin}")
    if not anchor.ndim == positive.ndim == negative.ndim:
        _check_ranks(name, anchor, positive, negative)
    near, far = distance(anchor, positive), distance(anchor, negative)
    far = far.minimum(distance(positive, negative)) if swap else far
    return reduced((near - far + margin).clamp(min=0), reduction)


@tensor_op(autocast=to_float32, planned=True)
def triplet_margin_loss(
    anchor: Tensor, positive: Tensor, negative: Tensor, margin: float = 1.0, p: float = 2, eps: float = 1e-6,
    swap: bool = False, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """`max(0, d(anchor, positive) - d(anchor, negative) + margin)`, where d is `pairwise_distance`.

    With `swap`, the negative's distance is that from the nearer of the other two.
    """
    name, triplet = "triplet_margin_loss", (anchor, positive, negative)
    reduction = read_reduction(name, size_average, reduce, reduction)
    return _triplet_loss(name, lambda a, b: pairwise_distance(a, b, p, eps), *triplet, margin, swap, reduction)


@tensor_op()
def triplet_margin_with_distance_loss(
    anchor: Tensor, positive: Tensor, negative: Tensor, *, distance_function: Distance | None = None,
    margin: float = 1.0, swap: bool = False, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """`triplet_margin_loss` with any distance."""
    name, distance = (
        "triplet_margin_with_distance_loss",
        pairwise_distance if distance_function is None else distance_function,
    )
    reduction = read_reduction(name, None, None, reduction)
    return _triplet_loss(name, distance, anchor, positive, negative, margin, swap, reduction)

"""Loss functions. `size_average` and `reduce` are the old spelling of `reduction`, which scripts still use."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence

import numpy as np

from ..._base.caller import warn
from ..._base.dtypes import INTEGER, promote_types
from ..._base.errors import DTypeError, ShapeError, mismatch
from ..._core import dispatch, is_tensor
from ..._tensor import Tensor
from ...ops import as_tensor
from ...ops._arguments import broadcast
from ...ops._conversion import cast, check_floating, widened
from ...ops._creation import count
from ...ops._ctc import ctc
from ...ops._declare import tensor_op, to_float32
from ...ops._indexing.scatter import check_index, require
from ...ops._loss import CrossEntropy, NegativeLikelihood
from ...ops._norm import log_softmax
from ...ops._pointwise.elementwise import Elementwise
from .._arguments import ArgumentError, check_choice
from ._activation import hardtanh, logsigmoid

Flag = bool | None
Lengths = Tensor | Sequence[int]


def read_reduction(name: str, size_average: Flag, reduce: Flag, reduction: str, *more: str) -> str:
    """The reduction that either spelling asks for."""
    if size_average is not None or reduce is not None:
        if is_tensor(size_average) or is_tensor(reduce):
            raise TypeError(f"{name}: got a tensor as a setting; make the loss first, then call it with the tensors")
        reduction = "none" if reduce in (False,) else "sum" if size_average in (False,) else "mean"
        warn(f"{name}: size_average and reduce are deprecated; use reduction={reduction!r}")
    if reduction == "elementwise_mean":  # its name before PyTorch 1.0
        return "mean"
    check_choice(name, "reduction", reduction, ("none", "mean", "sum", *more))
    return reduction


def reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses


def _check_class_weights(name: str, input: Tensor, weight: Tensor | None) -> int:
    """The axis of the classes."""
    check_floating(name, input)
    if not input._array.ndim:
        raise ShapeError(f"{name}: expected scores of shape (C,), (N, C) or (N, C, ...), got a 0-d tensor")
    axis = min(input._array.ndim - 1, 1)
    if weight is not None and weight.shape != (input.shape[axis],):
        raise ShapeError(
            f"{name}: {input.shape[axis]} classes need one weight each, got shape {weight.shape}; "
            f"the classes lie along dim {axis} of the scores' {input.shape}"
        )
    return axis


def _label_loss(
    name: str, input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str,
    smoothing: float = 0,
) -> Tensor:  # fmt: skip
    axis, shape = _check_class_weights(name, input, weight), input._array.shape
    if target.dtype._kind != INTEGER:
        raise DTypeError(f"{name}: class labels must be integers, got {target.dtype}; convert them with .long()")
    wanted = shape[:axis] + shape[axis + 1 :]
    if target._array.shape != wanted and (wanted or target.shape != (1,)):
        raise ShapeError(
            f"{name}: scores of shape {shape} need labels of shape {wanted}, got {target.shape}, where "
            f"{mismatch(target.shape, wanted)}; the classes lie along dim {axis}"
        )
    if not hasattr(ignore_index, "__index__"):  # the kernels take an integer, and no label equals a fraction
        ignore_index = int(ignore_index) if float(ignore_index).is_integer() else -sys.maxsize
    of_labels = _of_labels if weight is None and not smoothing else _planned_of_labels
    return of_labels(name, input, target, weight, ignore_index, reduction, smoothing)


def _of_labels(
    name: str, input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    scores, labels, shape, are_logits = widened(input), target.long(), input._array.shape, name == "cross_entropy"
    wanted = shape[:1] + shape[2:] if len(shape) > 1 else ()
    if are_logits and (smoothing or len(shape) > 2):  # for images, vectors run better along pixels than classes
        scores, are_logits = log_softmax(scores, min(len(shape) - 1, 1)), False
    if len(shape) != 2:
        scores = scores.movedim(min(len(shape) - 1, 1), -1)
        scores, labels = scores.reshape(math.prod(wanted), scores.shape[-1]), labels.flatten()
    at_once = reduction == "mean" and weight is None and not smoothing
    if are_logits:
        losses = dispatch(CrossEntropy(ignore_index, at_once), scores, labels)[0]
    else:
        try:
            losses = dispatch(NegativeLikelihood(ignore_index, at_once), scores, labels.clone())
        except IndexError as error:
            raise IndexError(str(error).replace("cross_entropy", name)) from None
    if at_once:
        return cast(losses, input.dtype)
    if weight is not None:
        weight = weight.to(scores.dtype)
        shares = -dispatch(NegativeLikelihood(ignore_index, False), weight.expand(scores.shape), labels.clone())
        losses = losses * shares
    if smoothing:
        spread = (scores if weight is None else scores * weight).mean(1).where(labels != ignore_index, 0)
        losses = losses * (1 - smoothing) - spread * smoothing
    if reduction != "mean":
        out = reduced(losses.reshape(wanted), reduction)
    elif weight is None:
        out = losses.mean() / (labels != ignore_index).mean(dtype=losses.dtype)
    else:
        out = losses.mean() / shares.mean()
    return cast(out, input.dtype)


_planned_of_labels = tensor_op(planned=True)(_of_labels)


@tensor_op(autocast=to_float32)
def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, ignore_index: int = -100,
    reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """Minus the log-probability of each label. The mean is weighted, and leaves out ignored labels."""
    reduction = read_reduction("nll_loss", size_average, reduce, reduction)
    return _label_loss("nll_loss", input, target, weight, ignore_index, reduction)


@tensor_op(autocast=to_float32)
def cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, ignore_index: int = -100,
    reduce: Flag = None, reduction: str = "mean", label_smoothing: float = 0.0,
) -> Tensor:  # fmt: skip
    """`nll_loss` of `log_softmax` along dim 1. A target of the input's own shape holds probabilities, not labels."""
    reduction = read_reduction("cross_entropy", size_average, reduce, reduction)
    if not 0 <= label_smoothing <= 1:
        raise ArgumentError(f"cross_entropy: label_smoothing must be between 0 and 1, got {label_smoothing}")
    if target._array.shape != input._array.shape:
        return _label_loss("cross_entropy", input, target, weight, ignore_index, reduction, label_smoothing)
    axis = _check_class_weights("cross_entropy", input, weight)
    if not target.dtype.is_floating_point:
        raise DTypeError(
            f"cross_entropy: a target of the scores' shape {input.shape} holds probabilities, but is {target.dtype}; "
            "convert it with .float(), or pass one label for each sample"
        )
    if ignore_index >= 0:
        raise ArgumentError("cross_entropy: ignore_index is only for labels, not for probabilities")
    shares = widened(target)
    if label_smoothing:
        shares = shares * (1 - label_smoothing) + label_smoothing / input.shape[axis]
    if weight is not None:
        shares = shares * weight.reshape(-1, *[1] * (input.ndim - 1 - axis))
    losses = -(log_softmax(widened(input), axis) * shares).sum(axis)
    return reduced(losses, reduction).to(promote_types(input.dtype, target.dtype))


def _warn_of_broadcast(name: str, input: Tensor, target: Tensor) -> None:
    if input._array.shape != target._array.shape:
        warn(
            f"{name}: the input of shape {input.shape} and the target of shape {target.shape} broadcast to "
            f"{broadcast(name, input.shape, target.shape)}, which is rarely meant; give them the same shape"
        )


@tensor_op(planned=True)
def _of_difference(
    name: str, input: Tensor, target: Tensor, weight: Tensor | None, reduction: str, width: float = 0
) -> Tensor:
    difference = input - target
    check_floating(name, difference)
    if name == "huber_loss":  # PyTorch's weighted mean divides by the count here
        return reduced(_weighted(name, dispatch(_HUBER, difference, width), weight, "none"), reduction)
    if width:
        losses = dispatch(_HUBER, difference, width)
        return reduced(losses if width == 1 else losses / width, reduction)
    return _weighted(name, difference.square() if name == "mse_loss" else difference.abs(), weight, reduction)


def _weighted(name: str, losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    if weight is None:
        return reduced(losses, reduction)
    if weight.shape != losses.shape:
        raise ShapeError(
            f"{name}: the weight must have the input's shape {losses.shape}, got {weight.shape}, "
            f"where {mismatch(weight.shape, losses.shape)}"
        )
    return (losses * weight).sum() / weight.sum() if reduction == "mean" else reduced(losses * weight, reduction)


@tensor_op(autocast=to_float32)
def mse_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """The squared difference."""
    reduction = read_reduction("mse_loss", size_average, reduce, reduction)
    _warn_of_broadcast("mse_loss", input, target)
    return _of_difference("mse_loss", input, target, weight, reduction)


@tensor_op(autocast=to_float32)
def l1_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """The absolute difference."""
    reduction = read_reduction("l1_loss", size_average, reduce, reduction)
    _warn_of_broadcast("l1_loss", input, target)
    return _of_difference("l1_loss", input, target, weight, reduction)


_HUBER = Elementwise(
    "huber", lambda a, b: np.where(np.abs(a) < b, a * a / 2, b * (np.abs(a) - b / 2)),
    "fabs(a) < b ? a * a / 2 : b * (fabs(a) - b / 2)",
    lambda grad, a, b: grad * hardtanh(a, -b, b), lambda grad, a, b: grad * (a.abs() - b).relu(),
)  # fmt: skip


@tensor_op(autocast=to_float32)
def smooth_l1_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:  # fmt: skip
    """`huber_loss` over `beta`: with `beta=0`, the absolute difference."""
    reduction = read_reduction("smooth_l1_loss", size_average, reduce, reduction)
    if beta < 0:
        raise ArgumentError(f"smooth_l1_loss: beta cannot be negative, got {beta}")
    _warn_of_broadcast("smooth_l1_loss", input, target)
    return _of_difference("smooth_l1_loss", input, target, None, reduction, beta)


@tensor_op(autocast=to_float32)
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared difference up to `delta`, and linear beyond."""
    reduction = read_reduction("huber_loss", None, None, reduction)
    if delta <= 0:
        raise ArgumentError(f"huber_loss: delta must be positive, got {delta}")
    _warn_of_broadcast("huber_loss", input, target)
    return _of_difference("huber_loss", input, target, weight, reduction, delta)


# A primitive, since a composite's gradient would be 0 * inf at a probability of 0 or 1.
_BINARY = Elementwise(
    "binary_cross_entropy", lambda a, b: (b - 1) * np.maximum(np.log1p(-a), -100) - b * np.maximum(np.log(a), -100),
    "(b - 1) * (log1p(-a) < -100 ? -100 : log1p(-a)) - b * (log(a) < -100 ? -100 : log(a))",  # fmax would hide a NaN
    lambda grad, a, b: grad * (a - b) / (a * (1 - a)).clamp(min=1e-12),
    lambda grad, a: grad * ((-a).log1p().clamp(min=-100) - a.log().clamp(min=-100)),
)  # fmt: skip
_ARE_CHANCES = Elementwise(
    "are_chances", lambda a, b: (a >= 0) & (a <= 1) & (b >= 0) & (b <= 1),
    "a >= 0 && a <= 1 && b >= 0 && b <= 1", predicate=True,
)  # fmt: skip
_BINARY_LOGITS = Elementwise(
    "binary_logits", lambda a, b: np.where(a < 0, -a * b, a * (1 - b)) + np.log1p(np.exp(-np.abs(a))),
    "(a < 0 ? -a * b : a * (1 - b)) + log1p(exp(-fabs(a)))",
    lambda grad, a, b: grad * (a.sigmoid() - b), lambda grad, a: -grad * a,
)  # fmt: skip


def _check_binary(name: str, input: Tensor, target: Tensor, *weights: Tensor | None) -> None:
    check_floating(name, input)
    check_floating(name, target)
    if input._array.shape != target._array.shape:
        raise ShapeError(
            f"{name}: the target must have the input's shape {input.shape}, got {target.shape}, "
            f"where {mismatch(target.shape, input.shape)}"
        )
    for weight in weights:
        if weight is not None and broadcast(name, input.shape, weight.shape) != input.shape:
            raise ShapeError(f"{name}: a weight of shape {weight.shape} must broadcast to the input's {input.shape}")


@tensor_op(autocast=to_float32)
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """`-target * log(input) - (1 - target) * log(1 - input)`, with neither logarithm below -100."""
    name = "binary_cross_entropy"
    reduction = read_reduction(name, size_average, reduce, reduction)
    _check_binary(name, input, target, weight)
    error = RuntimeError(f"{name}: the input and target must be between 0 and 1; for logits use {name}_with_logits")
    require(dispatch(_ARE_CHANCES, widened(input.detach()), widened(target.detach())), error)
    losses = dispatch(_BINARY, widened(input), widened(target))
    return reduced(losses if weight is None else losses * weight, reduction).to(input.dtype)


@tensor_op(autocast=to_float32, planned=True)
def binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean", pos_weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """`binary_cross_entropy` of `sigmoid(input)`, without its overflow. `pos_weight` scales the positive term."""
    name = "binary_cross_entropy_with_logits"
    reduction = read_reduction(name, size_average, reduce, reduction)
    _check_binary(name, input, target, weight, pos_weight)
    x = widened(input)
    if pos_weight is None:
        losses = dispatch(_BINARY_LOGITS, x.clone(), widened(target))  # the caller may write to the logits
    else:
        losses = (1 - target) * -logsigmoid(-x) - target * pos_weight * logsigmoid(x)
    losses = reduced(losses if weight is None else losses * weight, reduction)
    return losses.to(promote_types(input.dtype, target.dtype))


@tensor_op(autocast=to_float32)
def kl_div(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:  # fmt: skip
    """`target * (log(target) - input)`, where `input` holds log-probabilities. "batchmean" gives the divergence."""
    reduction = read_reduction("kl_div", size_average, reduce, reduction, "batchmean")
    check_floating("kl_div", input)
    check_floating("kl_div", target)
    if target._array.shape != input._array.shape[1:] or input.shape[-1:] == (1,):  # one distribution may serve a batch
        _warn_of_broadcast("kl_div", input, target)
    if reduction == "mean":
        warn("kl_div: reduction='mean' divides by every element; 'batchmean' gives the KL divergence")
    return _divergence(input, target, reduction, log_target)


@tensor_op(planned=True)
def _divergence(input: Tensor, target: Tensor, reduction: str, log_target: bool) -> Tensor:
    if log_target:
        losses = target.exp() * (target - input)
    else:
        losses = target * (target.masked_fill(target == 0, 1).log() - input)
    return losses.sum() / (len(input) if input.ndim else 1) if reduction == "batchmean" else reduced(losses, reduction)


@tensor_op(autocast=to_float32, planned=True)
def poisson_nll_loss(
    input: Tensor, target: Tensor, log_input: bool = True, full: bool = False, size_average: Flag = None,
    eps: float = 1e-8, reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """`rate - target * log(rate)`, given the rate or its logarithm. `full` adds Stirling's `log(target!)`."""
    reduction = read_reduction("poisson_nll_loss", size_average, reduce, reduction)
    broadcast("poisson_nll_loss", input.shape, target.shape)
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        n = target.clamp(min=1)
        losses = losses + (n * n.log() - n + (math.tau * n).log() / 2).masked_fill(target <= 1, 0)
    return reduced(losses, reduction)


@tensor_op()
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """`(log(var) + (input - target) ** 2 / var) / 2`, with `var` at least `eps`. `full` adds the constant term."""
    name = "gaussian_nll_loss"
    reduction = read_reduction(name, None, None, reduction)
    variance = input.new_full(input.shape, var) if isinstance(var, int | float) else var
    if variance.shape != input.shape and variance.shape == input.shape[:-1]:
        variance = variance.unsqueeze(-1)
    if variance.ndim != input.ndim or [m for n, m in zip(input.shape, variance.shape) if m != n] not in ([], [1]):
        raise ArgumentError(
            f"{name}: var must have the input's shape {input.shape}, perhaps with one size 1 or without the last; "
            f"got {variance.shape}"
        )
    broadcast(name, input.shape, target.shape)
    require(~(variance < 0), ArgumentError(f"{name}: var cannot be negative; make it with softplus or exp"))
    fixed = variance.detach()
    variance = variance.where(fixed >= eps, variance - fixed + eps)  # the gradient passes the floor
    losses = (variance.log() + (input - target).square() / variance) / 2
    return reduced(losses + math.log(math.tau) / 2 if full else losses, reduction)


def _lengths(argument: str, given: Lengths, log_probs: Tensor) -> Tensor:
    lengths = as_tensor(given, device=log_probs.device)
    check_index("ctc_loss", lengths)
    if lengths.numel() != log_probs.shape[1]:
        raise ShapeError(f"ctc_loss: (T, N, C) is {log_probs.shape}, so {argument} needs N sizes, not {lengths.shape}")
    return lengths.flatten().long()


@tensor_op(autocast=to_float32)
def ctc_loss(
    log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths, blank: int = 0,
    reduction: str = "mean", zero_infinity: bool = False,
) -> Tensor:  # fmt: skip
    """Minus the log-probability of all the alignments of each target with (T, N, C) results of `log_softmax`.

    The targets are padded, as (N, S), or joined end to end. "mean" first divides by each one's length. A target with
    no alignment has an infinite loss, or with `zero_infinity` none, and either way no gradient.
    """
    name, reduction = "ctc_loss", read_reduction("ctc_loss", None, None, reduction)
    check_floating(name, log_probs)
    if log_probs.ndim not in (2, 3) or targets.ndim not in (1, 2) or not log_probs.numel():
        raise ShapeError(
            f"{name}: expected log_probs of (T, N, C) or (T, C) that are not empty, and targets of (N, S) or (S,); "
            f"got {log_probs.shape} and {targets.shape}"
        )
    x = widened(log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1))
    (_, batch, classes), labels = x.shape, targets.to(x.device).long()
    steps, lengths = _lengths("input_lengths", input_lengths, x), _lengths("target_lengths", target_lengths, x)
    if not 0 <= blank < classes:
        raise ArgumentError(f"{name}: blank must be one of the {classes} classes, got {blank}")
    if labels.ndim == 1:
        sizes = lengths.tolist()
        if sum(sizes) != len(labels) or min(sizes) < 0:
            raise ShapeError(f"{name}: target_lengths {sizes} must add up to the {len(labels)} joined targets")
        places = (lengths.cumsum(0) - lengths)[:, None] + count(max(sizes), x._backend)
        labels = labels[places.clamp(max=len(labels) - 1)]
    if len(labels) != batch:
        raise ShapeError(f"{name}: (T, N, C) is {x.shape}, so the targets must be (N, S), not {labels.shape}")
    losses = ctc(x, labels, steps, lengths, int(blank))
    losses = losses.masked_fill(losses == math.inf, 0) if zero_infinity else losses
    losses = losses / lengths.clamp(min=1) if reduction == "mean" else losses
    return cast(reduced(losses if log_probs.ndim == 3 else losses.squeeze(0), reduction), log_probs.dtype)

"""The losses of class labels. `nn` reads the arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._core import OUT, Grads, Inputs, Needs
from .._core.tracers import untraced
from ..backends import _kernels as kernels
from ._creation import count
from ._fused import Fused
from ._norm import log_softmax
from ._pointwise.comparison import where

if TYPE_CHECKING:
    from .._tensor import Tensor


def pick_labels(scores: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    """`scores[i, target[i]]` of (N, C) and (N,), and 0 where the label is ignored."""
    kept, classes = target != ignore_index, scores.shape[1]
    labels = target.where(kept, 0)
    try:
        return scores.gather(1, labels[:, None]).squeeze(1).where(kept, 0)
    except IndexError:
        target = untraced(target)
        label = int(target[(target != ignore_index) & ((target < 0) | (target >= classes))][0])
        raise IndexError(
            f"cross_entropy: label {label} is out of range for {classes} classes; use 0 to {classes - 1}"
        ) from None


def _label_losses(log_probs: Tensor, target: Tensor, ignore_index: int, mean: bool) -> Tensor:
    losses = 0 - pick_labels(log_probs, target, ignore_index)
    return losses.mean() / (target != ignore_index).mean(dtype=losses.dtype) if mean else losses


class NegativeLikelihood(Fused):
    """(log-probabilities, int64 labels): each row's loss, or their mean over the rows that are not ignored."""

    ignore_index: int
    mean: bool
    kernel, backward_kernel = kernels.nll, kernels.nll_backward
    reads = ((1,),)
    floats = 1
    first_order_only = False  # it is linear, so nothing need keep its input

    def decompose(self, log_probs: Tensor, target: Tensor) -> Tensor:
        return _label_losses(log_probs, target, self.ignore_index, self.mean)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        ignored, target, shape = self.ignore_index, inputs[1], inputs[0].shape
        if self.backward_is_plain():
            return (self.backward(grad, target, static=(ignored, shape[1])),)
        kept = target != ignored
        chosen = (count(shape[1], grad._backend) == target[:, None]) & kept[:, None]
        return (where(chosen, -grad / kept.sum().clamp(min=1) if self.mean else -grad[:, None], 0),)


class CrossEntropy(Fused):
    """The same from logits, with the log-probabilities as a by-product."""

    ignore_index: int
    mean: bool
    kernel, backward_kernel = kernels.cross_entropy, kernels.cross_entropy_backward
    reads = ((0, 1, OUT - 1),)
    floats = 1

    def decompose(self, logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = log_softmax(logits, 1)
        return _label_losses(log_probs, target, self.ignore_index, self.mean), log_probs.detach()

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (self.backward(grad, out[1], inputs[1], static=(self.ignore_index,)),)

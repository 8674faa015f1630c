"""Softmax, and the cross-entropy of class labels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import _dtypes
from .._graph import OUT, Batched, Grads, Inputs, Needs, modes
from .._graph.tracers import untraced
from ._arguments import axis_of, numpy_keywords
from ._autocast import for_range
from ._compare import where
from ._convert import cast, spared
from ._creation import count
from ._fused import Fused
from ._reduce import check_floating, widened
from ._rules import any_leading_axes

if TYPE_CHECKING:
    from .._tensor import Tensor


def softmax_gradient(grad: Tensor, out: Tensor, log: bool, axis: int = -1) -> Tensor:
    """What the backward kernel computes, as a composite."""
    if log:
        return grad - out.exp() * grad.sum(axis, keepdim=True)
    return out * (grad - (grad * out).sum(axis, keepdim=True))


class Softmax(Fused):
    """(x), with whether to take the logarithm: along the last axis."""

    reads = ((OUT,),)
    first_order_only = False  # the twin would need the input kept alive too
    batch = any_leading_axes

    def twin(self, x: Tensor) -> Tensor:
        log, axis = (*self.static, -1)[:2]
        if not x.numel():
            return x.clone()
        shifted = widened(x) - x.detach().amax(axis, keepdim=True)
        powers = shifted.exp()
        total = powers.sum(axis, keepdim=True)
        return cast(shifted - total.log() if log else powers / total, x.dtype).contiguous()

    def vjp(self, grad: Tensor, inputs: Inputs, out: Tensor, needs: Needs) -> Grads:
        return (self.backward(grad, out) if self.backward_is_plain() else softmax_gradient(grad, out, *self.static),)


class SoftmaxDown(Softmax):
    """The same along an earlier axis, which is its second static argument."""

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        return SoftmaxDown(self.name, self.static[0], self.static[1] + 1)(*inputs)


def _softmax(name: str, op: Softmax, x: Tensor, dim: int, dtype: _dtypes.dtype | None) -> Tensor:
    x = for_range(x)[0] if modes.autocast and dtype is None else cast(x, dtype)
    check_floating(name, x)
    axis = axis_of(name, dim, x.shape)
    if not x.ndim:
        return op.twin(x)
    return op(x) if axis == x.ndim - 1 else spared(SoftmaxDown("softmax_down", *op.static, axis)(x))


_SOFTMAX, _LOG_SOFTMAX = Softmax("softmax", False), Softmax("softmax", True)


@numpy_keywords
def softmax(input: Tensor, dim: int, dtype: _dtypes.dtype | None = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
    return _softmax("softmax", _SOFTMAX, input, dim, dtype)


@numpy_keywords
def log_softmax(input: Tensor, dim: int, dtype: _dtypes.dtype | None = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return _softmax("log_softmax", _LOG_SOFTMAX, input, dim, dtype)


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


class NegativeLikelihood(Fused):
    """(log-probabilities, int64 labels), with the label to ignore and whether to average the rows' losses."""

    reads = ((1,),)
    floats = 1
    first_order_only = False  # it is linear, so nothing need keep its input

    def twin(self, log_probs: Tensor, target: Tensor) -> Tensor:
        ignored, mean = self.static
        losses = 0 - pick_labels(log_probs, target, ignored)
        return losses.sum() / (target != ignored).sum() if mean else losses

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        (ignored, mean), target, shape = self.static, inputs[1], inputs[0].shape
        if self.backward_is_plain():
            return (self.backward(grad, target, static=(ignored, shape[1])),)
        kept = target != ignored
        chosen = (count(shape[1], grad._backend) == target[:, None]) & kept[:, None]
        return (where(chosen, -grad / kept.sum().clamp(min=1) if mean else -grad[:, None], 0),)


class CrossEntropy(Fused):
    """(logits, int64 labels), with the label to ignore: each row's loss, and the log-probabilities as a by-product."""

    reads = ((0, 1, OUT - 1),)
    floats = 1

    def twin(self, logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = log_softmax(logits, 1)
        return 0 - pick_labels(log_probs, target, *self.static), log_probs.detach()

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (self.backward(grad, out[1], inputs[1]),)


class MeanCrossEntropy(CrossEntropy):
    """The mean over the rows that are not ignored. It is one op because most training steps end in it."""

    def twin(self, logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        losses, log_probs = CrossEntropy("cross_entropy", *self.static)(logits, target)
        return losses.sum() / (target != self.static[0]).sum(), log_probs

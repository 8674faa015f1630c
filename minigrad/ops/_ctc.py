"""Connectionist temporal classification. `nn` reads the arguments."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from .._core import OUT, Grads, Inputs, Needs, dispatch
from ..backends import _kernels as kernels
from ._creation import count
from ._fused import Fused
from ._indexing.scatter import require
from ._shape.join import cat, stack

if TYPE_CHECKING:
    from .._tensor import Tensor

_NEVER = -1e30  # the logarithm of 0, but finite, so that derivatives are not NaN


def _out_of_range(log_probs: Tensor, targets: Tensor) -> RuntimeError:
    return RuntimeError(
        f"ctc_loss: with log_probs of (T, N, C) = {log_probs.shape}, input_lengths must be from 0 to {len(log_probs)}, "
        f"target_lengths from 0 to {targets.shape[1]}, and the labels from 0 to {log_probs.shape[2] - 1}"
    )


class Ctc(Fused):
    """(log_probs, targets, steps, lengths): each sample's loss. The kernel adds the forward variables."""

    blank: int
    kernel, backward_kernel = kernels.ctc, kernels.ctc_backward
    reads = ((0, 1, 2, 3, OUT - 1),)
    floats = 1

    def decompose(self, log_probs: Tensor, targets: Tensor, steps: Tensor, lengths: Tensor) -> tuple[Tensor]:
        (time, batch, classes), states = log_probs.shape, 2 * targets.shape[1] + 1
        blank, backend = self.blank, log_probs._backend
        used = count(targets.shape[1], backend) < lengths[:, None]
        fits = (steps >= 0) & (steps <= time) & (lengths >= 0) & (lengths <= targets.shape[1])
        fits = fits & ((targets >= 0) & (targets < classes) | ~used).all(1)
        require(fits, _out_of_range(log_probs, targets))
        blanks, state = targets.new_full((batch, 1), blank), count(states, backend)
        labels = cat([stack([blanks.expand(targets.shape), targets], 2).flatten(1), blanks], 1)
        labels = labels.where(state < 2 * lengths[:, None], blank).clamp(0, classes - 1)
        may_skip = (labels != cat([blanks, blanks, labels], 1)[:, :states]) & (state % 2 == 1)
        running = (count(time, backend)[:, None] < steps)[..., None]
        log_probs = log_probs.where(running, 0)
        emitted = log_probs.gather(2, labels.expand(time, batch, states)).clamp(min=_NEVER)
        margin = log_probs.new_full((batch, 2), _NEVER)
        alpha = log_probs.new_zeros(batch, states).where(state == 0, _NEVER)
        for emission, runs in zip(emitted.unbind(), running.unbind()):
            earlier = cat([margin, alpha], 1)
            ways = stack([alpha, earlier[:, 1:-1], earlier[:, :-2].where(may_skip, _NEVER)])
            alpha = (ways.logsumexp(0) + emission).clamp(min=_NEVER).where(runs, alpha)
        ends = 2 * lengths[:, None] - state
        losses = -alpha.where((ends == 0) | (ends == 1), _NEVER).logsumexp(1)
        # PyTorch's gradient has the probabilities added to it. Through `log_softmax` they cancel.
        mass = log_probs.exp().sum((0, 2))
        return ((losses + (mass - mass.detach())).masked_fill(losses > -_NEVER / 2, math.inf),)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (self.backward(grad, *inputs, out[1]),)


def ctc(log_probs: Tensor, targets: Tensor, steps: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """(T, N, C), and int64 (N, S), (N,) and (N,) to each sample's loss."""
    try:
        return dispatch(Ctc(blank), log_probs, targets, steps, lengths)[0]
    except IndexError:
        raise _out_of_range(log_probs, targets) from None

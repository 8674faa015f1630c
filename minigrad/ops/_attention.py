"""Attention. `nn` reads the arguments and brings them to four axes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._base.dtypes import bool as boolean
from .._base.errors import ShapeError
from .._core import Grads, Inputs, Needs, dispatch, modes
from ..backends import _kernels as kernels
from ._conversion import check_floating, widened
from ._creation import count
from ._fused import Fused
from ._matmul.products import MatMul
from ._random.draw import DropoutOp, default_generator, dropout, running_vmaps
from ._rules import into_first_axis

if TYPE_CHECKING:
    from .._tensor import Tensor


def past(q: Tensor, k: Tensor) -> Tensor:
    """The causal mask, which shows query i the keys 0 to i."""
    return count(k.shape[-2], q._backend) <= count(q.shape[-2], q._backend)[:, None]


def attention_weights(q: Tensor, k: Tensor, mask: Tensor | None, scale: float, causal: bool) -> Tensor:
    """How much of each value each query takes, in at least float32: none, if the mask hides every key from it."""
    scores = dispatch(MatMul(False, True), widened(q) * scale, widened(k))
    if mask is None:
        return (scores.where(past(q, k), -math.inf) if causal else scores).softmax(-1)
    mask = scores.new_zeros(()).where(mask, -math.inf) if mask.dtype is boolean else mask.to(scores.dtype)
    mask = mask.where(past(q, k), -math.inf) if causal else mask
    blind = (mask == -math.inf).all(-1, keepdim=True)
    return (scores + mask.masked_fill(blind, 0)).softmax(-1) * ~blind


def _mixed(weights: Tensor, v: Tensor) -> Tensor:
    return dispatch(MatMul(False, False), weights.to(v.dtype), v)


@dataclass(eq=False)
class Attention(Fused):
    """(q, k, v). Backward computes the weights again instead of saving them."""

    scale: float
    causal: bool
    kernel, backward_kernel = kernels.attention, kernels.attention_backward
    reads = ((0, 1, 2),) * 3
    keeps_layout = True  # as in PyTorch, so that joining the heads again copies nothing
    batch, batch_backward = into_first_axis, staticmethod(into_first_axis)

    def decompose(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return _mixed(attention_weights(q, k, None, self.scale, self.causal), v)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return self.backward(grad, *inputs)


@dataclass(eq=False)
class MaskedAttention(Fused):
    """(q, k, v, a mask or None, a random key), with dropout of probability `p`."""

    scale: float
    causal: bool
    p: float
    kernel, backward_kernel = kernels.masked_attention, kernels.masked_attention_backward
    reads = ((0, 1, 2, 3, 4),) * 3
    keeps_layout = True

    def decompose(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, key: int) -> Tensor:
        weights = attention_weights(q, k, mask, self.scale, self.causal)
        return _mixed(dispatch(DropoutOp(self.p), weights, key) if self.p else weights, v)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return self.backward(grad, *inputs)


def attention(
    q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool, mask: Tensor | None = None, dropout_p: float = 0
) -> Tensor:
    """`softmax(q @ k.mT * scale + mask) @ v` of (B, H, T, D), (B, H, S, D) and (B, H, S, E)."""
    check_floating("attention", q)
    if q.shape[:2] != k.shape[:2] or q.shape[3] != k.shape[3] or k.shape[:3] != v.shape[:3]:
        raise ShapeError(
            f"attention: expected (B, H, T, D), (B, H, S, D) and (B, H, S, E), got {q.shape}, {k.shape} and {v.shape}"
        )
    if mask is None and not dropout_p:
        return dispatch(Attention(float(scale), bool(causal)), q, k, v)
    if (mask is not None and mask.requires_grad and modes.grad_enabled) or dropout_p == 1 or running_vmaps():
        weights = attention_weights(q, k, mask, scale, causal)
        return _mixed(dropout(weights, dropout_p) if dropout_p else weights, v)
    if mask is not None and modes.grad_enabled:  # backward reads it, and the caller may write to it before that
        mask = mask[tuple([slice(None if stride else 1) for stride in mask.stride()])].clone()
    key = default_generator._reserve(math.prod(q.shape[:3]) * k.shape[2]) if dropout_p else 0
    return dispatch(MaskedAttention(float(scale), bool(causal), float(dropout_p)), q, k, v, mask, key)

"""Attention without a mask tensor or dropout. `nn` reads the arguments and composes the other cases."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from .._errors import ShapeError
from .._graph import Grads, Inputs, Needs, apply
from ._creation import count
from ._fused import Fused
from ._matmul import MatMul
from ._reduce import check_floating, widened
from ._rules import into_first_axis

if TYPE_CHECKING:
    from .._tensor import Tensor


class Attention(Fused):
    """(q, k, v), with a scale and whether it is causal. Backward computes the weights again instead of saving them."""

    reads = ((0, 1, 2),) * 3
    keeps_layout = True  # as in PyTorch, so that joining the heads again copies nothing
    batch, batch_backward = into_first_axis, staticmethod(into_first_axis)

    def twin(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scale, causal = self.static
        scores = apply(MatMul(False, True), widened(q) * scale, widened(k))
        if causal:
            queries, keys = (count(n, q._backend) for n in scores.shape[2:])
            scores = scores.masked_fill(keys > queries[:, None], -math.inf)
        return apply(MatMul(False, False), scores.softmax(-1).to(v.dtype), v)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return self.backward(grad, *inputs)


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool) -> Tensor:
    """`softmax(q @ k.mT * scale) @ v` of (B, H, T, D), (B, H, S, D) and (B, H, S, E). If causal, i sees keys 0 to i."""
    check_floating("attention", q)
    if q.shape[:2] != k.shape[:2] or q.shape[3] != k.shape[3] or k.shape[:3] != v.shape[:3]:
        raise ShapeError(
            f"attention: expected (B, H, T, D), (B, H, S, D) and (B, H, S, E), got {q.shape}, {k.shape} and {v.shape}"
        )
    return Attention("attention", float(scale), bool(causal))(q, k, v)

"""Attention. `nn` reads the arguments and brings them to four axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .._base.dtypes import bool as boolean
from .._base.dtypes import float32, promote_types
from .._base.errors import ShapeError
from .._core import Batched, Grads, Inputs, Needs, Op, dispatch, engine, grad_mode, modes, node_of, record
from ..backends import _kernels as kernels
from ..backends._interface import RANDOM_STEP
from ._conversion import check_floating, widened
from ._creation import count
from ._fused import Fused
from ._matmul.products import MatMul
from ._random.draw import DropoutOp, default_generator, dropout, running_vmaps
from ._range import is_traced
from ._rules import all_batched, folded, into_first_axis

if TYPE_CHECKING:
    from .._tensor import Tensor

_BLOCK = 1 << 20  # scores


def past(q: Tensor, k: Tensor, first: int = 0) -> Tensor:
    """The causal mask, which shows query i the keys 0 to `first + i`."""
    places = count(q.shape[-2], q._backend)[:, None]
    return count(k.shape[-2], q._backend) <= (places + first if first else places)


def attention_weights(q: Tensor, k: Tensor, mask: Tensor | None, scale: float, causal: bool) -> Tensor:
    """How much of each value each query takes, in at least float32: none, if the mask hides every key from it."""
    scores = dispatch(MatMul(False, True), widened(q) * scale, widened(k))
    if mask is None:
        return (scores.where(past(q, k), -math.inf) if causal else scores).softmax(-1)
    mask = scores.new_zeros(()).where(mask, -math.inf) if mask.dtype is boolean else mask.to(scores.dtype)
    mask = mask.where(past(q, k), -math.inf) if causal else mask
    blind = (mask == -math.inf).all(-1, keepdim=True)
    return (scores + mask.masked_fill(blind, 0)).softmax(-1) * ~blind


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    """Keys or values, repeated for the heads of queries that share them."""
    return x if x.shape[1] == heads else x.repeat_interleave(heads // x.shape[1], 1)


def _weights(q: Tensor, k: Tensor, mask: Tensor | None, scale: float, causal: bool) -> Tensor:
    return attention_weights(q, _for_each_head(k, q.shape[1]), mask, scale, causal)


def _mixed(weights: Tensor, v: Tensor) -> Tensor:
    return dispatch(MatMul(False, False), weights.to(v.dtype), _for_each_head(v, weights.shape[1]))


class Attention(Fused):
    """(q, k, v). Backward computes the weights again instead of saving them."""

    scale: float
    causal: bool
    kernel, backward_kernel = kernels.attention, kernels.attention_backward
    reads = ((0, 1, 2),) * 3
    keeps_layout = True  # as in PyTorch, so that joining the heads again copies nothing
    batch, batch_backward = into_first_axis, staticmethod(into_first_axis)

    def decompose(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return _mixed(_weights(q, k, None, self.scale, self.causal), v)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return self.backward(grad, *inputs)


def _with_mask_into_first_axis(op: Op, inputs: Inputs, batched: Batched) -> Any:
    """The `batch` of masked attention without dropout, and of its backward kernel."""
    *operands, mask = all_batched(inputs[:-1], batched[:-1])
    sizes = operands[0].shape[:2]
    mask = mask.expand(*sizes, -1, -1, -1).flatten(0, 1) if batched[-2] or mask.shape[1] > 1 else inputs[-2]
    return folded(lambda *merged: dispatch(op, *merged, mask, 0), operands, [True] * len(operands))


class MaskedAttention(Fused):
    """(q, k, v, a mask or None, a random key), with dropout of probability `p`, which must be 0 under vmap."""

    scale: float
    causal: bool
    p: float
    kernel, backward_kernel = kernels.masked_attention, kernels.masked_attention_backward
    reads = ((0, 1, 2, 3, 4),) * 3
    runtime_scalar = int
    keeps_layout = True
    batch = _with_mask_into_first_axis

    def __init__(self, scale: float, causal: bool, p: float) -> None:
        super().__init__(scale, causal, p)
        if not self.p:  # with dropout, a batch of gradients needs the same draws for each
            self.batch_backward = _with_mask_into_first_axis  # type: ignore[misc, method-assign]

    def decompose(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, key: int) -> Tensor:
        weights = _weights(q, k, mask, self.scale, self.causal)
        return _mixed(dispatch(DropoutOp(self.p), weights, key) if self.p else weights, v)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return self.backward(grad, *inputs)


class AttentionInBlocks(Op):
    """`MaskedAttention` where it has no kernel: the decomposition for a few queries at a time, again in backward."""

    name = "attention"
    reads = MaskedAttention.reads
    first_order_only = True

    def __init__(self, whole: MaskedAttention) -> None:
        self.whole, self.decompose = whole, whole.decompose

    def blocks(self, q: Tensor, k: Tensor) -> Iterator[tuple[Any, Any]]:
        """The index of each block's queries, and that of its keys and values."""
        rows, group = max(_BLOCK // k.shape[2], 1), q.shape[1] // k.shape[1]
        for sample, head, first in itertools.product(*map(range, q.shape[:2]), range(0, q.shape[2], rows)):
            yield (sample, head, slice(first, first + rows)), (sample, head // group)

    def of_block(self, place: Any, q: Tensor, k: Tensor, v: Tensor, inputs: Inputs) -> Tensor:
        """The result for the matrices of one block."""
        (sample, head, rows), (_, heads, queries, _), (mask, key), op = place, inputs[0].shape, inputs[3:], self.whole
        mask = None if mask is None else mask.expand(*inputs[0].shape[:3], -1)[place]
        if op.causal:
            seen = past(q, k, rows.start)
            mask = seen if mask is None else mask.where(seen, False if mask.dtype is boolean else -math.inf)
        weights = attention_weights(q, k, mask, op.scale, False)
        if op.p:
            drawn = ((sample * heads + head) * queries + rows.start) * len(k)
            weights = dispatch(DropoutOp(op.p), weights, (key + drawn * RANDOM_STEP) % 2**64)
        return dispatch(MatMul(False, False), weights, v)

    def run(self, *inputs: Any) -> Tensor:
        """In place of `dispatch`."""
        q, k, v = inputs[:3]
        out = q.new_empty(*q.shape[:3], v.shape[3])
        with grad_mode(False):
            for place, shared in self.blocks(q, k):
                out[place] = self.of_block(place, q[place], k[shared], v[shared], inputs)
        if modes.grad_enabled and any(parents := [node_of(x) for x in (q, k, v)]):
            record(self, inputs, [*parents, None, None], [out])
        return out

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        totals = [x.new_zeros(x.shape) for x in inputs[:3]]
        for place, shared in self.blocks(*inputs[:2]):
            indices = place, shared, shared
            leaves = [x[index].requires_grad_() for x, index in zip(inputs, indices)]
            with grad_mode(True):
                block = self.of_block(place, *leaves, inputs=inputs)  # type: ignore[misc]
            for total, index, part in zip(totals, indices, engine.grad(block, leaves, grad[place])):
                total[index].add_(part)
        return totals


def attention(
    q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool, mask: Tensor | None = None, dropout_p: float = 0
) -> Tensor:
    """`softmax(q @ k.mT * scale + mask) @ v` of (B, H, T, D), (B, G, S, D) and (B, G, S, E), where G divides H."""
    check_floating("attention", q)
    (batch, heads, queries, width), (_, shared, keys, _) = q._array.shape, k._array.shape
    if k.shape != (batch, shared, keys, width) or k.shape[:3] != v.shape[:3] or (heads % shared if shared else heads):
        raise ShapeError(
            f"attention: expected (B, H, T, D), (B, G, S, D) and (B, G, S, E), got {q.shape}, {k.shape} and {v.shape}"
        )
    has_kernel = q._backend.kernel(kernels.attention, q._array.dtype) is not None
    if not has_kernel and q.dtype.itemsize == 2:  # they would be computed in float32 in any case
        return attention(q.float(), k.float(), v.float(), scale, causal, mask, dropout_p).to(q.dtype)
    learnt_mask = mask is not None and mask.requires_grad and modes.grad_enabled
    if learnt_mask or dropout_p == 1 or (dropout_p and running_vmaps()):
        weights = _weights(q, k, mask, scale, causal)
        return _mixed(dropout(weights, dropout_p) if dropout_p else weights, v)
    in_blocks = not has_kernel and queries * keys > _BLOCK and q.numel() > 0 and not (modes.transforms or is_traced())
    if mask is None and not dropout_p and not in_blocks:
        return dispatch(Attention(float(scale), bool(causal)), q, k, v)
    if mask is not None:
        mask = mask[tuple([slice(None if stride else 1) for stride in mask.stride()])]
        dtype = mask.dtype if mask.dtype in (boolean, q.dtype) else promote_types(q.dtype, float32)
        mask = mask.to(dtype, copy=modes.grad_enabled)  # backward reads it, and the caller may write to it before that
    key = default_generator._reserve(batch * heads * queries * keys) if dropout_p else 0
    op = MaskedAttention(float(scale), bool(causal), float(dropout_p))
    return AttentionInBlocks(op).run(q, k, v, mask, key) if in_blocks else dispatch(op, q, k, v, mask, key)

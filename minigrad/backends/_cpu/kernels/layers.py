"""The norms, softmax, losses, attention, dropout and the optimizers' updates."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from ... import _kernels as kernels
from ..._interface import Array
from ..._kernels import AdamStep, SgdStep, Three, Two
from .axes import around
from .context import TAKES_HALVES, CpuContext, implements

TAKES_HALVES.update([kernels.mixed_batch_norm, kernels.mixed_batch_norm_backward])

_ROWS_PER_PART = 64  # of layer norm's sums for the weight and the bias


def _by_channel(c: CpuContext, x: Array) -> Array:
    """(N, C, ...) as (N, C, L), or as (1, C, N * L) if vectors would fit along neither L nor C."""
    length = math.prod(x.shape[2:])
    if length >= 16 or (length == 1 and x.shape[1] >= 8 and x.dtype == c.dtype):
        return c.dense(x).reshape(*x.shape[:2], -1)
    return c.dense(x.swapaxes(0, 1)).reshape(1, x.shape[1], -1)


def _by_image(c: CpuContext, out: Array, runs: Array) -> None:
    """Undoes the second form of `_by_channel`."""
    c.assign(out, runs.reshape(out.shape[1], len(out), *out.shape[2:]).swapaxes(0, 1))


@implements(kernels.mixed_batch_norm)
@implements(kernels.batch_norm)
def _batch_norm(c: CpuContext, results: Three, x: Array, weight: Array, bias: Array, eps: float) -> None:
    runs = _by_channel(c, x)
    out = results[0] if len(runs) == len(x) else c.allocator(x.dtype)(*runs.shape)
    c.norm(runs, c.dense(weight), c.dense(bias), out, *results[1:], eps, False, True)
    if out is not results[0]:
        _by_image(c, results[0], out)


@implements(kernels.mixed_batch_norm_backward)
@implements(kernels.batch_norm_backward)
def _batch_norm_backward(
    c: CpuContext, grads: Three, grad: Array, x: Array, weight: Array, mean: Array, std: Array, eps: float
) -> None:
    runs = _by_channel(c, x)
    grad_x = grads[0] if len(runs) == len(x) else c.allocator(x.dtype)(*runs.shape)
    c.norm_backward(_by_channel(c, grad), runs, c.dense(weight), mean, std, grad_x, *grads[1:], eps, 0, True)
    if grad_x is not grads[0]:
        _by_image(c, grads[0], grad_x)


def _row_norm(centred: bool, c: CpuContext, results: Three, x: Array, weight: Array, bias: Array, eps: float) -> None:
    c.norm(c.dense(x).reshape(-1, x.shape[-1], 1), c.dense(weight), c.dense(bias), *results, eps, True, centred)


def _row_norm_backward(
    centred: bool,
    c: CpuContext,
    grads: Three,
    grad: Array,
    x: Array,
    weight: Array,
    mean: Array,
    std: Array,
    eps: float,
) -> None:
    rows = c.dense(x).reshape(-1, x.shape[-1], 1)
    sums = c.new(2, -(-len(rows) // _ROWS_PER_PART), len(weight))
    c.norm_backward(c.dense(grad), rows, c.dense(weight), mean, std, grads[0], *sums, eps, _ROWS_PER_PART, centred)
    c.add_rows(grads[1], sums[0])
    c.add_rows(grads[2], sums[1])


implements(kernels.layer_norm)(functools.partial(_row_norm, True))
implements(kernels.layer_norm_backward)(functools.partial(_row_norm_backward, True))
implements(kernels.rms_norm)(functools.partial(_row_norm, False))
implements(kernels.rms_norm_backward)(functools.partial(_row_norm_backward, False))


@implements(kernels.group_norm)
def _group_norm(
    c: CpuContext, results: Three, x: Array, weight: Array | None, bias: Array | None, groups: int, eps: float
) -> None:
    rows = c.dense(x).reshape(len(x), groups, x.shape[1] // groups, -1)
    c.group_norm(rows, c.optional(weight), c.optional(bias), None, *results, None, eps)


@implements(kernels.group_norm_backward)
def _group_norm_backward(
    c: CpuContext, grads: Three, grad: Array, x: Array, weight: Array | None, mean: Array, std: Array, groups: int,
    eps: float,
) -> None:  # fmt: skip
    rows, sums = c.dense(x).reshape(len(x), groups, x.shape[1] // groups, -1), c.new(2, *x.shape[:2])
    c.group_norm(rows, c.optional(weight), None, c.dense(grad), grads[0], mean, std, sums, eps)
    c.add_rows(grads[1], sums[0])
    c.add_rows(grads[2], sums[1])


@implements(kernels.softmax)
def _softmax(c: CpuContext, out: Array, x: Array, log: bool) -> None:
    c.softmax(c.dense(x), out, log)


@implements(kernels.softmax_backward)
def _softmax_backward(c: CpuContext, grad_x: Array, grad: Array, out: Array, log: bool) -> None:
    c.softmax_backward(c.dense(grad), out, grad_x, log)


def _down(c: CpuContext, result: Array, x: Array, grad: Array | None, log: bool, axis: int) -> None:
    shape = around(x, axis)
    if shape[2] > 1:
        c.softmax_down(c.dense(x).reshape(shape), c.optional(grad), result, log)
    else:
        rows = [c.dense(y).reshape(shape[:2]) for y in (grad, x, result) if y is not None]
        (c.softmax if grad is None else c.softmax_backward)(*rows, log)


@implements(kernels.softmax_down)
def _softmax_down(c: CpuContext, out: Array, x: Array, log: bool, axis: int) -> None:
    _down(c, out, x, None, log, axis)


@implements(kernels.softmax_down_backward)
def _softmax_down_backward(c: CpuContext, grad_x: Array, grad: Array, out: Array, log: bool, axis: int) -> None:
    _down(c, grad_x, out, grad, log, axis)


def _bad_label(target: Array, classes: int, ignore_index: int) -> IndexError:
    label = target[(target != ignore_index) & ((target < 0) | (target >= classes))][0]
    return IndexError(f"cross_entropy: label {label} is out of range for {classes} classes; use 0 to {classes - 1}")


@implements(kernels.nll)
def _nll(c: CpuContext, out: Array, log_probs: Array, target: Array, ignore_index: int, mean: bool) -> None:
    try:
        c.nll(log_probs, c.dense(target), out, ignore_index)
    except IndexError:
        raise _bad_label(target, log_probs.shape[1], ignore_index) from None


@implements(kernels.nll_backward)
def _nll_backward(c: CpuContext, grad_x: Array, grad: Array, target: Array, ignore_index: int, classes: int) -> None:
    c.nll_backward(c.dense(grad), c.dense(target), grad_x, ignore_index)


@implements(kernels.ctc)
def _ctc(c: CpuContext, out: Two, log_probs: Array, targets: Array, steps: Array, lengths: Array, blank: int) -> None:
    c.ctc(*map(c.dense, (log_probs, targets, steps, lengths)), *out, blank)


@implements(kernels.ctc_backward)
def _ctc_backward(
    c: CpuContext, out: Array, grad: Array, log_probs: Array, targets: Array, steps: Array, lengths: Array,
    alphas: Array, blank: int,
) -> None:  # fmt: skip
    c.ctc_backward(*map(c.dense, (grad, log_probs, targets, steps, lengths, alphas)), out, blank)


@implements(kernels.cross_entropy)
def _cross_entropy(c: CpuContext, results: Two, logits: Array, target: Array, ignore_index: int, mean: bool) -> None:
    losses, average = (c.new(len(target)), results[0]) if mean else (results[0], None)
    try:
        c.cross_entropy(c.dense(logits), c.dense(target), losses, results[1], average, ignore_index)
    except IndexError:
        raise _bad_label(target, logits.shape[1], ignore_index) from None


@implements(kernels.cross_entropy_backward)
def _label_grad(c: CpuContext, grad_x: Array, grad: Array, log_probs: Array, target: Array, ignore_index: int) -> None:
    c.cross_entropy_backward(c.dense(grad), log_probs, c.dense(target), grad_x, ignore_index)


@implements(kernels.attention)
def _attention(c: CpuContext, out: Array, q: Array, k: Array, v: Array, scale: float, causal: bool) -> None:
    c.attention(q, k, v, None, out, scale, causal, 0, 0.0)


@implements(kernels.attention_backward)
def _attention_backward(
    c: CpuContext, grads: Three, grad: Array, q: Array, k: Array, v: Array, scale: float, causal: bool
) -> None:
    c.attention_backward(grad, q, k, v, None, *grads, scale, causal, 0, 0.0)


@implements(kernels.masked_attention)
def _masked_attention(
    c: CpuContext, out: Array, q: Array, k: Array, v: Array, mask: Array, key: int, scale: float, causal: bool, p: float
) -> None:
    c.attention(q, k, v, mask, out, scale, causal, key, p)


@implements(kernels.masked_attention_backward)
def _masked_attention_backward(
    c: CpuContext, grads: Three, grad: Array, q: Array, k: Array, v: Array, mask: Array, key: int, scale: float,
    causal: bool, p: float,
) -> None:  # fmt: skip
    c.attention_backward(grad, q, k, v, mask, *grads, scale, causal, key, p)


@implements(kernels.dropout)
def _dropout(c: CpuContext, out: Array, x: Array, key: int, p: float) -> None:
    c.dropout(c.dense(x), out, key, x.size, p)


@implements(kernels.joint_norm)
def _joint_norm(c: CpuContext, results: Two, *arrays: Array) -> None:
    c.joint_norm([*arrays], *results)


@implements(kernels.clip)
def _clip(c: CpuContext, _: None, *operands: Any) -> None:
    c.clip([*operands[:-3]], *operands[-3:])


@implements(kernels.blend)
def _blend(c: CpuContext, _: None, mean: Array, var: Array, new_mean: Array, new_std: Array, *shares: float) -> None:
    c.blend(mean, var, c.dense(new_mean), c.dense(new_std), *shares)


@implements(kernels.adam)
def _adam(c: CpuContext, _: None, columns: Sequence[Sequence[Array]], step: AdamStep) -> None:
    params, means, squares, grads = columns
    c.adam([*params, *means, *squares, *map(c.dense, grads)], len(params), *step)


@implements(kernels.sgd)
def _sgd(c: CpuContext, _: None, columns: Sequence[Sequence[Array]], step: SgdStep) -> None:
    params, velocities, grads = columns
    c.sgd([*params, *velocities, *map(c.dense, grads)], len(params), len(velocities), *step)

"""The norms, softmax, cross-entropy, attention, dropout and the optimizers' updates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._interface import Array
from ..._kernels import AdamStep, SgdStep, like_heads
from .context import kernel, optional


def _by_channel(c: Any, x: Array) -> Array:
    """(N, C, ...) as (N, C, L), or as (1, C, N * L) if vectors would fit along neither L nor C."""
    length = math.prod(x.shape[2:])
    if length >= 16 or (length == 1 and x.shape[1] >= 8):
        return c.dense(x).reshape(*x.shape[:2], -1)
    return c.dense(x.swapaxes(0, 1)).reshape(1, x.shape[1], -1)


def _by_image(c: Any, out: Array, shape: tuple[int, ...]) -> Array:
    """Undoes `_by_channel`."""
    if len(out) == shape[0]:
        return out.reshape(shape)
    return c.dense(out.reshape(shape[1], shape[0], *shape[2:]).swapaxes(0, 1))


@kernel("norms")
def _batch_norm(c: Any, x: Array, weight: Array, bias: Array, eps: float) -> Any:
    runs = _by_channel(c, x)
    out, mean, variance = c.new(*runs.shape), c.new(len(weight)), c.new(len(weight))
    c.norm(runs, c.dense(weight), c.dense(bias), out, mean, variance, eps, False)
    return _by_image(c, out, x.shape), mean, variance


@kernel("norms")
def _batch_norm_backward(c: Any, grad: Array, x: Array, weight: Array, mean: Array, variance: Array, eps: float) -> Any:
    runs = _by_channel(c, x)
    grad_x, grad_weight, grad_bias = c.new(*runs.shape), c.new(len(weight)), c.new(len(weight))
    c.norm_backward(_by_channel(c, grad), runs, c.dense(weight), mean, variance, grad_x, grad_weight, grad_bias, eps, 0)
    return _by_image(c, grad_x, x.shape), grad_weight, grad_bias


@kernel("norms")
def _layer_norm(c: Any, x: Array, weight: Array, bias: Array, eps: float) -> Any:
    rows = c.dense(x).reshape(-1, x.shape[-1], 1)
    results = c.new(*x.shape), c.new(len(rows)), c.new(len(rows))
    c.norm(rows, c.dense(weight), c.dense(bias), *results, eps, True)
    return results


@kernel("norms")
def _layer_norm_backward(c: Any, grad: Array, x: Array, weight: Array, mean: Array, variance: Array, eps: float) -> Any:
    rows, each = c.dense(x).reshape(-1, x.shape[-1], 1), 64
    grad_x, partial = c.new(*x.shape), c.new(2, -(-len(rows) // each), len(weight))
    c.norm_backward(c.dense(grad), rows, c.dense(weight), mean, variance, grad_x, *partial, eps, each)
    return grad_x, *c.total(partial, 1)


@kernel("softmax")
def _softmax(c: Any, x: Array, log: bool) -> Array:
    c.softmax(c.dense(x), out := c.new(*x.shape), log)
    return out


@kernel("softmax")
def _softmax_backward(c: Any, grad: Array, out: Array, log: bool) -> Array:
    c.softmax_backward(c.dense(grad), out, grad_x := c.new(*out.shape), log)
    return grad_x


def _down(c: Any, x: Array, grad: Array | None, log: bool, axis: int) -> Array:
    shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    if shape[2] == 1:
        rows = [c.dense(y).reshape(shape[:2]) for y in (grad, x) if y is not None]
        return (c.kernels.softmax if grad is None else c.kernels.softmax_backward)(*rows, log).reshape(x.shape)
    c.softmax_down(c.dense(x).reshape(shape), optional(c, grad), out := c.new(*x.shape), log)
    return out


@kernel("softmax")
def _softmax_down(c: Any, x: Array, log: bool, axis: int) -> Array:
    return _down(c, x, None, log, axis)


@kernel("softmax")
def _softmax_down_backward(c: Any, grad: Array, out: Array, log: bool, axis: int) -> Array:
    return _down(c, out, grad, log, axis)


def _bad_label(target: Array, classes: int, ignore_index: int) -> IndexError:
    label = target[(target != ignore_index) & ((target < 0) | (target >= classes))][0]
    return IndexError(f"cross_entropy: label {label} is out of range for {classes} classes; use 0 to {classes - 1}")


@kernel("softmax")
def _nll(c: Any, log_probs: Array, target: Array, ignore_index: int, mean: bool) -> Array:
    out = c.new() if mean else c.new(len(target))
    try:
        c.nll(log_probs, c.dense(target), out, ignore_index)
    except IndexError:
        raise _bad_label(target, log_probs.shape[1], ignore_index) from None
    return out


@kernel("softmax")
def _nll_backward(c: Any, grad: Array, target: Array, ignore_index: int, classes: int) -> Array:
    c.nll_backward(c.dense(grad), c.dense(target), grad_x := c.new(len(target), classes), ignore_index)
    return grad_x


@kernel("softmax")
def _cross_entropy(c: Any, logits: Array, target: Array, ignore_index: int, mean: Array | None = None) -> Any:
    results = c.new(len(logits)), c.new(*logits.shape)
    try:
        c.cross_entropy(c.dense(logits), c.dense(target), *results, mean, ignore_index)
    except IndexError:
        raise _bad_label(target, logits.shape[1], ignore_index) from None
    return results


@kernel("softmax")
def _mean_cross_entropy(c: Any, logits: Array, target: Array, ignore_index: int) -> Any:
    return (mean := c.new()), c.kernels.cross_entropy(logits, target, ignore_index, mean)[1]


@kernel("softmax")
def _mean_cross_entropy_backward(c: Any, *arguments: Any) -> Array:
    return c.kernels.cross_entropy_backward(*arguments)  # which tells a mean by its 0-d gradient


@kernel("softmax")
def _cross_entropy_backward(c: Any, grad: Array, log_probs: Array, target: Array, ignore_index: int) -> Array:
    c.cross_entropy_backward(c.dense(grad), log_probs, c.dense(target), grad_x := c.new(*log_probs.shape), ignore_index)
    return grad_x


def _like_heads(c: Any, x: Array) -> Array:
    return like_heads(lambda shape: c.new(*shape), x, x.shape[3])


@kernel("attention")
def _attention(c: Any, q: Array, k: Array, v: Array, scale: float, causal: bool) -> Array:
    out = _like_heads(c, q) if q.shape[3] == v.shape[3] else c.new(*q.shape[:3], v.shape[3])
    c.attention(q, k, v, out, scale, causal)
    return out


@kernel("attention")
def _attention_backward(c: Any, grad: Array, q: Array, k: Array, v: Array, scale: float, causal: bool) -> Any:
    grads = _like_heads(c, q), _like_heads(c, k), _like_heads(c, v)
    c.attention_backward(grad, q, k, v, *grads, scale, causal)
    return grads


@kernel("random")
def _dropout(c: Any, x: Array, key: int, p: float) -> Array:
    c.dropout(c.dense(x), out := c.new(*x.shape), key, x.size, p)
    return out


@kernel("random")
def _normal(c: Any, uniform: Array, angle: Array) -> Array:
    c.normal(c.dense(uniform), c.dense(angle), out := c.new(*angle.shape), angle.size)
    return out


@kernel("updates")
def _joint_norm(c: Any, *arrays: Array) -> Array:
    c.joint_norm([*arrays], out := c.new())
    return out


@kernel("updates")
def _scale(c: Any, *arrays: Array) -> None:
    c.scale([*arrays[:-1]], arrays[-1])


@kernel("norms")
def _blend(c: Any, mean: Array, variance: Array, new_mean: Array, new_variance: Array, *shares: float) -> None:
    c.blend(mean, c.dense(new_mean), shares[0], shares[1])
    c.blend(variance, c.dense(new_variance), shares[0], shares[2])


@kernel("updates")
def _adam(c: Any, params: Sequence[Array], means: Any, squares: Any, grads: Any, step: AdamStep) -> None:
    c.adam([*params, *means, *squares, *map(c.dense, grads)], len(params), *step)


@kernel("updates")
def _sgd(c: Any, params: Sequence[Array], velocities: Any, grads: Any, step: SgdStep) -> None:
    c.sgd([*params, *velocities, *map(c.dense, grads)], len(params), len(velocities), *step)

"""The linear layer, and the time loops of the recurrent ones."""

from __future__ import annotations

from typing import Any

from ..._interface import Array
from .context import kernel, optional


@kernel("products")
def _linear(c: Any, x: Array, weight: Array, bias: Array | None) -> Array:
    out = c.new(*x.shape[:-1], len(weight))
    c.linear(x if x.ndim == 2 else c.dense(x), weight, None if bias is None else c.dense(bias), out)
    return out


@kernel("products")
def _linear_backward(c: Any, grad: Array, x: Array | None, weight: Array | None, of_bias: bool) -> Any:
    shape = grad.shape
    grad_x = None if weight is None else c.new(*shape[:-1], weight.shape[1])
    grad_weight = None if x is None else c.new(shape[-1], x.shape[-1])
    grad_bias = c.new(shape[-1]) if of_bias else None
    rows = x if x is None or x.ndim == 2 else c.dense(x)
    c.linear_backward(c.dense(grad), rows, weight, grad_x, grad_weight, grad_bias)
    return grad_x, grad_weight, grad_bias


@kernel("recurrent")
def _lstm(c: Any, gates: Array, weight: Array, h0: Array, c0: Array) -> Any:
    hs, cs, activated = c.new(len(gates), *h0.shape), c.new(len(gates), *h0.shape), c.new(*gates.shape)
    c.lstm(c.dense(gates), weight, c.dense(h0), c.dense(c0), hs, cs, activated)
    return hs, c.copy(cs[-1]), cs, activated


@kernel("recurrent")
def _lstm_backward(c: Any, grad_hs: Array, grad_c: Array, weight: Array, c0: Array, cs: Array, activated: Array) -> Any:
    grads = c.new(*activated.shape), c.new(*c0.shape), c.copy(grad_c)
    c.lstm_backward(c.dense(grad_hs), weight, c.dense(c0), cs, activated, *grads)
    return grads


@kernel("recurrent")
def _gru(c: Any, gates: Array, weight: Array, bias: Array | None, h0: Array) -> Any:
    results = c.new(len(gates), *h0.shape), c.new(*gates.shape[:2], 4 * h0.shape[1])
    c.gru(c.dense(gates), weight, optional(c, bias), c.dense(h0), *results)
    return results


@kernel("recurrent")
def _gru_backward(c: Any, grad: Array, weight: Array, h0: Array, hs: Array, activated: Array) -> Any:
    grads = c.new(*hs.shape[:2], len(weight)), c.new(*hs.shape[:2], len(weight)), c.new(*h0.shape)
    c.gru_backward(c.dense(grad), weight, c.dense(h0), hs, activated, *grads)
    return grads


@kernel("recurrent")
def _rnn(c: Any, gates: Array, weight: Array, h0: Array, relu: bool) -> Array:
    c.rnn(c.dense(gates), weight, c.dense(h0), hs := c.new(*gates.shape), relu)
    return hs


@kernel("recurrent")
def _rnn_backward(c: Any, grad: Array, weight: Array, hs: Array, relu: bool) -> Any:
    grads = c.new(*hs.shape), c.new(*hs.shape[1:])
    c.rnn_backward(c.dense(grad), weight, hs, *grads, relu)
    return grads

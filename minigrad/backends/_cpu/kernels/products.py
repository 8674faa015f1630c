"""The linear layer, and the time loops of the recurrent ones."""

from __future__ import annotations

from ... import _kernels as kernels
from ..._interface import Array
from ..._kernels import Four, Three, Two
from .context import TAKES_HALVES, CpuContext, implements

TAKES_HALVES.update([kernels.linear, kernels.linear_backward])


@implements(kernels.linear)
def _linear(c: CpuContext, out: Array, x: Array, weight: Array, bias: Array | None) -> None:
    c.linear(x if x.ndim == 2 else c.dense(x), weight, None if bias is None else c.dense(bias), out)


@implements(kernels.linear_backward)
def _linear_backward(c: CpuContext, grads: Three, grad: Array, x: Array, weight: Array, of_bias: bool) -> None:
    c.linear_backward(c.dense(grad), x if x is None or x.ndim == 2 else c.dense(x), weight, *grads)


@implements(kernels.lstm)
def _lstm(c: CpuContext, results: Four, gates: Array, weight: Array, h0: Array, c0: Array) -> None:
    hs, last_c, cs, activated = results
    c.lstm(c.dense(gates), weight, c.dense(h0), c.dense(c0), hs, cs, activated)
    c.assign(last_c, cs[-1])


@implements(kernels.lstm_backward)
def _lstm_backward(
    c: CpuContext, grads: Three, grad: Array, grad_c: Array, weight: Array, c0: Array, cs: Array, gates: Array
) -> None:
    c.assign(grads[2], grad_c)
    c.lstm_backward(c.dense(grad), weight, c.dense(c0), cs, gates, *grads)


@implements(kernels.gru)
def _gru(c: CpuContext, results: Two, gates: Array, weight: Array, bias: Array | None, h0: Array) -> None:
    c.gru(c.dense(gates), weight, c.optional(bias), c.dense(h0), *results)


@implements(kernels.gru_backward)
def _gru_backward(c: CpuContext, grads: Three, grad: Array, weight: Array, h0: Array, hs: Array, saved: Array) -> None:
    c.gru_backward(c.dense(grad), weight, c.dense(h0), hs, saved, *grads)


@implements(kernels.rnn)
def _rnn(c: CpuContext, hs: Array, gates: Array, weight: Array, h0: Array, relu: bool) -> None:
    c.rnn(c.dense(gates), weight, c.dense(h0), hs, relu)


@implements(kernels.rnn_backward)
def _rnn_backward(c: CpuContext, grads: Two, grad: Array, weight: Array, hs: Array, relu: bool) -> None:
    c.rnn_backward(c.dense(grad), weight, hs, *grads, relu)

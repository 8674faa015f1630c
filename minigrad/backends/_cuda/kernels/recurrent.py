"""The time loops of the recurrent layers: one launch for a small layer, and two for each step of a large one."""

from __future__ import annotations

from typing import Any, NamedTuple

from ... import _kernels as kernels
from ..._interface import Array
from ..._kernels import Four, Three, Two
from ..launch import PACK, Library
from ..products import multiply
from .context import CudaContext, implements

_TANH, _RELU, _GRU, _LSTM = range(4)  # as in recurrent.cu
_THREADS = 512
# Each block reads the whole weight in each step. Beyond this many bytes for each multiprocessor, a product is quicker.
MOST_REREAD = 1 << 20


class TimeSteps(NamedTuple):
    """The struct of this name in recurrent.cu."""

    steps: int
    batch: int
    hidden: int
    first: int
    end: int


@implements(kernels.lstm)
def _lstm(c: CudaContext, results: Four, gates: Array, weight: Array, h0: Array, c0: Array) -> None:
    hs, last_c, cs, activated = results
    _recur(c, _LSTM, (hs, cs, last_c, activated), gates, weight, None, h0, c0)


@implements(kernels.gru)
def _gru(c: CudaContext, results: Two, gates: Array, weight: Array, bias: Array | None, h0: Array) -> None:
    _recur(c, _GRU, (results[0], None, None, results[1]), gates, weight, bias, h0, None)


@implements(kernels.rnn)
def _rnn(c: CudaContext, hs: Array, gates: Array, weight: Array, h0: Array, relu: bool) -> None:
    _recur(c, _RELU if relu else _TANH, (hs, None, None, None), gates, weight, None, h0, None)


@implements(kernels.lstm_backward)
def _lstm_backward(
    c: CudaContext, grads: Three, grad: Array, grad_c: Array, weight: Array, c0: Array, cs: Array, gates: Array
) -> None:
    _recur_backward(c, _LSTM, (grads[0], *grads), grad, grad_c, weight, c0, cs, gates)


@implements(kernels.gru_backward)
def _gru_backward(c: CudaContext, grads: Three, grad: Array, weight: Array, h0: Array, hs: Array, saved: Array) -> None:
    _recur_backward(c, _GRU, (*grads, None), grad, None, weight, h0, hs, saved)


@implements(kernels.rnn_backward)
def _rnn_backward(c: CudaContext, grads: Two, grad: Array, weight: Array, hs: Array, relu: bool) -> None:
    _recur_backward(c, _RELU if relu else _TANH, (grads[0], *grads, None), grad, None, weight, None, hs, None)


def _library(c: CudaContext, cell: int, weight: Array, batch: int) -> Library:
    """The kernels for a contiguous weight. Their HIDDEN is 0 if they run one step at a time."""
    hidden, width = weight.shape[1], PACK // c.wide.itemsize
    if hidden > _THREADS or weight.nbytes * -(-batch // c.backend.processors) > MOST_REREAD:
        return c.library("recurrent.cu", CELL=cell, HIDDEN=0, WIDTH=1)
    packs = not hidden % width and not weight.data.ptr % PACK
    return c.library("recurrent.cu", CELL=cell, HIDDEN=hidden, WIDTH=width if packs else 1)


def _recur(c: CudaContext, cell: int, results: Four, *inputs: Array | None) -> None:
    dense: list[Any] = [None if x is None else c.dense(x) for x in inputs]
    (gates, weight, _, h0, _), hs = dense, results[0]
    steps, batch, hidden = hs.shape
    library, arguments = _library(c, cell, weight, batch), (batch * _THREADS, *results, *dense)
    if library.constants["HIDDEN"]:
        library.recur(*arguments, None, TimeSteps(steps, batch, hidden, 0, steps), threads=_THREADS)
        return
    products, turned = c.new(*gates.shape[1:]), weight.T
    for step in range(steps):
        multiply(c.backend, products, hs[step - 1] if step else h0, turned)
        library.recur(*arguments, products, TimeSteps(steps, batch, hidden, step, step + 1), threads=_THREADS)


def _recur_backward(c: CudaContext, cell: int, grads: Four, *inputs: Array | None) -> None:
    dense: list[Any] = [None if x is None else c.dense(x) for x in inputs]
    (steps, batch, hidden), weight, (_, grad_products, grad_h, _) = dense[0].shape, dense[2], grads
    library, arguments = _library(c, cell, weight, batch), (batch * _THREADS, *grads, *dense)
    if library.constants["HIDDEN"]:
        library.recur_backward(*arguments, TimeSteps(steps, batch, hidden, 0, steps), threads=_THREADS)
        return
    for step in reversed(range(steps)):
        library.recur_backward(*arguments, TimeSteps(steps, batch, hidden, step, step + 1), threads=_THREADS)
        multiply(c.backend, grad_h, grad_products[step], weight, grad_h)

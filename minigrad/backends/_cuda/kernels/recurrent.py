"""The time loops of the recurrent layers: one launch for a small layer, and two for each step of a large one."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._interface import Array
from ..launch import PACK, Library
from ..products import multiply
from .context import Family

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


class Recurrent(Family):
    """See `_kernels.Kernels`."""

    def lstm(self, gates: Array, weight: Array, h0: Array, c0: Array) -> Any:
        shape = (len(gates), *h0.shape)
        results = hs, last_c, cs, activated = [self._new(size) for size in (shape, h0.shape, shape, gates.shape)]
        self._recur(_LSTM, (hs, cs, last_c, activated), gates, weight, None, h0, c0)
        return tuple(results)

    def gru(self, gates: Array, weight: Array, bias: Array | None, h0: Array) -> Any:
        hs, activated = self._new((len(gates), *h0.shape)), self._new((*gates.shape[:2], 4 * h0.shape[1]))
        self._recur(_GRU, (hs, None, None, activated), gates, weight, bias, h0, None)
        return hs, activated

    def rnn(self, gates: Array, weight: Array, h0: Array, relu: bool) -> Array:
        hs = self._new(gates.shape)
        self._recur(_RELU if relu else _TANH, (hs, None, None, None), gates, weight, None, h0, None)
        return hs

    def lstm_backward(
        self, grad_hs: Array, grad_c: Array, weight: Array, c0: Array, cs: Array, activated: Array
    ) -> Any:
        grads = grad_gates, grad_h0, grad_c0 = self._new(activated.shape), self._new(c0.shape), self._new(c0.shape)
        self._recur_backward(_LSTM, (grad_gates, *grads), grad_hs, grad_c, weight, c0, cs, activated)
        return grad_gates, grad_h0, grad_c0

    def gru_backward(self, grad: Array, weight: Array, h0: Array, hs: Array, activated: Array) -> Any:
        shape = (*hs.shape[:2], len(weight))
        grads = self._new(shape), self._new(shape), self._new(h0.shape)
        self._recur_backward(_GRU, (*grads, None), grad, None, weight, h0, hs, activated)
        return grads

    def rnn_backward(self, grad: Array, weight: Array, hs: Array, relu: bool) -> Any:
        grads = self._new(hs.shape), self._new(hs.shape[1:])
        self._recur_backward(_RELU if relu else _TANH, (grads[0], *grads, None), grad, None, weight, None, hs, None)
        return grads

    def _cell(self, cell: int, weight: Array, batch: int) -> Library:
        """The library for a contiguous weight. Its HIDDEN is 0 if it runs one step at a time."""
        hidden, width = weight.shape[1], PACK // self._wide.itemsize
        if hidden > _THREADS or weight.nbytes * -(-batch // self._backend.processors) > MOST_REREAD:
            return self._program("recurrent.cu", CELL=cell, HIDDEN=0, WIDTH=1)
        packs = not hidden % width and not weight.data.ptr % PACK
        return self._program("recurrent.cu", CELL=cell, HIDDEN=hidden, WIDTH=width if packs else 1)

    def _recur(self, cell: int, results: tuple[Any, ...], *inputs: Array | None) -> None:
        backend, hs = self._backend, results[0]
        dense: list[Any] = [None if x is None else backend.contiguous(x) for x in inputs]
        gates, weight, _, h0, _ = dense
        (steps, batch, hidden), library = hs.shape, self._cell(cell, weight, hs.shape[1])
        arguments = batch * _THREADS, *results, *dense
        if library.constants["HIDDEN"]:
            library.recur(*arguments, None, TimeSteps(steps, batch, hidden, 0, steps), threads=_THREADS)
            return
        products, turned = self._new(gates.shape[1:]), weight.T
        for step in range(steps):
            multiply(backend, products, hs[step - 1] if step else h0, turned)
            library.recur(*arguments, products, TimeSteps(steps, batch, hidden, step, step + 1), threads=_THREADS)

    def _recur_backward(self, cell: int, results: tuple[Any, ...], *inputs: Array | None) -> None:
        backend, (_, grad_products, grad_h, _) = self._backend, results
        dense: list[Any] = [None if x is None else backend.contiguous(x) for x in inputs]
        shape, weight = dense[0].shape, dense[2]
        (steps, batch, hidden), library = shape, self._cell(cell, weight, shape[1])
        arguments = batch * _THREADS, *results, *dense
        if library.constants["HIDDEN"]:
            library.recur_backward(*arguments, TimeSteps(steps, batch, hidden, 0, steps), threads=_THREADS)
            return
        for step in reversed(range(steps)):
            library.recur_backward(*arguments, TimeSteps(steps, batch, hidden, step, step + 1), threads=_THREADS)
            multiply(backend, grad_h, grad_products[step], weight, grad_h)

"""The losses of class labels."""

from __future__ import annotations

from typing import NamedTuple

from ..._interface import Array
from ..elementwise import write
from ..launch import INT64, THREADS
from ..reduce import reduce
from .context import Family, row_threads

FEW_ROWS = 2048  # which one block can average, or count, as part of the loss's own kernel


class Labels(NamedTuple):
    """The struct of this name in softmax.cu."""

    rows: int
    classes: int
    ignored: int


class Losses(Family):
    """See `_kernels.Kernels`."""

    def cross_entropy(self, logits: Array, target: Array, ignore_index: int, mean: bool = False) -> tuple[Array, Array]:
        labels, log_probs = Labels(len(logits), logits.shape[1], ignore_index), self._new(logits.shape)
        (losses, average), threads = self._results(labels, mean), row_threads(labels.classes)
        launcher = self._program("softmax.cu").cross_entropy
        launcher(labels.rows * threads, losses, average, log_probs, logits, target, labels, threads=threads)
        return self._mean(losses, average, target, labels) if mean else losses, log_probs

    def mean_cross_entropy(self, logits: Array, target: Array, ignore_index: int) -> tuple[Array, Array]:
        return self.cross_entropy(logits, target, ignore_index, mean=True)

    def nll(self, log_probs: Array, target: Array, ignore_index: int, mean: bool) -> Array:
        labels = Labels(len(log_probs), log_probs.shape[1], ignore_index)
        losses, average = self._results(labels, mean)
        self._program("softmax.cu").nll(labels.rows, losses, average, log_probs, target, labels)
        return self._mean(losses, average, target, labels) if mean else losses

    def cross_entropy_backward(self, grad: Array, log_probs: Array, target: Array, ignore_index: int) -> Array:
        return self._backward(grad, log_probs, target, Labels(len(log_probs), log_probs.shape[1], ignore_index))

    mean_cross_entropy_backward = cross_entropy_backward

    def nll_backward(self, grad: Array, target: Array, ignore_index: int, classes: int) -> Array:
        return self._backward(grad, None, target, Labels(target.size, classes, ignore_index))

    def _results(self, labels: Labels, mean: bool) -> tuple[Array, Array | None]:
        return self._new((labels.rows,)), self._new(()) if mean and labels.rows <= FEW_ROWS else None

    def _mean(self, losses: Array, average: Array | None, target: Array, labels: Labels) -> Array:
        if average is not None:
            return average
        return self._per_row(reduce(self._backend, "sum", losses, (0,), False, self._wide), target, labels)

    def _per_row(self, total: Array, target: Array, labels: Labels) -> Array:
        """A 0-d total, over the number of rows that count."""
        backend, counts, out = self._backend, self._new(target.shape, INT64), self._new(())
        write(backend, counts, "a != b && a >= 0 && a < c", (target, labels.ignored, labels.classes), INT64)
        write(backend, out, "a / b", (total, reduce(backend, "sum", counts, (0,), False, INT64)), self._wide)
        return out

    def _backward(self, grad: Array, log_probs: Array | None, target: Array, labels: Labels) -> Array:
        """A 0-d `grad` is that of the mean."""
        out, averaged = self._new(labels[:2]), not grad.ndim
        if averaged and labels.rows > FEW_ROWS:
            grad, averaged = self._per_row(grad, target, labels), False
        stride = grad.strides[0] // grad.itemsize if grad.ndim else 0
        count = min(out.size, 8 * self._backend.processors * THREADS)  # few blocks, since each may count the rows
        self._program("softmax.cu").label_loss_backward(count, out, grad, log_probs, target, labels, stride, averaged)
        return out

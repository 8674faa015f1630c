"""The losses of class labels."""

from __future__ import annotations

from typing import NamedTuple

from ... import _kernels as kernels
from ..._interface import Array
from ..._kernels import Two
from ..elementwise import write
from ..launch import INT64, THREADS
from ..reduce import reduce
from .context import CudaContext, implements, row_threads

FEW_ROWS = 2048  # which one block can average, or count, as part of the loss's own kernel


class Labels(NamedTuple):
    """The struct of this name in softmax.cu."""

    rows: int
    classes: int
    ignored: int


@implements(kernels.cross_entropy)
def _cross_entropy(c: CudaContext, results: Two, logits: Array, target: Array, ignore_index: int, mean: bool) -> None:
    (out, log_probs), labels = results, Labels(len(logits), logits.shape[1], ignore_index)
    (losses, average), threads = _destinations(c, out, labels), row_threads(labels.classes)
    launcher = c.library("softmax.cu").cross_entropy
    launcher(labels.rows * threads, losses, average, log_probs, logits, target, labels, threads=threads)
    if mean and average is None:
        _per_row(c, out, reduce(c.backend, "sum", losses, (0,), False, c.wide), target, labels)


@implements(kernels.nll)
def _nll(c: CudaContext, out: Array, log_probs: Array, target: Array, ignore_index: int, mean: bool) -> None:
    labels = Labels(len(log_probs), log_probs.shape[1], ignore_index)
    losses, average = _destinations(c, out, labels)
    c.library("softmax.cu").nll(labels.rows, losses, average, log_probs, target, labels)
    if mean and average is None:
        _per_row(c, out, reduce(c.backend, "sum", losses, (0,), False, c.wide), target, labels)


@implements(kernels.cross_entropy_backward)
def _label_grad(c: CudaContext, out: Array, grad: Array, log_probs: Array, target: Array, ignore_index: int) -> None:
    _backward(c, out, grad, log_probs, target, ignore_index)


@implements(kernels.nll_backward)
def _nll_backward(c: CudaContext, out: Array, grad: Array, target: Array, ignore_index: int, classes: int) -> None:
    _backward(c, out, grad, None, target, ignore_index)


def _destinations(c: CudaContext, out: Array, labels: Labels) -> tuple[Array, Array | None]:
    """Where the rows' losses go, and where their mean does if the loss's own kernel finds it."""
    if out.ndim:
        return out, None
    return c.new(labels.rows), out if labels.rows <= FEW_ROWS else None


def _per_row(c: CudaContext, out: Array, total: Array, target: Array, labels: Labels) -> None:
    """Store a 0-d total, over the number of rows that count."""
    counts = c.backend.empty(target.shape, INT64)
    write(c.backend, counts, "a != b && a >= 0 && a < c", (target, labels.ignored, labels.classes), INT64)
    write(c.backend, out, "a / b", (total, reduce(c.backend, "sum", counts, (0,), False, INT64)), c.wide)


def _backward(c: CudaContext, out: Array, grad: Array, log_probs: Array, target: Array, ignore_index: int) -> None:
    labels, averaged = Labels(len(out), out.shape[1], ignore_index), not grad.ndim
    if averaged and labels.rows > FEW_ROWS:
        _per_row(c, share := c.new(), grad, target, labels)
        grad, averaged = share, False
    stride = grad.strides[0] // grad.itemsize if grad.ndim else 0
    count = min(out.size, 8 * c.backend.processors * THREADS)  # few blocks, since each may count the rows
    c.library("softmax.cu").label_loss_backward(count, out, grad, log_probs, target, labels, stride, averaged)

"""The methods of `_kernels.Kernels` for one floating-point dtype. Convolution and attention run their twins."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._interface import Array, Pair, Shape, Window
from .._kernels import AdamStep, SgdStep
from .launch import FLOAT64, INT32, THREADS, Launcher, arithmetic
from .reduce import power_of_two, reduce

if TYPE_CHECKING:
    from .backend import CudaBackend

_MOST_TENSORS = 96  # five lists of this length fit the 4 KB that a kernel's arguments may take


class Axis(NamedTuple):
    """The struct of this name in windows.cu."""

    length: int
    taps: int
    stride: int
    padding: int
    dilation: int
    places: int


class Channels(NamedTuple):
    """The struct of this name in norms.cu."""

    images: int
    channels: int
    pixels: int
    parts: int


def geometry(shape: Shape, window: Window) -> tuple[int, Axis, Axis]:
    """The last arguments of the kernels in windows.cu, for images of this shape."""
    y, x = map(Axis, shape[2:], *window)
    return shape[0] * shape[1], y, x


def _by_rows(launcher: Launcher, shape: Shape, arrays: Sequence[Array], *numbers: float) -> None:
    """Launch a block for each row, with a thread for about four elements."""
    rows, threads = math.prod(shape[:-1]), max(32, power_of_two(shape[-1] // 4, 512))
    launcher(rows * threads, *arrays, rows, shape[-1], *numbers, threads=threads)


class CudaKernels:
    """See `_kernels.Kernels`."""

    def __init__(self, backend: CudaBackend, dtype: np.dtype) -> None:
        self._backend, self._dtype, self._wide = backend, dtype, arithmetic(dtype)
        self._softmax, self._norms, self._windows, self._random = (
            backend.program(name, S=dtype) for name in ("softmax.cu", "norms.cu", "windows.cu", "random.cu")
        )
        self._updates = backend.program("updates.cu", S=dtype, LENGTH=_MOST_TENSORS)

    def _new(self, shape: Shape, dtype: np.dtype | None = None) -> Array:
        return self._backend.empty(shape, self._dtype if dtype is None else dtype)

    def linear(self, x: Array, weight: Array, bias: Array | None) -> Array:
        out = self._new((*x.shape[:-1], weight.shape[0]))
        if bias is not None:
            self._backend.assign(out, bias)
        rows = x if x.ndim == 2 or x.flags.c_contiguous else self._backend.copy(x)
        out_rows, rows = out.reshape(-1, weight.shape[0]), rows.reshape(-1, weight.shape[1])
        self._backend.cublas.gemm(out_rows, rows, weight.swapaxes(0, 1), add=bias is not None)
        return out

    def max_pool(self, x: Array, window: Window) -> tuple[Array, Array]:
        shape = (*x.shape[:2], *window.out)
        out, places = self._new(shape), self._new(shape, INT32)
        self._windows.max_pool(out.size, out, places, x, *geometry(x.shape, window))
        return out, places

    def max_pool_backward(self, grad: Array, places: Array, window: Window, size: Pair) -> Array:
        out = self._new((*grad.shape[:2], *size))
        self._windows.max_pool_backward(out.size, out, grad, places, *geometry(out.shape, window))
        return out

    def _channels(self, x: Array) -> tuple[Channels, int, Array]:
        """How batch norm cuts up `x`, its number of threads, and room for the sums of the parts."""
        images, channels, pixels = x.shape[0], x.shape[1], math.prod(x.shape[2:])
        parts = min(-(-images * pixels // (8 * THREADS)), THREADS)
        sums = self._new((channels, parts, 2), FLOAT64)
        return Channels(images, channels, pixels, parts), channels * parts * THREADS, sums

    def batch_norm(self, x: Array, weight: Array, bias: Array, eps: float) -> tuple[Array, Array, Array]:
        x, (cut, count, sums) = self._backend.contiguous(x), self._channels(x)
        results = self._new(x.shape), self._new(weight.shape, self._wide), self._new(weight.shape, self._wide)
        self._norms.batch_norm_sums(count, sums, x, cut)
        self._norms.batch_norm(count, *results, sums, x, weight, bias, cut, eps)
        return results

    def batch_norm_backward(
        self, grad: Array, x: Array, weight: Array, mean: Array, variance: Array, eps: float
    ) -> tuple[Array, Array, Array]:
        grad, x, (cut, count, sums) = self._backend.contiguous(grad), self._backend.contiguous(x), self._channels(x)
        results = self._new(x.shape), self._new(weight.shape), self._new(weight.shape)
        self._norms.batch_norm_backward_sums(count, sums, grad, x, mean, cut)
        self._norms.batch_norm_backward(count, *results, sums, grad, x, weight, mean, variance, cut, eps)
        return results

    def layer_norm(self, x: Array, weight: Array, bias: Array, eps: float) -> tuple[Array, Array, Array]:
        rows = (x.size // x.shape[-1],)
        results = self._new(x.shape), self._new(rows, self._wide), self._new(rows, self._wide)
        _by_rows(self._norms.layer_norm, x.shape, (*results, x, weight, bias), eps)
        return results

    def layer_norm_backward(
        self, grad: Array, x: Array, weight: Array, mean: Array, variance: Array, eps: float
    ) -> tuple[Array, Array, Array]:
        grad, x, out = self._backend.contiguous(grad), self._backend.contiguous(x), self._new(x.shape)
        _by_rows(self._norms.layer_norm_backward, x.shape, (out, grad, x, weight, mean, variance), eps)
        rows, width, parts = mean.size, weight.size, -(-mean.size // 32)
        sums = self._new((parts, width), self._wide), self._new((parts, width), self._wide)
        self._norms.layer_norm_parameters(parts * width, *sums, grad, x, mean, variance, rows, width, eps, parts)
        weight_grad, bias_grad = (reduce(self._backend, "sum", part, (0,), False, self._dtype) for part in sums)
        return out, weight_grad, bias_grad

    def softmax(self, x: Array, log: bool) -> Array:
        out = self._new(x.shape)
        _by_rows(self._softmax.softmax, x.shape or (1,), (out, x), log)
        return out

    def softmax_backward(self, grad: Array, out: Array, log: bool) -> Array:
        result = self._new(out.shape)
        _by_rows(self._softmax.softmax_backward, out.shape or (1,), (result, grad, out), log)
        return result

    def cross_entropy(self, logits: Array, target: Array, ignore_index: int) -> tuple[Array, Array]:
        results = self._new(logits.shape[:1]), self._new(logits.shape)
        _by_rows(self._softmax.cross_entropy, logits.shape, (*results, logits, target), ignore_index)
        return results

    def cross_entropy_backward(self, grad: Array, log_probs: Array, target: Array, ignore_index: int) -> Array:
        out = self._new(log_probs.shape)
        self._softmax.cross_entropy_backward(out.size, out, grad, log_probs, target, *out.shape, ignore_index)
        return out

    def dropout(self, x: Array, key: int, p: float) -> Array:
        out = self._new(x.shape)
        self._random.dropout(out.size, out, x, out.size, key, p, 1 / (1 - p))
        return out

    def adam(
        self, params: Sequence[Array], means: Sequence[Array], squares: Sequence[Array], grads: Sequence[Array],
        step: AdamStep,
    ) -> None:  # fmt: skip
        self._update(self._updates.adam, (params, means, squares), grads, step)

    def sgd(self, params: Sequence[Array], velocities: Sequence[Array], grads: Sequence[Array], step: SgdStep) -> None:
        self._update(self._updates.sgd, (params, velocities), grads, step)

    def _update(
        self, launcher: Launcher, written: Sequence[Sequence[Array]], grads: Sequence[Array], step: Sequence[float]
    ) -> None:
        grads = list(map(self._backend.contiguous, grads))  # first, so that running out of memory changes nothing
        for start in range(0, len(grads), _MOST_TENSORS):
            columns = [column[start : start + _MOST_TENSORS] for column in (*written, grads)]
            ends = list(itertools.accumulate([param.size for param in columns[0]]))
            launcher(ends[-1], *columns, ends, ends[-1], *step)

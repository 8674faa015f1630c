"""Means, the norms, softmax, max pooling and dropout."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._interface import Array, Pair, Shape, Window
from ..launch import INT32, THREADS
from ..reduce import partials, plan_teams, reduce
from ..windows import geometry
from .context import Family, by_rows


class Channels(NamedTuple):
    """The struct of this name in norms.cu."""

    images: int
    channels: int
    pixels: int
    parts: int


class Layers(Family):
    """See `_kernels.Kernels`."""

    def mean(self, x: Array, axes: Shape, keepdims: bool) -> Array:
        count = math.prod([x.shape[axis] for axis in axes])
        return reduce(self._backend, "sum", x, axes, keepdims, self._dtype, divisor=count)

    def product_sum(self, x: Array, y: Array, axes: Shape, keepdims: bool) -> Array:
        return reduce(self._backend, "sum", x, axes, keepdims, self._dtype, times=y)

    def max_pool(self, x: Array, window: Window) -> tuple[Array, Array]:
        shape = (*x.shape[:2], *window.out)
        out, places = self._new(shape), self._new(shape, INT32)
        self._program("windows.cu").max_pool(out.size, out, places, x, *geometry(x.shape, window))
        return out, places

    def max_pool_backward(self, grad: Array, places: Array, window: Window, size: Pair) -> Array:
        out = self._new((*grad.shape[:2], *size))
        self._program("windows.cu").max_pool_backward(out.size, out, grad, places, *geometry(out.shape, window))
        return out

    def _channels(self, x: Array, each: int) -> tuple[Channels, int, Array]:
        """How batch norm cuts up `x`, its number of threads, and room for so many sums of each part."""
        images, channels, pixels = x.shape[0], x.shape[1], math.prod(x.shape[2:])
        parts = min(-(-images * pixels // (8 * THREADS)), THREADS)
        sums = self._new((channels, parts, each), self._wide)
        return Channels(images, channels, pixels, parts), channels * parts * THREADS, sums

    def batch_norm(self, x: Array, weight: Array, bias: Array, eps: float) -> tuple[Array, Array, Array]:
        x, (cut, count, sums), norms = self._backend.contiguous(x), self._channels(x, 3), self._program("norms.cu")
        results = self._new(x.shape), self._new(weight.shape, self._wide), self._new(weight.shape, self._wide)
        norms.batch_norm_sums(count, sums, x, cut)
        norms.batch_norm(count, *results, sums, x, weight, bias, cut, eps)
        return results

    def batch_norm_backward(
        self, grad: Array, x: Array, weight: Array, mean: Array, variance: Array, eps: float
    ) -> tuple[Array, Array, Array]:
        grad, x, norms = self._backend.contiguous(grad), self._backend.contiguous(x), self._program("norms.cu")
        cut, count, sums = self._channels(x, 2)
        results = self._new(x.shape), self._new(weight.shape), self._new(weight.shape)
        norms.batch_norm_backward_sums(count, sums, grad, x, mean, cut)
        norms.batch_norm_backward(count, *results, sums, grad, x, weight, mean, variance, cut, eps)
        return results

    def blend(self, mean: Array, variance: Array, new_mean: Array, new_variance: Array, *shares: float) -> None:
        self._program("norms.cu").blend(mean.size, mean, variance, new_mean, new_variance, mean.size, *shares)

    def layer_norm(self, x: Array, weight: Array, bias: Array, eps: float) -> tuple[Array, Array, Array]:
        rows = (x.size // x.shape[-1],)
        results = self._new(x.shape), self._new(rows, self._wide), self._new(rows, self._wide)
        by_rows(self._program("norms.cu").layer_norm, x.shape, (*results, x, weight, bias), eps)
        return results

    def layer_norm_backward(
        self, grad: Array, x: Array, weight: Array, mean: Array, variance: Array, eps: float
    ) -> tuple[Array, Array, Array]:
        backend, norms = self._backend, self._program("norms.cu")
        grad, x, out = backend.contiguous(grad), backend.contiguous(x), self._new(x.shape)
        by_rows(norms.layer_norm_backward, x.shape, (out, grad, x, weight, mean, variance), eps)
        teams, count = plan_teams(backend, 2 * weight.size, mean.size, True)
        sums = self._new(weight.shape), self._new(weight.shape)
        scratch = partials(backend, teams, x.dtype)
        norms.layer_norm_parameters(count, *sums, grad, x, mean, variance, eps, teams, scratch)
        return out, *sums

    def softmax(self, x: Array, log: bool) -> Array:
        out = self._new(x.shape)
        by_rows(self._program("softmax.cu").softmax, x.shape or (1,), (out, x), log)
        return out

    def softmax_backward(self, grad: Array, out: Array, log: bool) -> Array:
        result = self._new(out.shape)
        by_rows(self._program("softmax.cu").softmax_backward, out.shape or (1,), (result, grad, out), log)
        return result

    def dropout(self, x: Array, key: int, p: float) -> Array:
        out = self._new(x.shape)
        self._program("random.cu").dropout(out.size, out, x, out.size, key, p, 1 / (1 - p))
        return out

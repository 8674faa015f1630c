"""Means, the norms, softmax, max pooling and dropout."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from ... import _kernels as kernels
from ..._interface import Array, Pair, Shape, Window
from ..._kernels import Three, Two
from ..launch import THREADS
from ..reduce import partials, plan_teams, reduce
from ..windows import geometry
from .context import CudaContext, by_rows, implements


class Channels(NamedTuple):
    """The struct of this name in norms.cu."""

    images: int
    channels: int
    pixels: int
    parts: int


@implements(kernels.mean)
def _mean(c: CudaContext, out: Array, x: Array, axes: Shape, keepdims: bool) -> None:
    reduce(c.backend, "sum", x, axes, keepdims, c.dtype, divisor=x.size // out.size, out=out)


@implements(kernels.product_sum)
def _product_sum(c: CudaContext, out: Array, x: Array, y: Array, axes: Shape) -> None:
    reduce(c.backend, "sum", x, axes, False, c.dtype, times=y, out=out)


@implements(kernels.max_pool)
def _max_pool(c: CudaContext, results: Two, x: Array, window: Window) -> None:
    c.library("windows.cu").max_pool(results[0].size, *results, x, *geometry(x.shape, window))


@implements(kernels.max_pool_backward)
def _max_pool_backward(c: CudaContext, out: Array, grad: Array, places: Array, window: Window, size: Pair) -> None:
    c.library("windows.cu").max_pool_backward(out.size, out, grad, places, *geometry(out.shape, window))


def _channels(c: CudaContext, x: Array, each: int) -> tuple[Channels, int, Array]:
    """How batch norm cuts up `x`, its number of threads, and room for so many sums of each part."""
    images, channels, pixels = x.shape[0], x.shape[1], math.prod(x.shape[2:])
    parts = min(-(-images * pixels // (8 * THREADS)), THREADS)
    return Channels(images, channels, pixels, parts), channels * parts * THREADS, c.new_wide(channels, parts, each)


@implements(kernels.batch_norm)
def _batch_norm(c: CudaContext, results: Three, x: Array, weight: Array, bias: Array, eps: float) -> None:
    x, (cut, count, sums), norms = c.dense(x), _channels(c, x, 6), c.library("norms.cu")
    norms.batch_norm_sums(count, sums, x, cut)
    norms.batch_norm(count, *results, sums, x, weight, bias, cut, eps)


@implements(kernels.batch_norm_backward)
def _batch_norm_backward(
    c: CudaContext, grads: Three, grad: Array, x: Array, weight: Array, mean: Array, std: Array, eps: float
) -> None:
    grad, x, (cut, count, sums), norms = c.dense(grad), c.dense(x), _channels(c, x, 2), c.library("norms.cu")
    norms.batch_norm_backward_sums(count, sums, grad, x, mean, std, cut, eps)
    norms.batch_norm_backward(count, *grads, sums, grad, x, weight, mean, std, cut, eps)


@implements(kernels.blend)
def _blend(c: CudaContext, _: None, mean: Array, var: Array, new_mean: Array, new_std: Array, *shares: float) -> None:
    c.library("norms.cu").blend(mean.size, mean, var, new_mean, new_std, mean.size, *shares)


def _row_norm(centred: bool, c: CudaContext, results: Three, x: Array, weight: Array, bias: Array, eps: float) -> None:
    by_rows(c.library("norms.cu").layer_norm, x.shape, (*results, x, weight, bias), eps, centred)


def _row_norm_backward(
    centred: bool,
    c: CudaContext,
    grads: Three,
    grad: Array,
    x: Array,
    weight: Array,
    mean: Array,
    std: Array,
    eps: float,
) -> None:
    grad, x, norms = c.dense(grad), c.dense(x), c.library("norms.cu")
    by_rows(norms.layer_norm_backward, x.shape, (grads[0], grad, x, weight, mean, std), eps, centred)
    teams, count = plan_teams(c.backend, 2 * weight.size, mean.size, True)
    norms.layer_norm_parameters(count, *grads[1:], grad, x, mean, std, eps, teams, partials(c.backend, teams, x.dtype))


implements(kernels.layer_norm)(functools.partial(_row_norm, True))
implements(kernels.layer_norm_backward)(functools.partial(_row_norm_backward, True))
implements(kernels.rms_norm)(functools.partial(_row_norm, False))
implements(kernels.rms_norm_backward)(functools.partial(_row_norm_backward, False))


@implements(kernels.softmax)
def _softmax(c: CudaContext, out: Array, x: Array, log: bool) -> None:
    by_rows(c.library("softmax.cu").softmax, x.shape or (1,), (out, x), log)


@implements(kernels.softmax_backward)
def _softmax_backward(c: CudaContext, grad_x: Array, grad: Array, out: Array, log: bool) -> None:
    by_rows(c.library("softmax.cu").softmax_backward, out.shape or (1,), (grad_x, grad, out), log)


@implements(kernels.dropout)
def _dropout(c: CudaContext, out: Array, x: Array, key: int, p: float) -> None:
    c.library("random.cu").dropout(out.size, out, x, out.size, key, p, 1 / (1 - p))

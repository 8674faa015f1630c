"""Convolution and pooling."""

from __future__ import annotations

import functools

import numpy as np

from ... import _kernels as kernels
from ..._interface import Array, Pair, Window
from ..._kernels import Two
from .context import TAKES_HALVES, CpuContext, implements

TAKES_HALVES.update([kernels.max_pool, kernels.max_pool_backward])


@functools.lru_cache(256)
def _numbers(window: Window) -> Array:
    return np.frombuffer(np.array(window, np.int64).tobytes(), np.int64)  # over bytes, which marks it as a constant


@implements(kernels.conv)
def _conv(c: CpuContext, out: Array, x: Array, weight: Array, bias: Array, window: Window, groups: int) -> None:
    c.conv(c.dense(x), c.dense(weight), c.optional(bias), out, _numbers(window), groups)


@implements(kernels.conv_backward)
def _conv_backward(
    c: CpuContext, grads: Two, grad: Array, x: Array, weight: Array, window: Window, groups: int, needs: Pair
) -> None:
    c.conv_backward(c.dense(grad), c.dense(x), c.dense(weight), *grads, _numbers(window), groups)


@implements(kernels.conv_transpose)
def _transposed(c: CpuContext, out: Array, x: Array, weight: Array, window: Window, groups: int, size: Pair) -> None:
    c.conv_backward(c.dense(x), out, c.dense(weight), out, None, _numbers(window), groups)  # the first for its shape


@implements(kernels.max_pool)
def _max_pool(c: CpuContext, results: Two, x: Array, window: Window) -> None:
    c.max_pool(c.dense(x), *results, _numbers(window))


@implements(kernels.max_pool_backward)
def _max_pool_backward(c: CpuContext, grad_x: Array, grad: Array, places: Array, window: Window, size: Pair) -> None:
    c.max_pool_backward(c.dense(grad), places, grad_x, _numbers(window))

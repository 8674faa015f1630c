"""Convolution and pooling."""

from __future__ import annotations

import functools

import numpy as np

from ... import _kernels as kernels
from ..._interface import Array, Pair, Window
from ..._kernels import Two
from .context import TAKES_HALVES, CpuContext, implements

TAKES_HALVES.update([kernels.max_pool, kernels.max_pool_backward])
TAKES_HALVES.update([kernels.conv, kernels.conv_backward, kernels.conv_transpose])  # but for the weight and the bias


@functools.lru_cache(256)
def _numbers(window: Window) -> Array:
    return np.frombuffer(np.array(window, np.int64).tobytes(), np.int64)  # over bytes, which marks it as a constant


def _reals(c: CpuContext, array: Array | None) -> Array | None:
    return None if array is None else c.dense(array if array.dtype == c.dtype else c.widened(array))


@implements(kernels.conv)
def _conv(c: CpuContext, out: Array, x: Array, weight: Array, bias: Array, window: Window, groups: int) -> None:
    c.conv(c.dense(x), _reals(c, weight), _reals(c, bias), out, _numbers(window), groups)


@implements(kernels.conv_backward)
def _conv_backward(
    c: CpuContext, grads: Two, grad: Array, x: Array, weight: Array, window: Window, groups: int, needs: Pair
) -> None:
    of_weight = c.new(*weight.shape) if needs[1] and weight.dtype != c.dtype else grads[1]
    c.conv_backward(c.dense(grad), c.dense(x), _reals(c, weight), grads[0], of_weight, _numbers(window), groups)
    if of_weight is not grads[1]:
        c.assign(grads[1], of_weight)


@implements(kernels.conv_transpose)
def _transposed(c: CpuContext, out: Array, x: Array, weight: Array, window: Window, groups: int, size: Pair) -> None:
    c.conv_backward(c.dense(x), out, _reals(c, weight), out, None, _numbers(window), groups)  # the first for its shape


@implements(kernels.max_pool)
def _max_pool(c: CpuContext, results: Two, x: Array, window: Window) -> None:
    c.max_pool(c.dense(x), *results, _numbers(window))


@implements(kernels.max_pool_backward)
def _max_pool_backward(c: CpuContext, grad_x: Array, grad: Array, places: Array, window: Window, size: Pair) -> None:
    c.max_pool_backward(c.dense(grad), places, grad_x, _numbers(window))

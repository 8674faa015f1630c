"""Convolution and pooling."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..._interface import Array, Pair, Window
from .context import kernel, optional


@functools.lru_cache(256)
def _numbers(window: Window) -> Array:
    return np.frombuffer(np.array(window, np.int64).tobytes(), np.int64)  # over bytes, which marks it as a constant


@kernel("conv")
def _conv(c: Any, x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    out = c.new(len(x), len(weight), *window.out)
    c.conv(c.dense(x), c.dense(weight), optional(c, bias), out, _numbers(window), groups)
    return out


@kernel("conv")
def _conv_backward(c: Any, grad: Array, x: Array, weight: Array, window: Window, groups: int, needs: Any) -> Any:
    grads = c.new(*x.shape) if needs[0] else None, c.new(*weight.shape) if needs[1] else None
    c.conv_backward(c.dense(grad), c.dense(x), c.dense(weight), *grads, _numbers(window), groups)
    return grads


@kernel("conv")
def _conv_transpose(c: Any, x: Array, weight: Array, window: Window, groups: int, size: Pair) -> Array:
    out = c.new(len(x), weight.shape[1] * groups, *size)
    c.conv_backward(c.dense(x), out, c.dense(weight), out, None, _numbers(window), groups)  # the first for its shape
    return out


@kernel("pooling")
def _max_pool(c: Any, x: Array, window: Window) -> Any:
    out = c.new(*x.shape[:2], *window.out)
    c.max_pool(c.dense(x), out, places := c.new_indices(*out.shape), _numbers(window))
    return out, places


@kernel("pooling")
def _max_pool_backward(c: Any, grad: Array, places: Array, window: Window, size: Pair) -> Array:
    c.max_pool_backward(c.dense(grad), places, grad_x := c.new(*grad.shape[:2], *size), _numbers(window))
    return grad_x

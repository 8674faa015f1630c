"""Convolution and pooling."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._interface import Array, Pair, Window
from ..elementwise import F32
from .workshop import kernel, optional

_ROW_PATCHES = 1 << 17  # floats


@functools.lru_cache(256)
def _numbers(window: Window) -> Array:
    return np.frombuffer(np.array(window, np.int64).tobytes(), np.int64)  # over bytes, which marks it as a constant


def _strips(window: Window, width: int, depth: int) -> Iterator[tuple[Any, Any, Window]]:
    """Cuts rows whose patches would not fit the cache: each strip's output, input and window."""
    columns, stride = max(_ROW_PATCHES // depth, 256), window.stride[1]
    for first in range(0, window.out[1], columns):
        count, start = min(columns, window.out[1] - first), first * stride - window.padding[1]
        stop = start + (count - 1) * stride + (window.size[1] - 1) * window.dilation[1] + 1
        if start >= width:  # it reads only padding, so put its taps before the image instead of after
            start, stop = start - stop, 0
        strip = window._replace(padding=(window.padding[0], max(-start, 0)), out=(window.out[0], count))
        yield np.s_[..., first : first + count], np.s_[..., max(start, 0) : max(stop, 1)], strip


def _is_long(window: Window, weight: Array) -> bool:
    return window.out[1] > 512 and window.out[1] * weight.size > 2 * _ROW_PATCHES * len(weight)


@kernel("windows")
def _conv(c: Any, x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    out = c.new(len(x), len(weight), *window.out)
    if _is_long(window, weight):
        for of_out, of_x, strip in _strips(window, x.shape[3], weight[0].size):
            out[of_out] = c.kernels.conv(x[of_x], weight, bias, strip, groups)
    else:
        c.conv(c.dense(x), c.dense(weight), optional(c, bias), out, _numbers(window), groups)
    return out


@kernel("windows")
def _conv_backward(c: Any, grad: Array, x: Array, weight: Array, window: Window, groups: int, needs: Any) -> Any:
    if _is_long(window, weight):
        totals = [np.zeros(like.shape, F32) if needed else None for like, needed in zip((x, weight), needs)]
        for of_out, of_x, strip in _strips(window, x.shape[3], weight[0].size):
            parts = c.kernels.conv_backward(grad[of_out], x[of_x], weight, strip, groups, needs)
            for total, place, part in zip(totals, (of_x, ...), parts):
                if total is not None:
                    total[place] += part
        return tuple(totals)
    grad, grad_x = c.dense(grad), None
    margin = [gap * (taps - 1) - pad for gap, taps, pad in zip(window.dilation, window.size, window.padding)]
    if needs[0] and window.stride == (1, 1) and min(margin) >= 0 and len(weight) < 2 * x.shape[1]:
        # This gradient is a convolution too, whose product is deeper, and so quicker, than one that must be folded.
        turned = c.dense(c.dense(weight).reshape(groups, -1, *weight.shape[1:])[..., ::-1, ::-1].swapaxes(1, 2))
        back = window._replace(padding=(margin[0], margin[1]), out=x.shape[2:])
        grad_x = c.kernels.conv(grad, turned.reshape(x.shape[1], -1, *window.size), None, back, groups)
    folded = c.new(*x.shape) if needs[0] and grad_x is None else None
    grad_weight = c.new(*weight.shape) if needs[1] else None
    if folded is not None or needs[1]:
        c.conv_backward(grad, c.dense(x), c.dense(weight), folded, grad_weight, _numbers(window), groups)
    return folded if grad_x is None else grad_x, grad_weight


@kernel("windows")
def _max_pool(c: Any, x: Array, window: Window) -> Any:
    out = c.new(*x.shape[:2], *window.out)
    c.max_pool(c.dense(x), out, places := c.new_indices(*out.shape), _numbers(window))
    return out, places


@kernel("windows")
def _max_pool_backward(c: Any, grad: Array, places: Array, window: Window, size: Pair) -> Array:
    c.max_pool_backward(c.dense(grad), places, grad_x := c.new(*grad.shape[:2], *size), _numbers(window))
    return grad_x

"""`_kernels.Kernels` for float32. Each function here makes its arrays ready and calls its namesake in csrc/."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._interface import Array, Pair, Window
from .._kernels import AdamStep, SgdStep
from . import memory, native, products, sums
from .elementwise import F32, dense

_ROW_PATCHES = 1 << 17  # floats
_REGISTRY: dict[str, tuple[str, Callable[..., Any]]] = {}


class Workshop:
    """All that the functions below do besides taking views. A compiled step records it instead: see calls.py."""

    dense = staticmethod(dense)

    def launcher(self, launch: Any) -> Any:
        """What to call for a C kernel."""
        return launch

    def new(self, *shape: int, dtype: np.dtype = F32) -> Array:
        """An array to fill."""
        return memory.empty(shape, dtype)

    def copy(self, array: Array) -> Array:
        """A contiguous copy."""
        return array.copy()

    def total(self, array: Array, axis: int) -> Array:
        """The sum along an axis."""
        return sums.total(array, (axis,), False)

    def multiply(self, a: Array, b: Array, bias: Array | None, out: Array) -> None:
        """`out = a @ b + bias`."""
        products.multiply(native.library("runtime"), a, b, bias, out)


class Kernels:
    """A kernel becomes an attribute when it is first asked for, if its library can be had."""

    def __init__(self, workshop: Workshop) -> None:
        self._workshop = workshop

    def __getattr__(self, name: str) -> Any:
        file, function = _REGISTRY.get(name, (None, None))
        if function is None or (library := native.library(file)) is None:
            raise AttributeError(name)
        tools = {key: self._workshop.launcher(launch) for key, launch in vars(library).items()}
        tools.update({key: getattr(self._workshop, key) for key in ("new", "dense", "copy", "total", "multiply")})
        self.__dict__[name] = kernel = functools.partial(function, SimpleNamespace(kernels=self, **tools))
        return kernel


KERNELS = Kernels(Workshop())


def _from(file: str) -> Callable[[Callable[..., Any]], None]:
    """Registers a kernel, which gets the functions of `csrc/<file>.c` and of a `Workshop` as its first argument."""
    return lambda function: _REGISTRY.__setitem__(function.__name__.removeprefix("_"), (file, function))


def _optional(c: Any, array: Array | None) -> Array | None:
    return None if array is None else c.dense(array)


@functools.lru_cache(256)
def _numbers(window: Window) -> Array:
    return np.frombuffer(np.array(window, np.int64).tobytes(), np.int64)  # over bytes, which marks it as a constant


@_from("runtime")
def _linear(c: Any, x: Array, weight: Array, bias: Array | None) -> Array:
    rows, out = _as_rows(c, x), c.new(*x.shape[:-1], len(weight))
    c.multiply(rows, weight.T, _optional(c, bias), _as_rows(c, out))
    return out


@_from("runtime")
def _linear_backward(c: Any, grad: Array, x: Array | None, weight: Array | None, of_bias: bool) -> Any:
    rows, grad_x, grad_weight = _as_rows(c, grad), None, None
    if weight is not None:
        c.multiply(rows, weight, None, _as_rows(c, grad_x := c.new(*grad.shape[:-1], weight.shape[1])))
    if x is not None:
        c.multiply(rows.T, _as_rows(c, x), None, grad_weight := c.new(rows.shape[1], x.shape[-1]))
    return grad_x, grad_weight, c.total(rows, 0) if of_bias else None


def _as_rows(c: Any, x: Array) -> Array:
    return x if x.ndim == 2 else c.dense(x).reshape(-1, x.shape[-1])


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


@_from("windows")
def _conv(c: Any, x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    out = c.new(len(x), len(weight), *window.out)
    if _is_long(window, weight):
        for of_out, of_x, strip in _strips(window, x.shape[3], weight[0].size):
            out[of_out] = c.kernels.conv(x[of_x], weight, bias, strip, groups)
    else:
        c.conv(c.dense(x), c.dense(weight), _optional(c, bias), out, _numbers(window), groups)
    return out


@_from("windows")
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


@_from("windows")
def _max_pool(c: Any, x: Array, window: Window) -> Any:
    out = c.new(*x.shape[:2], *window.out)
    c.max_pool(c.dense(x), out, places := c.new(*out.shape, dtype=np.dtype(np.int32)), _numbers(window))
    return out, places


@_from("windows")
def _max_pool_backward(c: Any, grad: Array, places: Array, window: Window, size: Pair) -> Array:
    c.max_pool_backward(c.dense(grad), places, grad_x := c.new(*grad.shape[:2], *size), _numbers(window))
    return grad_x


def _by_channel(c: Any, x: Array) -> Array:
    """(N, C, ...) as (N, C, L), or as (1, C, N * L) if runs of L would be too short for vectors."""
    if math.prod(x.shape[2:]) >= 16:
        return c.dense(x).reshape(*x.shape[:2], -1)
    return c.dense(x.swapaxes(0, 1)).reshape(1, x.shape[1], -1)


def _by_image(c: Any, out: Array, shape: tuple[int, ...]) -> Array:
    """Undoes `_by_channel`."""
    if len(out) == shape[0]:
        return out.reshape(shape)
    return c.dense(out.reshape(shape[1], shape[0], *shape[2:]).swapaxes(0, 1))


@_from("norms")
def _batch_norm(c: Any, x: Array, weight: Array, bias: Array, eps: float) -> Any:
    runs = _by_channel(c, x)
    out, mean, variance = c.new(*runs.shape), c.new(len(weight)), c.new(len(weight))
    c.norm(runs, c.dense(weight), c.dense(bias), out, mean, variance, eps, False)
    return _by_image(c, out, x.shape), mean, variance


@_from("norms")
def _batch_norm_backward(c: Any, grad: Array, x: Array, weight: Array, mean: Array, variance: Array, eps: float) -> Any:
    runs = _by_channel(c, x)
    grad_x, grad_weight, grad_bias = c.new(*runs.shape), c.new(len(weight)), c.new(len(weight))
    c.norm_backward(_by_channel(c, grad), runs, c.dense(weight), mean, variance, grad_x, grad_weight, grad_bias, eps, 0)
    return _by_image(c, grad_x, x.shape), grad_weight, grad_bias


@_from("norms")
def _layer_norm(c: Any, x: Array, weight: Array, bias: Array, eps: float) -> Any:
    rows = c.dense(x).reshape(-1, x.shape[-1], 1)
    results = c.new(*x.shape), c.new(len(rows)), c.new(len(rows))
    c.norm(rows, c.dense(weight), c.dense(bias), *results, eps, True)
    return results


@_from("norms")
def _layer_norm_backward(c: Any, grad: Array, x: Array, weight: Array, mean: Array, variance: Array, eps: float) -> Any:
    rows, each = c.dense(x).reshape(-1, x.shape[-1], 1), 64
    grad_x, partial = c.new(*x.shape), c.new(2, -(-len(rows) // each), len(weight))
    c.norm_backward(c.dense(grad), rows, c.dense(weight), mean, variance, grad_x, *partial, eps, each)
    return grad_x, *c.total(partial, 1)


@_from("softmax")
def _softmax(c: Any, x: Array, log: bool) -> Array:
    c.softmax(c.dense(x), out := c.new(*x.shape), log)
    return out


@_from("softmax")
def _softmax_backward(c: Any, grad: Array, out: Array, log: bool) -> Array:
    c.softmax_backward(c.dense(grad), out, grad_x := c.new(*out.shape), log)
    return grad_x


@_from("softmax")
def _cross_entropy(c: Any, logits: Array, target: Array, ignore_index: int, mean: Array | None = None) -> Any:
    results, classes = (c.new(len(logits)), c.new(*logits.shape)), logits.shape[1]
    try:
        c.cross_entropy(c.dense(logits), c.dense(target), *results, mean, ignore_index)
    except IndexError:
        label = target[(target != ignore_index) & ((target < 0) | (target >= classes))][0]
        raise IndexError(
            f"cross_entropy: label {label} is out of range for {classes} classes; use 0 to {classes - 1}"
        ) from None
    return results


@_from("softmax")
def _mean_cross_entropy(c: Any, logits: Array, target: Array, ignore_index: int) -> Any:
    return (mean := c.new()), c.kernels.cross_entropy(logits, target, ignore_index, mean)[1]


@_from("softmax")
def _mean_cross_entropy_backward(c: Any, *arguments: Any) -> Array:
    return c.kernels.cross_entropy_backward(*arguments)  # which tells a mean by its 0-d gradient


@_from("softmax")
def _cross_entropy_backward(c: Any, grad: Array, log_probs: Array, target: Array, ignore_index: int) -> Array:
    c.cross_entropy_backward(c.dense(grad), log_probs, c.dense(target), grad_x := c.new(*log_probs.shape), ignore_index)
    return grad_x


def _like_heads(c: Any, x: Array) -> Array:
    """(B, H, T, D), with the heads inside the positions in memory if that is where `x` has them."""
    batch, heads, length, width = x.shape
    interleaved = x.strides[3] == x.itemsize and 0 < x.strides[1] < x.strides[2] and not x.flags.c_contiguous
    return c.new(batch, length, heads, width).swapaxes(1, 2) if interleaved else c.new(*x.shape)


@_from("attention")
def _attention(c: Any, q: Array, k: Array, v: Array, scale: float, causal: bool) -> Array:
    out = _like_heads(c, q) if q.shape[3] == v.shape[3] else c.new(*q.shape[:3], v.shape[3])
    c.attention(q, k, v, out, scale, causal)
    return out


@_from("attention")
def _attention_backward(c: Any, grad: Array, q: Array, k: Array, v: Array, scale: float, causal: bool) -> Any:
    grads = _like_heads(c, q), _like_heads(c, k), _like_heads(c, v)
    c.attention_backward(grad, q, k, v, *grads, scale, causal)
    return grads


@_from("recurrent")
def _lstm(c: Any, gates: Array, weight: Array, h0: Array, c0: Array) -> Any:
    hs, cs, activated = c.new(len(gates), *h0.shape), c.new(len(gates), *h0.shape), c.new(*gates.shape)
    c.lstm(c.dense(gates), weight, c.dense(h0), c.dense(c0), hs, cs, activated)
    return hs, c.copy(cs[-1]), cs, activated


@_from("recurrent")
def _lstm_backward(c: Any, grad_hs: Array, grad_c: Array, weight: Array, c0: Array, cs: Array, activated: Array) -> Any:
    grads = c.new(*activated.shape), c.new(*c0.shape), c.copy(grad_c)
    c.lstm_backward(c.dense(grad_hs), weight, c.dense(c0), cs, activated, *grads)
    return grads


@_from("recurrent")
def _gru(c: Any, gates: Array, weight: Array, bias: Array | None, h0: Array) -> Any:
    results = c.new(len(gates), *h0.shape), c.new(*gates.shape[:2], 4 * h0.shape[1])
    c.gru(c.dense(gates), weight, _optional(c, bias), c.dense(h0), *results)
    return results


@_from("recurrent")
def _gru_backward(c: Any, grad: Array, weight: Array, h0: Array, hs: Array, activated: Array) -> Any:
    grads = c.new(*hs.shape[:2], len(weight)), c.new(*hs.shape[:2], len(weight)), c.new(*h0.shape)
    c.gru_backward(c.dense(grad), weight, c.dense(h0), hs, activated, *grads)
    return grads


@_from("arrays")
def _dropout(c: Any, x: Array, key: int, p: float) -> Array:
    c.dropout(c.dense(x), out := c.new(*x.shape), key, x.size, p)
    return out


@_from("updates")
def _adam(c: Any, params: Sequence[Array], means: Any, squares: Any, grads: Any, step: AdamStep) -> None:
    c.adam([*params, *means, *squares, *map(c.dense, grads)], len(params), *step)


@_from("updates")
def _sgd(c: Any, params: Sequence[Array], velocities: Any, grads: Any, step: SgdStep) -> None:
    c.sgd([*params, *velocities, *map(c.dense, grads)], len(params), len(velocities), *step)

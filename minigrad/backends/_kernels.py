"""The fused kernels that a backend may offer, each as its shape function. Without one, an op is decomposed.

Float arguments share one dtype and are never empty. They may have any strides. A backend that has a kernel also has
its `_backward`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from ._interface import Array, Pair, Shape, Window
from ._registry import Allocator, Kernel

Two: TypeAlias = tuple[Array, Array]
Three: TypeAlias = tuple[Array, Array, Array]
Four: TypeAlias = tuple[Array, Array, Array, Array]

CLIP_SHRINK = 2.0**-64


class AdamStep(NamedTuple):
    """The numbers of one Adam update."""

    step_size: float  # the learning rate over the first moment's bias correction
    mean_gain: float  # 1 - beta1, worked out in double precision
    beta2: float
    square_gain: float  # 1 - beta2
    correction: float  # the square root of the second moment's bias correction
    eps: float
    l2: float  # weight decay that joins the gradient
    shrink: float  # decoupled weight decay: the factor on the parameter
    sign: float  # -1 to maximise


class SgdStep(NamedTuple):
    """The numbers of one SGD update."""

    lr: float
    momentum: float
    grad_gain: float  # 1 - dampening
    l2: float
    nesterov: float  # 0 or 1
    sign: float  # -1 to maximise


@Kernel
def mean(a: Allocator, x: Array, axes: Shape, keepdims: bool) -> Array:
    """The mean over sorted axes."""
    return a.new(*[1 if axis in axes else n for axis, n in enumerate(x.shape) if keepdims or axis not in axes])


@Kernel
def product_sum(a: Allocator, x: Array, y: Array, axes: Shape) -> Array:
    """The sum of `x * y` over sorted axes, where `y` broadcasts to `x`."""
    return mean.shapes(a, x, axes, False)


@Kernel
def linear(a: Allocator, x: Array, weight: Array, bias: Array | None) -> Array:
    """(..., in), (out, in) and (out,) to `x @ weight.T + bias`."""
    return a.new(*x.shape[:-1], len(weight))


@Kernel
def linear_backward(a: Allocator, grad: Array, x: Array | None, weight: Array | None, of_bias: bool) -> Three:
    """The gradients of `x` if `weight` is given, of `weight` if `x` is, and of the bias. The others are None."""
    shape = grad.shape
    grad_x = None if weight is None else a.new(*shape[:-1], weight.shape[1])
    return grad_x, None if x is None else a.new(shape[-1], x.shape[-1]), a.new(shape[-1]) if of_bias else None


@Kernel
def conv(a: Allocator, x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    """The convolution of (N, C, H, W) with (O, C / groups, *window.size), plus (O,)."""
    return a.new(len(x), len(weight), *window.out)


@Kernel
def conv_backward(a: Allocator, grad: Array, x: Array, weight: Array, window: Window, groups: int, needs: Pair) -> Two:
    """The gradients of `x` and `weight`, each None unless it is needed."""
    return a.new(*x.shape) if needs[0] else None, a.new(*weight.shape) if needs[1] else None


@Kernel
def conv_transpose(a: Allocator, x: Array, weight: Array, window: Window, groups: int, size: Pair) -> Array:
    """What `conv_backward` gives for an input of this size, when its `grad` is `x`."""
    return a.new(len(x), weight.shape[1] * groups, *size)


@Kernel
def max_pool(a: Allocator, x: Array, window: Window) -> Two:
    """Each window's maximum, and its place in the H * W plane: the first of ties. NaN wins."""
    return a.new(*x.shape[:2], *window.out), a.new_indices(*x.shape[:2], *window.out)


@Kernel
def max_pool_backward(a: Allocator, grad: Array, places: Array, window: Window, size: Pair) -> Array:
    """The gradient of an input whose planes have this size."""
    return a.new(*grad.shape[:2], *size)


@Kernel
def batch_norm(a: Allocator, x: Array, weight: Array, bias: Array, eps: float) -> Three:
    """Normalise (N, C, ...) by each channel's own mean and biased standard deviation, and give those too."""
    return a.new(*x.shape), a.new_wide(len(weight)), a.new_wide(len(weight))


def _row_norm(a: Allocator, x: Array, weight: Array, bias: Array, eps: float) -> Three:
    """Normalise along the last axis, and give each row's mean and biased standard deviation too, both flat."""
    return a.new(*x.shape), a.new_wide(rows := x.size // len(weight)), a.new_wide(rows)


layer_norm = Kernel(_row_norm, "layer_norm")
rms_norm = Kernel(_row_norm, "rms_norm")  # it takes each mean for zero


def _norm_backward(a: Allocator, grad: Array, x: Array, weight: Array, mean: Array, std: Array, eps: float) -> Three:
    """The gradients of `x`, `weight` and `bias`."""
    return a.new(*x.shape), a.new(len(weight)), a.new(len(weight))


batch_norm_backward = Kernel(_norm_backward, "batch_norm_backward")
layer_norm_backward = Kernel(_norm_backward, "layer_norm_backward")
rms_norm_backward = Kernel(_norm_backward, "rms_norm_backward")
mixed_batch_norm = Kernel(batch_norm.shapes, "mixed_batch_norm")  # of halves, with a float32 weight and bias


@Kernel
def mixed_batch_norm_backward(
    a: Allocator, grad: Array, x: Array, weight: Array, mean: Array, std: Array, eps: float
) -> Three:
    """The gradients of `x`, `weight` and `bias`."""
    return a.new(*x.shape), a.new_wide(len(weight)), a.new_wide(len(weight))


@Kernel
def group_norm(a: Allocator, x: Array, weight: Array | None, bias: Array | None, groups: int, eps: float) -> Three:
    """Normalise each group of channels of each sample of (N, C, ...), and give their flat means and deviations too."""
    return a.new(*x.shape), a.new_wide(len(x) * groups), a.new_wide(len(x) * groups)


@Kernel
def group_norm_backward(
    a: Allocator, grad: Array, x: Array, weight: Array | None, mean: Array, std: Array, groups: int, eps: float
) -> Three:
    """The gradients of `x`, `weight` and `bias`."""
    return a.new(*x.shape), a.new(x.shape[1]), a.new(x.shape[1])


@Kernel
def softmax(a: Allocator, x: Array, log: bool) -> Array:
    """Softmax, or its logarithm, along the last axis."""
    return a.new(*x.shape)


@Kernel
def softmax_backward(a: Allocator, grad: Array, out: Array, log: bool) -> Array:
    """The gradient of `x`."""
    return a.new(*out.shape)


@Kernel
def softmax_down(a: Allocator, x: Array, log: bool, axis: int) -> Array:
    """The same along an earlier axis."""
    return a.new(*x.shape)


@Kernel
def softmax_down_backward(a: Allocator, grad: Array, out: Array, log: bool, axis: int) -> Array:
    """The gradient of `x`."""
    return a.new(*out.shape)


@Kernel
def cross_entropy(a: Allocator, logits: Array, target: Array, ignore_index: int, mean: bool) -> Two:
    """(N, C) and int64 (N,) to each row's loss, or their mean over the rows not ignored, and the log-probabilities.

    An ignored row's loss is 0. Any other label outside [0, C) is an IndexError.
    """
    return a.new() if mean else a.new(len(target)), a.new(*logits.shape)


@Kernel
def cross_entropy_backward(a: Allocator, grad: Array, log_probs: Array, target: Array, ignore_index: int) -> Array:
    """The gradient of `logits`. A 0-d `grad` is that of the mean."""
    return a.new(*log_probs.shape)


@Kernel
def nll(a: Allocator, log_probs: Array, target: Array, ignore_index: int, mean: bool) -> Array:
    """The losses of `cross_entropy`, from the log-probabilities."""
    return a.new() if mean else a.new(len(target))


@Kernel
def nll_backward(a: Allocator, grad: Array, target: Array, ignore_index: int, classes: int) -> Array:
    """The gradient of `log_probs`."""
    return a.new(len(target), classes)


@Kernel
def ctc(a: Allocator, log_probs: Array, targets: Array, steps: Array, lengths: Array, blank: int) -> Two:
    """(T, N, C), and int64 (N, S), (N,) and (N,) to each sample's loss, and its forward variables for backward.

    A length or a label that is out of range is an IndexError.
    """
    return a.new(len(targets)), a.new_wide(len(targets), len(log_probs), 2 * targets.shape[1] + 1)


@Kernel
def ctc_backward(
    a: Allocator, grad: Array, log_probs: Array, targets: Array, steps: Array, lengths: Array, alphas: Array, blank: int
) -> Array:
    """The gradient of `log_probs`."""
    return a.new(*log_probs.shape)


def _like_heads(a: Allocator, x: Array, width: int) -> Array:
    """A new (B, H, T, width), with the heads inside the positions in memory if `x` has them there."""
    (batch, heads, length, _), strides = x.shape, x.strides
    if strides[3] == x.itemsize and 0 < strides[1] < strides[2] and not x.flags.c_contiguous:
        return a.new(batch, length, heads, width).swapaxes(1, 2)
    return a.new(batch, heads, length, width)


@Kernel
def attention(a: Allocator, q: Array, k: Array, v: Array, scale: float, causal: bool) -> Array:
    """`softmax(q @ k.mT * scale) @ v` of (B, H, T, D), (B, G, S, D) and (B, G, S, E), where G divides H."""
    return _like_heads(a, q, v.shape[3])


@Kernel
def attention_backward(a: Allocator, grad: Array, q: Array, k: Array, v: Array, scale: float, causal: bool) -> Three:
    """The gradients of `q`, `k` and `v`."""
    return _like_heads(a, q, q.shape[3]), _like_heads(a, k, k.shape[3]), _like_heads(a, v, v.shape[3])


@Kernel
def masked_attention(
    a: Allocator, q: Array, k: Array, v: Array, mask: Array | None, key: int, scale: float, causal: bool, p: float
) -> Array:
    """The same, with `dropout` of the weights, and a mask that broadcasts to them.

    A bool mask shows keys, and a float one is added to the scores. A query that sees no key gives zeros.
    """
    return attention.shapes(a, q, k, v, scale, causal)


@Kernel
def masked_attention_backward(
    a: Allocator, grad: Array, q: Array, k: Array, v: Array, mask: Array | None, key: int, scale: float, causal: bool,
    p: float,
) -> Three:  # fmt: skip
    """The gradients of `q`, `k` and `v`."""
    return attention_backward.shapes(a, grad, q, k, v, scale, causal)


@Kernel
def lstm(a: Allocator, gates: Array, weight: Array, h0: Array, c0: Array) -> Four:
    """(T, B, 4H), (4H, H), (B, H) and (B, H) to every h, the last c, every c and the activated gates."""
    return a.new(len(gates), *h0.shape), a.new(*h0.shape), a.new(len(gates), *h0.shape), a.new(*gates.shape)


@Kernel
def lstm_backward(a: Allocator, grad: Array, grad_c: Array, weight: Array, c0: Array, cs: Array, gates: Array) -> Three:
    """The gradients of the gates before their activation, of `h0` and of `c0`."""
    return a.new(*gates.shape), a.new(*c0.shape), a.new(*c0.shape)


@Kernel
def gru(a: Allocator, gates: Array, weight: Array, bias: Array | None, h0: Array) -> Two:
    """(T, B, 3H), (3H, H), (3H,) and (B, H) to every h, and whatever backward needs."""
    return a.new(len(gates), *h0.shape), a.new(*gates.shape[:2], 4 * h0.shape[1])


@Kernel
def gru_backward(a: Allocator, grad: Array, weight: Array, h0: Array, hs: Array, saved: Array) -> Three:
    """The gradients of `gates`, of each step's `h @ weight.T + bias`, and of `h0`."""
    return a.new(*hs.shape[:2], len(weight)), a.new(*hs.shape[:2], len(weight)), a.new(*h0.shape)


@Kernel
def rnn(a: Allocator, gates: Array, weight: Array, h0: Array, relu: bool) -> Array:
    """(T, B, H), (H, H) and (B, H) to every h, through tanh or else ReLU."""
    return a.new(*gates.shape)


@Kernel
def rnn_backward(a: Allocator, grad: Array, weight: Array, hs: Array, relu: bool) -> Two:
    """The gradients of `gates` and of `h0`."""
    return a.new(*hs.shape), a.new(*hs.shape[1:])


@Kernel
def dropout(a: Allocator, x: Array, key: int, p: float) -> Array:
    """`x * (1 / (1 - p))` where `Backend.random(key, x.size, float32) >= float32(p)`, and `x * 0` elsewhere."""
    return a.new(*x.shape)


@Kernel
def joint_norm(a: Allocator, *arrays: Array) -> Two:
    """The Euclidean norm of all the elements of contiguous arrays; and it times `CLIP_SHRINK`, for if it overflows."""
    return a.new_wide(), a.new_wide()


@Kernel
def clip(a: Allocator, *operands: Any) -> None:
    """(*arrays, *their `joint_norm`, limit): multiply the arrays in place by `min(limit / (norm + 1e-6), 1)`."""


@Kernel
def blend(a: Allocator, mean: Array, var: Array, new_mean: Array, new_std: Array, *shares: float) -> None:
    """`old * keep + new * gain` of the mean and the variance, in place. `shares` is `keep` and the two gains."""


@Kernel
def adam(a: Allocator, columns: Sequence[Sequence[Array]], step: AdamStep) -> None:
    """Update contiguous parameters, means and squares in place, from the fourth column: their gradients."""


@Kernel
def sgd(a: Allocator, columns: Sequence[Sequence[Array]], step: SgdStep) -> None:
    """Update contiguous parameters and velocities in place, from the third column. Velocities may be absent."""

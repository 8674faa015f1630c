"""The fused kernels that a backend may offer. An op whose kernel is missing runs its decomposition.

Float arguments share one dtype and are never empty. They may have any strides. Results are contiguous, but
that attention's may be laid out as its inputs are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ._interface import Array, Pair, Shape, Window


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


def like_heads(new: Callable[[Shape], Array], x: Array, width: int) -> Array:
    """A new (B, H, T, width) for attention, with the heads inside the positions in memory if `x` has them there."""
    (batch, heads, length, _), strides = x.shape, x.strides
    interleaved = strides[3] == x.itemsize and 0 < strides[1] < strides[2] and not x.flags.c_contiguous
    return new((batch, length, heads, width)).swapaxes(1, 2) if interleaved else new((batch, heads, length, width))


class Kernels(Protocol):
    """A backend that has a forward kernel also has its `_backward`."""

    def mean(self, x: Array, axes: Shape, keepdims: bool) -> Array:
        """The mean over sorted axes. This one is optional, and needs no `_backward`."""

    def product_sum(self, x: Array, y: Array, axes: Shape, keepdims: bool) -> Array:
        """The sum of `x * y` over sorted axes, where `y` broadcasts to `x`. This one is optional too."""

    def linear(self, x: Array, weight: Array, bias: Array | None) -> Array:
        """(..., in), (out, in) and (out,) to `x @ weight.T + bias`."""

    def linear_backward(
        self, grad: Array, x: Array | None, weight: Array | None, of_bias: bool
    ) -> tuple[Array | None, Array | None, Array | None]:
        """The gradients of `x` if `weight` is given, of `weight` if `x` is, and of the bias. This one is optional."""

    def conv(self, x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
        """(N, C, H, W), (O, C / groups, *window.size) and (O,) to (N, O, *window.out)."""

    def conv_backward(
        self, grad: Array, x: Array, weight: Array, window: Window, groups: int, needs: tuple[bool, bool]
    ) -> tuple[Array | None, Array | None]:
        """The gradients of `x` and `weight`, each only if it is needed."""

    def conv_transpose(self, x: Array, weight: Array, window: Window, groups: int, size: Pair) -> Array:
        """What `conv_backward` gives for an input of this size, when its `grad` is `x`. This one is optional."""

    def max_pool(self, x: Array, window: Window) -> tuple[Array, Array]:
        """Each window's maximum, and its int32 place in the H * W plane: the first of ties. NaN wins."""

    def max_pool_backward(self, grad: Array, places: Array, window: Window, size: Pair) -> Array:
        """The gradient of an input whose planes have this size."""

    def batch_norm(self, x: Array, weight: Array, bias: Array, eps: float) -> tuple[Array, Array, Array]:
        """Normalise (N, C, ...) by each channel's own mean and biased variance, and return those too."""

    def batch_norm_backward(
        self, grad: Array, x: Array, weight: Array, mean: Array, variance: Array, eps: float
    ) -> tuple[Array, Array, Array]:
        """The gradients of `x`, `weight` and `bias`."""

    def layer_norm(self, x: Array, weight: Array, bias: Array, eps: float) -> tuple[Array, Array, Array]:
        """Normalise along the last axis, and return each row's mean and biased variance too, both flat."""

    def layer_norm_backward(
        self, grad: Array, x: Array, weight: Array, mean: Array, variance: Array, eps: float
    ) -> tuple[Array, Array, Array]:
        """The gradients of `x`, `weight` and `bias`."""

    def softmax(self, x: Array, log: bool) -> Array:
        """Softmax, or its logarithm, along the last axis."""

    def softmax_backward(self, grad: Array, out: Array, log: bool) -> Array:
        """The gradient of `x`."""

    def softmax_down(self, x: Array, log: bool, axis: int) -> Array:
        """The same along an earlier axis. This one is optional."""

    def softmax_down_backward(self, grad: Array, out: Array, log: bool, axis: int) -> Array:
        """The gradient of `x`."""

    def cross_entropy(self, logits: Array, target: Array, ignore_index: int) -> tuple[Array, Array]:
        """(N, C) and int64 (N,) to each row's loss, 0 where ignored, and the log-probabilities.

        Any other label outside [0, C) is an IndexError.
        """

    def cross_entropy_backward(self, grad: Array, log_probs: Array, target: Array, ignore_index: int) -> Array:
        """The gradient of `logits`, from the (N,) gradient of the losses."""

    def mean_cross_entropy(self, logits: Array, target: Array, ignore_index: int) -> tuple[Array, Array]:
        """As `cross_entropy`, but gives the 0-d mean over the rows that are not ignored."""

    def mean_cross_entropy_backward(self, grad: Array, log_probs: Array, target: Array, ignore_index: int) -> Array:
        """The gradient of `logits`, from the 0-d gradient of the mean."""

    def nll(self, log_probs: Array, target: Array, ignore_index: int, mean: bool) -> Array:
        """The losses of `cross_entropy`, or their mean, from the log-probabilities. This one is optional."""

    def nll_backward(self, grad: Array, target: Array, ignore_index: int, classes: int) -> Array:
        """The gradient of `log_probs`."""

    def attention(self, q: Array, k: Array, v: Array, scale: float, causal: bool) -> Array:
        """`softmax(q @ k.mT * scale) @ v` of (B, H, T, D), (B, H, S, D) and (B, H, S, E)."""

    def attention_backward(
        self, grad: Array, q: Array, k: Array, v: Array, scale: float, causal: bool
    ) -> tuple[Array, Array, Array]:
        """The gradients of `q`, `k` and `v`."""

    def masked_attention(
        self, q: Array, k: Array, v: Array, mask: Array | None, key: int, scale: float, causal: bool, p: float
    ) -> Array:
        """The same, with `dropout` of the weights, and a mask that broadcasts to them. This one is optional.

        A bool mask shows keys, and a float one is added to the scores. A query that sees no key gives zeros.
        """

    def masked_attention_backward(
        self, grad: Array, q: Array, k: Array, v: Array, mask: Array | None, key: int, scale: float, causal: bool,
        p: float,
    ) -> tuple[Array, Array, Array]:  # fmt: skip
        """The gradients of `q`, `k` and `v`."""

    def lstm(self, gates: Array, weight: Array, h0: Array, c0: Array) -> tuple[Array, Array, Array, Array]:
        """(T, B, 4H), (4H, H), (B, H) and (B, H) to every h, the last c, every c and the activated gates."""

    def lstm_backward(
        self, grad_hs: Array, grad_c: Array, weight: Array, c0: Array, cs: Array, activated: Array
    ) -> tuple[Array, Array, Array]:
        """The gradients of `gates`, `h0` and `c0`."""

    def gru(self, gates: Array, weight: Array, bias: Array | None, h0: Array) -> tuple[Array, Array]:
        """(T, B, 3H), (3H, H), (3H,) and (B, H) to every h, and (T, B, 4H) of whatever backward needs."""

    def gru_backward(
        self, grad: Array, weight: Array, h0: Array, hs: Array, activated: Array
    ) -> tuple[Array, Array, Array]:
        """The gradients of `gates`, of each step's `h @ weight.T + bias`, and of `h0`."""

    def rnn(self, gates: Array, weight: Array, h0: Array, relu: bool) -> Array:
        """(T, B, H), (H, H) and (B, H) to every h, through tanh or else ReLU. This one is optional."""

    def rnn_backward(self, grad: Array, weight: Array, hs: Array, relu: bool) -> tuple[Array, Array]:
        """The gradients of `gates` and of `h0`."""

    def dropout(self, x: Array, key: int, p: float) -> Array:
        """`x * (1 / (1 - p))` where `Backend.random(key, x.size, float32) >= float32(p)`, and `x * 0` elsewhere."""

    def normal(self, uniform: Array, angle: Array) -> Array:
        """`sqrt(-2 log(1 - uniform)) cos(angle)` of float64, rounded to float32. This one is optional."""

    def joint_norm(self, *arrays: Array) -> Array:
        """The 0-d Euclidean norm of all the elements of contiguous arrays. This one is optional."""

    def scale(self, *arrays: Array) -> None:
        """Multiply contiguous arrays by the last, which is 0-d, in place. It comes with `joint_norm`."""

    def blend(self, mean: Array, variance: Array, new_mean: Array, new_variance: Array, *shares: float) -> None:
        """`old * keep + new * gain` of both, in place. `shares` is `keep` and the two gains. This one is optional."""

    def adam(
        self, params: Sequence[Array], means: Sequence[Array], squares: Sequence[Array], grads: Sequence[Array],
        step: AdamStep,
    ) -> None:  # fmt: skip
        """Update the contiguous `params`, `means` and `squares` in place."""

    def sgd(self, params: Sequence[Array], velocities: Sequence[Array], grads: Sequence[Array], step: SgdStep) -> None:
        """Update the contiguous `params` and `velocities` in place. Without momentum `velocities` is empty."""

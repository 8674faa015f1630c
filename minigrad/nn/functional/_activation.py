"""Activations and dropout."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._base.caller import warn
from ..._base.errors import ShapeError
from ..._core import dispatch
from ..._tensor import Tensor
from ...ops import _norm
from ...ops._conversion import check_floating, widened
from ...ops._declare import tensor_op, to_float32_on_gpu, to_half
from ...ops._inplace import in_place
from ...ops._pointwise import activation
from ...ops._pointwise.arithmetic import flat
from ...ops._pointwise.elementwise import Elementwise
from ...ops._random import draw
from .._arguments import ArgumentError, DType, check_choice

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@tensor_op()
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`."""
    return input.relu_() if inplace else activation.relu(input)


def _are_numbers(*settings: object) -> bool:
    """Whether a fused form applies. A setting may also be a tensor, which is perhaps learnt."""
    return all(isinstance(setting, int | float) for setting in settings)


@tensor_op()
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`clamp`, with no gradient at the bounds."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} cannot be greater than max_val {max_val}")
    if inplace:
        return hardtanh_(input, min_val, max_val)
    if input.dtype.is_floating_point and _are_numbers(min_val, max_val):
        return activation.hardtanh(input, min_val, max_val)
    return input.masked_fill(input <= min_val, min_val).masked_fill(input >= max_val, max_val)


@tensor_op()
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`hardtanh` between 0 and 6."""
    return hardtanh(input, 0, 6, inplace)


@tensor_op()
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    check_floating("leaky_relu", input)
    if inplace:
        return leaky_relu_(input, negative_slope)
    return activation.leaky_relu(input, negative_slope)


@tensor_op(autocast=to_half, planned=True)
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a tensor of slopes: one, or one for each channel along axis 1."""
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise ShapeError(
            f"prelu: an input of shape {input.shape} takes 1 or {channels} slopes, not {weight.shape}; "
            "its channels lie along dim 1"
        )
    slopes = weight.reshape(() if weight.numel() == 1 else (channels, *[1] * (input.ndim - 2)))
    return input.where(input > 0, input * slopes)


@tensor_op()
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    check_floating("elu", input)
    if inplace:
        return elu_(input, alpha)
    if not _are_numbers(alpha):
        return input.where(input > 0, activation.elu(input, 1) * alpha)
    return activation.elu(input, alpha)


@tensor_op()
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled so that a mean of 0 and a variance of 1 stay as they are."""
    check_floating("selu", input)
    return selu_(input) if inplace else (activation.elu(widened(input), _SELU_ALPHA) * _SELU_SCALE).to(input.dtype)


@tensor_op()
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""
    check_floating("celu", input)
    if not alpha:
        raise ArgumentError("celu: alpha cannot be zero; use relu")
    if inplace:
        return celu_(input, alpha)
    positive = input > 0
    return input.where(positive, ((widened(input).masked_fill(positive, 0) / alpha).expm1() * alpha).to(input.dtype))


@tensor_op()
def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """`leaky_relu` with slopes drawn uniformly from between the bounds in training, and else with their mean."""
    check_floating("rrelu", input)
    if lower > upper:
        raise ArgumentError(f"rrelu: lower {lower} cannot be greater than upper {upper}")
    if inplace:
        return rrelu_(input, lower, upper, training)
    if not training:
        return leaky_relu(input, (lower + upper) / 2)
    return input * (draw.rand_like(input) * (upper - lower) + lower).masked_fill(input > 0, 1)


@tensor_op()
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`input` where it is over the threshold, and `value` elsewhere."""
    return (input.masked_fill_ if inplace else input.masked_fill)(input <= threshold, value)


_HARDSIGMOID_GRAD: Elementwise = Elementwise(
    "hardsigmoid_grad", lambda a, b: np.where(np.abs(b) < 3, a / 6, 0), "fabs(b) < 3 ? a / 6 : 0",
    lambda grad, b: dispatch(_HARDSIGMOID_GRAD, grad, b), flat,
)  # fmt: skip
_HARDSIGMOID = Elementwise(
    "hardsigmoid", lambda a: np.clip(a + 3, 0, 6) / 6, "(a < -3 ? 0 : a > 3 ? 6 : a + 3) / 6",
    lambda grad, a: dispatch(_HARDSIGMOID_GRAD, grad, a), domain="float",
)  # fmt: skip
_HARDSWISH_GRAD: Elementwise = Elementwise(
    "hardswish_grad", lambda a, b: np.where(b <= -3, 0, np.where(b < 3, a * ((2 * b + 3) / 6), a)),
    "b <= -3 ? 0 : b < 3 ? a * ((2 * b + 3) / 6) : a",
    lambda grad, b: dispatch(_HARDSWISH_GRAD, grad, b),
    lambda grad, a, b: dispatch(_HARDSIGMOID_GRAD, grad * a * 2, b),
)  # fmt: skip
_HARDSWISH = Elementwise(
    "hardswish", lambda a: a * (np.clip(a + 3, 0, 6) / 6), "a * ((a < -3 ? 0 : a > 3 ? 6 : a + 3) / 6)",
    lambda grad, a: dispatch(_HARDSWISH_GRAD, grad, a), domain="float",
)  # fmt: skip


@tensor_op()
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(input + 3) / 6`."""
    check_floating("hardsigmoid", input)
    return in_place(hardsigmoid)(input) if inplace else dispatch(_HARDSIGMOID, input)


@tensor_op()
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    check_floating("hardswish", input)
    return in_place(hardswish)(input) if inplace else dispatch(_HARDSWISH, input)


@tensor_op(planned=True)
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input`, with zeros where it is within `lambd` of zero."""
    check_floating("hardshrink", input)
    return input.masked_fill(input.detach().abs() <= lambd, 0)


@tensor_op(planned=True)
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input`, moved towards zero by at most `lambd`."""
    check_floating("softshrink", input)
    if lambd < 0:
        raise ArgumentError(f"softshrink: lambd cannot be negative, got {lambd}")
    return input - input.clamp(-lambd, lambd)


@tensor_op()
def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`."""
    return input - input.tanh()


@tensor_op(planned=True)
def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`."""
    return input / (input.abs() + 1)


@tensor_op(planned=True)
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim` times the sigmoid of the second."""
    check_floating("glu", input)
    if not input.ndim or input.size(dim) % 2:
        raise ShapeError(f"glu: dim {dim} of shape {input.shape} must have an even size, to be halved")
    values, gates = input.chunk(2, dim)
    return values * gates.sigmoid()


# (1 + tanh(u)) / 2 is sigmoid(2 u), and 2 u is x * (_LINEAR + _CUBIC * x * x).
_LINEAR, _CUBIC = math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi)


def _gelu_tanh_slope(a: Any, b: Any) -> Any:
    odds = np.exp(-b * (_LINEAR + _CUBIC * b * b))
    inner = a / (1 + odds) * (1 + odds / (1 + odds) * b * (_LINEAR + 3 * _CUBIC * b * b))
    return np.where(b < -10, 0, np.where(b > 10, a, inner))  # out there the formula ends in inf / inf


def _gelu_tanh_bend(grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
    x = b.clamp(-30, 30)
    u, rate = x * (_LINEAR + _CUBIC * x * x), _LINEAR + 3 * _CUBIC * x * x
    return grad * a * u.sigmoid() * (-u).sigmoid() * (2 * rate + x * (6 * _CUBIC * x - rate * rate * (u / 2).tanh()))


_ODDS = f"exp(-b * ((T){_LINEAR} + (T){_CUBIC} * b * b))"
_GELU_TANH_GRAD: Elementwise = Elementwise(
    "gelu_tanh_grad", _gelu_tanh_slope,
    f"b < -10 ? 0 : b > 10 ? a : a / (1 + {_ODDS}) * "
    f"(1 + {_ODDS} / (1 + {_ODDS}) * b * ((T){_LINEAR} + (T){3 * _CUBIC} * b * b))",
    lambda grad, b: dispatch(_GELU_TANH_GRAD, grad, b), _gelu_tanh_bend,
)  # fmt: skip
_GELU_TANH = Elementwise(
    "gelu_tanh", lambda a: a / (1 + np.exp(-a * (_LINEAR + _CUBIC * a * a))),
    f"a / (1 + exp(-a * ((T){_LINEAR} + (T){_CUBIC} * a * a)))", lambda grad, a: dispatch(_GELU_TANH_GRAD, grad, a),
    domain="float",
)  # fmt: skip


@tensor_op()
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function of `input`, or with "tanh" an approximation of that."""
    check_floating("gelu", input)
    if approximate == "none":
        return activation.gelu(input)
    check_choice("gelu", "approximate", approximate, ("none", "tanh"))
    return dispatch(_GELU_TANH, input)


@tensor_op()
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    check_floating("silu", input)
    return in_place(silu)(input) if inplace else activation.silu(input)


@tensor_op()
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return in_place(mish)(input) if inplace else input * softplus(input).tanh()


@tensor_op()
def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`, without its underflow."""
    check_floating("logsigmoid", input)
    return activation.softplus(input, -1, math.inf)


@tensor_op(autocast=to_float32_on_gpu)
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, and `input` itself where `beta * input` is over the threshold."""
    check_floating("softplus", input)
    if not _are_numbers(beta, threshold):
        scaled = widened(input) * beta
        return input.where(scaled > threshold, (logsigmoid(-scaled) / -beta).to(input.dtype))
    return activation.softplus(input, beta, threshold)


def _chosen_dim(name: str, input: Tensor, dim: int | None) -> int:
    if dim is None:
        dim = 0 if input.ndim in (0, 1, 3) else 1
        warn(f"{name}: no dim was given, so dim={dim} is used for shape {input.shape}; pass dim")
    return dim


@tensor_op()
def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
    return _norm.softmax(input, _chosen_dim("softmax", input, dim), dtype)


@tensor_op()
def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return _norm.log_softmax(input, _chosen_dim("log_softmax", input, dim), dtype)


@tensor_op()
def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType = None) -> Tensor:
    """`softmax(-input)`."""
    return _norm.softmax(-input, _chosen_dim("softmin", input, dim), dtype)


@tensor_op()
def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    """A relaxed draw from the categories along `dim`. With `hard` it is one-hot, and keeps the relaxed gradient."""
    check_floating("gumbel_softmax", logits)
    if eps != 1e-10:
        warn("gumbel_softmax: eps is deprecated, and has no effect")
    x = widened(logits)
    noise = (-draw.rand_like(x).clamp(min=2.0**-60).log()).log()
    soft = _norm.softmax((x - noise) / tau, dim)
    if hard:
        chosen = soft.new_zeros(soft.shape).scatter(dim, soft.argmax(dim, keepdim=True), 1)
        soft = chosen + (soft - soft.detach())
    return soft.to(logits.dtype)


def check_probability(name: str, p: float) -> None:
    """Refuse a dropout rate outside [0, 1]."""
    if not 0 <= p <= 1:
        raise ValueError(f"{name}: the dropout probability must be between 0 and 1, got {p}")


@tensor_op()
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p`, and scale the rest to keep the mean."""
    check_probability("dropout", p)
    if not (training and p):
        return input
    return (in_place(draw.dropout) if inplace else draw.dropout)(input, p)


def _drop_channels(input: Tensor, axes: int, p: float, training: bool, inplace: bool) -> Tensor:
    check_probability("dropout", p)
    if not (training and p):
        return input
    scale = draw.dropout(input.new_ones(input.shape[:axes] + (1,) * (input.ndim - axes)), p)
    return input.mul_(scale) if inplace else input * scale


@tensor_op()
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, L) or (C, L)."""
    if input.ndim not in (2, 3):
        raise ShapeError(f"dropout1d: expected (N, C, L) or (C, L), got shape {input.shape}")
    return _drop_channels(input, input.ndim - 1, p, training, inplace)


@tensor_op()
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, H, W). As in PyTorch, the first two axes are N and C at any rank."""
    if input.ndim < 2:
        raise ShapeError(f"dropout2d: expected (N, C, H, W), got shape {input.shape}; use dropout")
    if input.ndim == 3:
        warn(f"dropout2d: shape {input.shape} is read as (N, C, L); use dropout1d, or add a batch axis to (C, H, W)")
    return _drop_channels(input, 2, p, training, inplace)


@tensor_op()
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, D, H, W) or (C, D, H, W)."""
    if input.ndim not in (4, 5):
        warn(f"dropout3d: shape {input.shape} is read as (C, ...); use dropout, dropout1d or dropout2d")
    return _drop_channels(input, 2 if input.ndim == 5 else 1, p, training, inplace)


def _drop_to_floor(name: str, input: Tensor, axes: int, p: float, training: bool, inplace: bool) -> Tensor:
    check_probability(name, p)
    if not (training and p):
        return input
    check_floating(name, input)
    x, floor = widened(input), -_SELU_ALPHA * _SELU_SCALE
    dropped = draw.draw(x.shape[:axes] + (1,) * (x.ndim - axes), x.dtype, x._backend, None) < p
    gain = ((1 - p) * (1 + p * floor**2)) ** -0.5 if p < 1 else 0
    out = ((x.masked_fill(dropped, floor) - p * floor) * gain).to(input.dtype)
    return input.copy_(out) if inplace else out


@tensor_op()
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Dropout for `selu`: it drops to the least value of that, and keeps a mean of 0 and a variance of 1."""
    return _drop_to_floor("alpha_dropout", input, input.ndim, p, training, inplace)


@tensor_op()
def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """`alpha_dropout` of whole channels of (N, C, ...)."""
    if input.ndim < 2:
        raise ShapeError(f"feature_alpha_dropout: expected (N, C, ...), got shape {input.shape}; use alpha_dropout")
    return _drop_to_floor("feature_alpha_dropout", input, 2, p, training, inplace)


relu_, hardtanh_, leaky_relu_, elu_ = in_place(relu), in_place(hardtanh), in_place(leaky_relu), in_place(elu)
selu_, celu_, rrelu_, threshold_ = in_place(selu), in_place(celu), in_place(rrelu), in_place(threshold)

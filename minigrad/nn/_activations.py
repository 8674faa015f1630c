"""Activations and dropout."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import ClassVar

from .._caller import warn
from .._errors import ShapeError
from .._tensor import Tensor
from ..ops import _activations, _dropout, _softmax
from ..ops._arguments import numpy_keywords
from ..ops._autocast import for_product
from ..ops._reduce import check_floating, widened
from ..ops._write import in_place
from . import init
from ._layer import Device, DType, check_choice, new_parameter, settings
from ._module import Module


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`."""
    return input.relu_() if inplace else _activations.relu(input)


def _are_numbers(*settings: object) -> bool:
    """Whether a fused form applies. A setting may also be a tensor, which is perhaps learnt."""
    return all(isinstance(setting, int | float) for setting in settings)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`clamp`, with no gradient at the bounds."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} cannot be greater than max_val {max_val}")
    if inplace:
        return in_place(hardtanh)(input, min_val, max_val)
    if input.dtype.is_floating_point and _are_numbers(min_val, max_val):
        return _activations.hardtanh(input, min_val, max_val)
    return input.masked_fill(input <= min_val, min_val).masked_fill(input >= max_val, max_val)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`hardtanh` between 0 and 6."""
    return hardtanh(input, 0, 6, inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    check_floating("leaky_relu", input)
    if inplace:
        return in_place(leaky_relu)(input, negative_slope)
    return _activations.leaky_relu(input, negative_slope)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a tensor of slopes: one, or one for each channel along axis 1."""
    input, weight = for_product(input, weight)
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise ShapeError(
            f"prelu: an input of shape {input.shape} takes 1 or {channels} slopes, not {weight.shape}; "
            "its channels lie along dim 1"
        )
    slopes = weight.reshape(() if weight.numel() == 1 else (channels, *[1] * (input.ndim - 2)))
    return input.where(input > 0, input * slopes)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    check_floating("elu", input)
    if inplace:
        return in_place(elu)(input, alpha)
    if not _are_numbers(alpha):
        return input.where(input > 0, _activations.elu(input, 1) * alpha)
    return _activations.elu(input, alpha)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function of `input`, or with "tanh" an approximation of that."""
    check_floating("gelu", input)
    if approximate == "none":
        return _activations.gelu(input)
    check_choice("gelu", "approximate", approximate, ("none", "tanh"))
    x, slope = widened(input), math.sqrt(8 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2 * u)
    return (x * (x * (x.square() * (0.044715 * slope) + slope)).sigmoid()).to(input.dtype)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    check_floating("silu", input)
    return in_place(silu)(input) if inplace else _activations.silu(input)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return in_place(mish)(input) if inplace else input * softplus(input).tanh()


def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`, without its underflow."""
    check_floating("logsigmoid", input)
    return _activations.softplus(input, -1, math.inf)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, and `input` itself where `beta * input` is over the threshold."""
    check_floating("softplus", input)
    if not _are_numbers(beta, threshold):
        scaled = widened(input) * beta
        return input.where(scaled > threshold, (logsigmoid(-scaled) / -beta).to(input.dtype))
    return _activations.softplus(input, beta, threshold)


def _chosen_dim(name: str, input: Tensor, dim: int | None) -> int:
    if dim is None:
        dim = 0 if input.ndim in (0, 1, 3) else 1
        warn(f"{name}: no dim was given, so dim={dim} is used for shape {input.shape}; pass dim")
    return dim


@numpy_keywords
def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
    return _softmax.softmax(input, _chosen_dim("softmax", input, dim), dtype)


@numpy_keywords
def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return _softmax.log_softmax(input, _chosen_dim("log_softmax", input, dim), dtype)


def check_probability(name: str, p: float) -> None:
    """Refuse a dropout rate outside [0, 1]."""
    if not 0 <= p <= 1:
        raise ValueError(f"{name}: the dropout probability must be between 0 and 1, got {p}")


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p`, and scale the rest to keep the mean."""
    check_probability("dropout", p)
    if not (training and p):
        return input
    return (in_place(_dropout.dropout) if inplace else _dropout.dropout)(input, p)


def _drop_channels(input: Tensor, axes: int, p: float, training: bool, inplace: bool) -> Tensor:
    check_probability("dropout", p)
    if not (training and p):
        return input
    scale = _dropout.dropout(input.new_ones(input.shape[:axes] + (1,) * (input.ndim - axes)), p)
    return input.mul_(scale) if inplace else input * scale


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, L) or (C, L)."""
    if input.ndim not in (2, 3):
        raise ShapeError(f"dropout1d: expected (N, C, L) or (C, L), got shape {input.shape}")
    return _drop_channels(input, input.ndim - 1, p, training, inplace)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, H, W). As in PyTorch, the first two axes are N and C at any rank."""
    if input.ndim < 2:
        raise ShapeError(f"dropout2d: expected (N, C, H, W), got shape {input.shape}; use dropout")
    if input.ndim == 3:
        warn(f"dropout2d: shape {input.shape} is read as (N, C, L); use dropout1d, or add a batch axis to (C, H, W)")
    return _drop_channels(input, 2, p, training, inplace)


class _Activation(Module):
    """An activation whose only setting is whether it overwrites its input."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def extra_repr(self) -> str:
        return settings(self, inplace=False)


class ReLU(_Activation):
    """See `functional.relu`."""

    def forward(self, input: Tensor) -> Tensor:
        return relu(input, self.inplace)


class ReLU6(_Activation):
    """See `functional.relu6`."""

    def forward(self, input: Tensor) -> Tensor:
        return relu6(input, self.inplace)


class SiLU(_Activation):
    """See `functional.silu`."""

    def forward(self, input: Tensor) -> Tensor:
        return silu(input, self.inplace)


class Mish(_Activation):
    """See `functional.mish`."""

    def forward(self, input: Tensor) -> Tensor:
        return mish(input, self.inplace)


class Hardtanh(_Activation):
    """See `functional.hardtanh`."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.min_val, self.max_val = min_val, max_val

    def forward(self, input: Tensor) -> Tensor:
        return hardtanh(input, self.min_val, self.max_val, self.inplace)

    def extra_repr(self) -> str:
        return settings(self, "min_val", "max_val", inplace=False)


class LeakyReLU(_Activation):
    """See `functional.leaky_relu`."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: Tensor) -> Tensor:
        return leaky_relu(input, self.negative_slope, self.inplace)

    def extra_repr(self) -> str:
        return settings(self, "negative_slope", inplace=False)


class ELU(_Activation):
    """See `functional.elu`."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return elu(input, self.alpha, self.inplace)

    def extra_repr(self) -> str:
        return settings(self, "alpha", inplace=False)


class PReLU(Module):
    """See `functional.prelu`. The slopes are trained."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25, device: Device = None, dtype: DType = None) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = new_parameter([num_parameters], device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set every slope to `init`."""
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return prelu(input, self.weight)

    def extra_repr(self) -> str:
        return settings(self, "num_parameters")


class GELU(Module):
    """See `functional.gelu`."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return gelu(input, self.approximate)

    def extra_repr(self) -> str:
        return f"approximate={self.approximate!r}"


class Softplus(Module):
    """See `functional.softplus`."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return softplus(input, self.beta, self.threshold)

    def extra_repr(self) -> str:
        return settings(self, "beta", "threshold")


class Sigmoid(Module):
    """`1 / (1 + exp(-input))`."""

    def forward(self, input: Tensor) -> Tensor:
        return input.sigmoid()


class LogSigmoid(Module):
    """See `functional.logsigmoid`."""

    def forward(self, input: Tensor) -> Tensor:
        return logsigmoid(input)


class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, input: Tensor) -> Tensor:
        return input.tanh()


class _AlongDim(Module):
    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def extra_repr(self) -> str:
        return settings(self, "dim")


class Softmax(_AlongDim):
    """See `functional.softmax`."""

    def forward(self, input: Tensor) -> Tensor:
        return softmax(input, self.dim)


class LogSoftmax(_AlongDim):
    """See `functional.log_softmax`."""

    def forward(self, input: Tensor) -> Tensor:
        return log_softmax(input, self.dim)


class _Dropout(Module):
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        check_probability(type(self).__name__, p)
        self.p, self.inplace = p, inplace

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.p, self.training, self.inplace)

    def extra_repr(self) -> str:
        return settings(self, "p", "inplace")


class Dropout(_Dropout):
    """See `functional.dropout`."""

    _function = dropout


class Dropout1d(_Dropout):
    """See `functional.dropout1d`."""

    _function = dropout1d


class Dropout2d(_Dropout):
    """See `functional.dropout2d`."""

    _function = dropout2d

"""Filling tensors with initial values, in place and outside the graph. Each function returns its tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .._base.caller import warn
from .._base.dtypes import finfo, float64
from .._base.errors import ShapeError
from .._base.unknown import refuse_unknown
from .._tensor import Tensor
from ..autograd import no_grad
from ..ops import eye, from_numpy, rand, randn
from ..ops._conversion import check_floating
from ..ops._random.draw import Generator, bounds_in, fill_in_parts_
from ._arguments import check_choice

__all__ = [
    "calculate_gain", "constant_", "dirac_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_",
    "orthogonal_", "sparse_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip

_LINEAR = ("linear", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d")


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights' spread that suits an activation. `param` is the slope of "leaky_relu"."""
    gains = dict.fromkeys((*_LINEAR, "sigmoid"), 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}
    gains["leaky_relu"] = math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    check_choice("calculate_gain", "nonlinearity", nonlinearity, gains)
    return gains[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """Private, but PyTorch programs call it by this name."""
    if tensor.ndim < 2:
        raise ShapeError(f"init: fan-in and fan-out need at least 2 axes, got shape {tensor.shape}; skip the biases")
    taps = math.prod(tensor.shape[2:])
    return tensor.shape[1] * taps, tensor.shape[0] * taps


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with one number."""
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return constant_(tensor, 1)


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with the identity."""
    if tensor.ndim != 2:
        raise ShapeError(f"eye_: expected a matrix, got shape {tensor.shape}")
    return tensor.copy_(eye(*tensor.shape, device=tensor.device))


@no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill the filters of a convolution so that each group passes on as many of its channels as it can."""
    if tensor.ndim not in (3, 4, 5) or groups < 1 or len(tensor) % groups:
        raise ShapeError(f"dirac_: expected 3 to 5 axes, the first a multiple of {groups}, got shape {tensor.shape}")
    if tensor.numel():
        identities = eye(len(tensor) // groups, tensor.shape[1], device=tensor.device).repeat(groups, 1)
        tensor.zero_()[..., *[size // 2 for size in tensor.shape[2:]]].copy_(identities)
    return tensor


@no_grad()
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw from [a, b)."""
    return tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw from a normal distribution."""
    return tensor.normal_(mean, std, generator=generator)


@no_grad()
def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    """Draw from the part of a normal distribution within [a, b]. The bounds are values, not multiples of `std`."""
    check_floating("trunc_normal_", tensor)
    if not (a < b and std > 0):
        raise ValueError(f"trunc_normal_: expected a < b and std > 0, got a={a}, b={b} and std={std}")
    if not a - 2 * std <= mean <= b + 2 * std:
        warn(f"trunc_normal_: the mean {mean} is more than 2 std from [{a}, {b}]; the bounds are not multiples of std")
    low, high = (a - mean) / std, (b - mean) / std
    nearest = min(max(0, low), high)
    # By rejection: from the normal itself if much of it is inside, else from a uniform where the density is not nil.
    wide = math.erf(high / math.sqrt(2)) - math.erf(low / math.sqrt(2)) > 0.6
    cutoff = math.sqrt(nearest**2 + 80)
    low, high = max(low, -cutoff), min(high, cutoff)
    largest = finfo(tensor.dtype).max
    bounds = bounds_in(tensor.dtype, max(a, -largest), math.nextafter(min(b, largest), math.inf))

    def make(shape: Sequence[int]) -> Tensor:
        out = tensor.new_full((math.prod(shape),), math.nan, dtype=float64)
        while size := len(waiting := out.isnan().nonzero()[:, 0]):
            if wide:
                draws = randn(size, generator=generator, dtype=float64, device=tensor.device)
                accepted = (draws >= low) & (draws <= high)
            else:
                draws, height = rand(2, size, generator=generator, dtype=float64, device=tensor.device)
                draws = low + draws * (high - low)
                accepted = height < ((nearest**2 - draws.square()) / 2).exp()
            out[waiting] = draws.where(accepted, math.nan)
        return (out * std + mean).clamp(*bounds).reshape(shape)

    return fill_in_parts_(tensor, make)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / (sum(_calculate_fan_in_and_fan_out(tensor)) or 1))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw uniformly, with variance `2 * gain**2 / (fan_in + fan_out)`."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw normally, with variance `2 * gain**2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0, _xavier_std(tensor, gain), generator)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor)))
    check_choice("init", "mode", mode.lower(), fans)
    return fans[mode.lower()]


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(_calculate_correct_fan(tensor, mode) or 1)


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    """Draw uniformly, with variance `gain**2 / fan`. `a` is the activation's negative slope."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    """Draw normally, with variance `gain**2 / fan`. `a` is the activation's negative slope."""
    return normal_(tensor, 0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Draw `gain` times a matrix with orthonormal rows or columns. Axes after the first count as one."""
    if tensor.ndim < 2:
        raise ShapeError(f"orthogonal_: expected at least 2 axes, got shape {tensor.shape}; skip the biases")
    rows, columns = tensor.flatten(1).shape
    draws = randn(max(rows, columns), min(rows, columns), generator=generator, dtype=float64, device="cpu")
    q, r = np.linalg.qr(draws.numpy())
    q *= np.sign(np.diagonal(r)) * gain  # QR's own choice of signs is not uniform
    return tensor.copy_(from_numpy(q.T if rows < columns else q).reshape(tensor.shape))


@no_grad()
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Draw a matrix normally, and zero this share of each column at random."""
    if tensor.ndim != 2:
        raise ShapeError(f"sparse_: expected a matrix, got shape {tensor.shape}")
    ranks = rand(tensor.shape, generator=generator, dtype=float64, device=tensor.device).argsort(0)
    return tensor.normal_(0, std, generator=generator).masked_fill_(ranks < math.ceil(sparsity * len(tensor)), 0)


# The names that older programs use
constant, dirac, normal, orthogonal, uniform = constant_, dirac_, normal_, orthogonal_, uniform_
kaiming_normal, kaiming_uniform = kaiming_normal_, kaiming_uniform_
xavier_normal, xavier_uniform = xavier_normal_, xavier_uniform_

if not TYPE_CHECKING:
    __getattr__ = refuse_unknown(__name__)

"""Normalisation by a batch's statistics, a sample's, or a vector's length."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from .._dtypes import finfo, float32, int64, promote_types
from .._errors import DTypeError, ShapeError, mismatch
from .._graph import grad_mode
from .._tensor import Tensor
from ..ops import empty
from ..ops._arguments import Dims, broadcast, integers, numpy_keywords
from ..ops._autocast import for_range
from ..ops._convert import cast
from ..ops._normalize import Normalize
from ..ops._reduce import check_floating, widened
from ..ops._updates import track_
from . import init
from ._layer import ArgumentError, Device, DType, Sizes, new_parameter, settings
from ._module import Module


def _checked(name: str, x: Tensor, shape: tuple[int, ...], **others: Tensor | None) -> Tensor:
    """`x` in the dtype of the other tensors, which have this shape. Beside a half-precision `x` they may be float32."""
    check_floating(name, x)
    for argument, other in others.items():
        if other is not None:
            if other._array.shape != shape:
                axis = x.ndim - len(shape) if name in ("layer_norm", "rms_norm") else 1
                raise ShapeError(
                    f"{name}: input shape {x.shape} needs a {argument} of {shape}, not {other.shape}; "
                    f"it must match the input's dim {axis}{' onwards' * (len(shape) > 1)}"
                )
            if other._array.dtype != x._array.dtype and (x := widened(x)).dtype is not other.dtype:
                raise DTypeError(f"{name}: the input is {x.dtype} but the {argument} is {other.dtype}; use .to(dtype)")
    return x


def _normalized(name: str, x: Tensor, size: int, weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
    weight, bias = x.new_ones(size) if weight is None else weight, x.new_zeros(size) if bias is None else bias
    return Normalize(name, float(eps))(x, weight, bias)


def _scale_channels(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    shape = (x.shape[1], *[1] * (x.ndim - 2))
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def _channels(name: str, x: Tensor) -> tuple[int, ...]:
    if x._array.ndim < 2:
        raise ShapeError(f"{name}: expected (N, C, ...), got shape {x.shape}")
    return x._array.shape[1:2]


def batch_norm(
    input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor | None = None,
    bias: Tensor | None = None, training: bool = False, momentum: float | Tensor = 0.1, eps: float = 1e-5,
) -> Tensor:  # fmt: skip
    """Normalise each channel of (N, C, ...): in training by the batch, which also updates the running statistics."""
    if input._array.shape == (0,):
        return input.clone()
    shape = _channels("batch_norm", input)
    x = _checked("batch_norm", input, shape, weight=weight, bias=bias, mean=running_mean, variance=running_var)
    if eps < 0 or (training and not eps):
        raise ValueError(f"batch_norm: eps must be positive, got {eps}")
    if not training:
        if running_mean is None or running_var is None:
            raise ValueError("batch_norm: evaluation needs running_mean and running_var; pass them, or training=True")
        scale = (widened(running_var.detach()) + eps).rsqrt()
        centred = _scale_channels(widened(x), None, -running_mean.detach())
        return cast(_scale_channels(centred, scale if weight is None else scale * weight, bias), input.dtype)
    samples = x._array.size // (shape[0] or 1)
    if samples == 1:
        raise ShapeError(
            f"batch_norm: training needs more than 1 value per channel, got shape {x.shape}; "
            "call eval(), or give the DataLoader drop_last=True"
        )
    out, *statistics = _normalized("batch_norm", x, shape[0], weight, bias, eps)
    if samples:
        with grad_mode(False):
            track_((running_mean, running_var), statistics, momentum, samples)
    return cast(out, input.dtype)


def _last_axes(name: str, x: Tensor, normalized_shape: Sizes) -> tuple[int, ...]:
    shape = normalized_shape if type(normalized_shape) is tuple else integers(name, [normalized_shape])
    if not shape or x._array.shape[-len(shape) :] != shape:
        found = f", but {mismatch(x.shape, (..., *shape))}" if shape else ", which cannot be empty"
        raise ShapeError(f"{name}: an input of shape {x.shape} must end in the normalized_shape {shape}{found}")
    return shape


def layer_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalise each sample over the last axes, which have `normalized_shape`."""
    input, weight, bias = for_range(input, weight, bias)
    shape = _last_axes("layer_norm", input, normalized_shape)
    x = _checked("layer_norm", input, shape, weight=weight, bias=bias)
    if len(shape) == 1:
        return cast(_normalized("layer_norm", x, shape[0], weight, bias, eps)[0], input.dtype)
    weight, bias = [None if other is None else other.flatten() for other in (weight, bias)]
    return layer_norm(input.flatten(-len(shape)), math.prod(shape), weight, bias, eps).reshape(input.shape)


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalise each sample of (N, C, ...) over groups of channels, then scale and shift each channel."""
    input, weight, bias = for_range(input, weight, bias)
    shape = _channels("group_norm", input)
    x = _checked("group_norm", input, shape, weight=weight, bias=bias)
    if num_groups < 1 or shape[0] % num_groups:
        raise ShapeError(f"group_norm: num_groups={num_groups} must divide the channels of shape {x.shape}, dim 1")
    size = math.prod(x.shape[1:]) // num_groups
    out = _normalized("layer_norm", widened(x).reshape(len(x) * num_groups, size), size, None, None, eps)[0]
    return cast(_scale_channels(out.reshape(x.shape), weight, bias), input.dtype)


def rms_norm(input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Divide by the root mean square over the last axes. `eps` defaults to that of the working dtype."""
    input, weight = for_range(input, weight)
    shape = _last_axes("rms_norm", input, normalized_shape)
    x = widened(_checked("rms_norm", input, shape, weight=weight))
    power = x.square().mean(tuple(range(-len(shape), 0)), keepdim=True)
    out = x * (power + (finfo(x.dtype).eps if eps is None else eps)).rsqrt()
    return cast(out if weight is None else out * weight, input.dtype)


@numpy_keywords
def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the `p`-norm along `dim`, or by `eps` if that is larger."""
    check_floating("normalize", input)
    x = widened(input)
    return cast(x / x.norm(p, dim, keepdim=True).clamp(min=eps), input.dtype)


@numpy_keywords
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`, after broadcasting. No length counts as less than `eps`."""
    shape, dtype = broadcast("cosine_similarity", x1.shape, x2.shape), promote_types(x1.dtype, x2.dtype)
    a, b = [normalize(widened(x.to(dtype)).expand(shape), 2, dim, eps) for x in (x1, x2)]
    return (a * b).sum(dim).to(dtype)


class _Norm(Module):
    """A normalisation with a trained scale and shift, each of which may be None."""

    def __init__(self, shape: Sequence[int], eps: Any, affine: bool, bias: bool, device: Device, dtype: DType) -> None:
        super().__init__()
        self.eps = eps
        self.register_parameter("weight", new_parameter(shape if affine else None, device, dtype))
        self.register_parameter("bias", new_parameter(shape if affine and bias else None, device, dtype))

    def reset_parameters(self) -> None:
        """Set the scale to 1 and the shift to 0."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class _BatchNorm(_Norm):
    _ranks: ClassVar[tuple[int, ...]]
    _optional_state = ("num_batches_tracked",)  # many published checkpoints predate it

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True,
        track_running_stats: bool = True, device: Device = None, dtype: DType = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__([num_features], eps, affine, bias, device, dtype)
        self.num_features, self.momentum, self.affine = num_features, momentum, affine
        self.track_running_stats = tracked = track_running_stats
        for name in "running_mean", "running_var":
            self.register_buffer(name, empty(num_features, device=device, dtype=dtype) if tracked else None)
        self.register_buffer("num_batches_tracked", empty((), device=device, dtype=int64) if tracked else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        """Forget the batches seen so far, and set the scale to 1 and the shift to 0."""
        self.reset_running_stats()
        super().reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        if input._array.ndim not in self._ranks:
            ranks = " or ".join(f"{rank}-D" for rank in self._ranks)
            raise ShapeError(f"{type(self).__name__}: expected a {ranks} input, (N, C, ...), got shape {input.shape}")
        mean, variance, momentum, seen = self.running_mean, self.running_var, self.momentum, None
        if self.training and not self.track_running_stats:
            mean = variance = None
        elif self.training and (seen := self.num_batches_tracked) is not None and momentum is None:
            momentum = 1 / (seen + 1).to(promote_types(input.dtype, float32))  # a tensor, so that nothing waits for it
        by_batch, momentum = self.training or (mean is None and variance is None), 0 if momentum is None else momentum
        out = batch_norm(input, mean, variance, self.weight, self.bias, by_batch, momentum, self.eps)
        if seen is not None:
            seen.add_(1)
        return out

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, {settings(self, 'eps', 'momentum', 'affine')}, bias={self.bias is not None}, "
            f"track_running_stats={self.track_running_stats}"
        )


class BatchNorm1d(_BatchNorm):
    """`functional.batch_norm` of (N, C) or (N, C, L). With `momentum=None` every batch counts equally."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`functional.batch_norm` of (N, C, H, W). With `momentum=None` every batch counts equally."""

    _ranks = (4,)


class InstanceNorm2d(_BatchNorm):
    """Normalises each channel of each image by itself. It keeps no running statistics."""

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = False,
        track_running_stats: bool = False, device: Device = None, dtype: DType = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        if track_running_stats:
            raise ArgumentError("InstanceNorm2d: track_running_stats is not supported; BatchNorm2d keeps statistics")
        super().__init__(num_features, eps, momentum, affine, False, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in (3, 4) or input.shape[-2:] == (1, 1):
            raise ShapeError(f"InstanceNorm2d: expected ([N,] C, H, W) of more than one pixel, got shape {input.shape}")
        out = group_norm(input if input.ndim == 4 else input[None], input.shape[-3], self.weight, self.bias, self.eps)
        return out if input.ndim == 4 else out.squeeze(0)


class LayerNorm(_Norm):
    """See `functional.layer_norm`."""

    def __init__(
        self, normalized_shape: Sizes, eps: float = 1e-5, elementwise_affine: bool = True, bias: bool = True,
        device: Device = None, dtype: DType = None,
    ) -> None:  # fmt: skip
        shape = integers("LayerNorm", [normalized_shape])
        super().__init__(shape, eps, elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.elementwise_affine = shape, elementwise_affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {settings(self, 'eps', 'elementwise_affine')}, bias={self.bias is not None}"


class RMSNorm(_Norm):
    """See `functional.rms_norm`."""

    def __init__(
        self, normalized_shape: Sizes, eps: float | None = None, elementwise_affine: bool = True, device: Device = None,
        dtype: DType = None,
    ) -> None:  # fmt: skip
        shape = integers("RMSNorm", [normalized_shape])
        super().__init__(shape, eps, elementwise_affine, False, device, dtype)
        self.normalized_shape, self.elementwise_affine = shape, elementwise_affine
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {settings(self, 'eps', 'elementwise_affine')}"


class GroupNorm(_Norm):
    """See `functional.group_norm`."""

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True, device: Device = None,
        dtype: DType = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        if num_groups < 1 or num_channels % num_groups:
            raise ShapeError(f"GroupNorm: num_groups={num_groups} must divide num_channels={num_channels}")
        super().__init__([num_channels], eps, affine, bias, device, dtype)
        self.num_groups, self.num_channels, self.affine = num_groups, num_channels, affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        shown = settings(self, "eps", "affine")
        return f"{self.num_groups}, {self.num_channels}, {shown}, bias={self.bias is not None}"

"""Padding and resizing layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from ..._tensor import Tensor
from .. import functional as F
from .._arguments import Sizes, per_axis
from .._module import Module
from . import settings


class Upsample(Module):
    """See `functional.interpolate`."""

    def __init__(
        self, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None, mode: str = "nearest",
        align_corners: bool | None = None, recompute_scale_factor: bool | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if isinstance(scale_factor, Sequence):
            scale_factor = tuple(map(float, scale_factor))
        elif scale_factor is not None:
            scale_factor = float(scale_factor)
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )

    def extra_repr(self) -> str:
        target = f"size={self.size}" if self.scale_factor is None else f"scale_factor={self.scale_factor}"
        return f"{target}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    """`Upsample` in mode "nearest"."""

    def __init__(self, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """`Upsample` in mode "bilinear", with the corners aligned."""

    def __init__(self, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)


class _PadNd(Module):
    _axes: ClassVar[int]
    _mode: ClassVar[str]
    value = 0.0

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        amounts = len(padding) if isinstance(padding, Sequence) else 2 * self._axes  # PyTorch takes any pairs
        self.padding = per_axis(type(self).__name__, "padding", padding, amounts)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPadNd(_PadNd):
    _mode = "constant"

    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return settings(self, "padding", "value")


class _ZeroPadNd(_ConstantPadNd):
    extra_repr = _PadNd.extra_repr

    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding, 0.0)


class _ReflectionPadNd(_PadNd):
    _mode = "reflect"


class _ReplicationPadNd(_PadNd):
    _mode = "replicate"


class _CircularPadNd(_PadNd):
    _mode = "circular"


class ConstantPad1d(_ConstantPadNd):
    """`functional.pad` with a value: by one size, or by (left, right)."""

    _axes = 1


class ConstantPad2d(_ConstantPadNd):
    """`functional.pad` with a value: by one size, or by (left, right, top, bottom)."""

    _axes = 2


class ConstantPad3d(_ConstantPadNd):
    """`functional.pad` with a value: by one size, or by (left, right, top, bottom, front, back)."""

    _axes = 3


class ZeroPad1d(_ZeroPadNd, ConstantPad1d):
    """`functional.pad` with zeros: by one size, or by (left, right)."""


class ZeroPad2d(_ZeroPadNd, ConstantPad2d):
    """`functional.pad` with zeros: by one size, or by (left, right, top, bottom)."""


class ZeroPad3d(_ZeroPadNd, ConstantPad3d):
    """`functional.pad` with zeros: by one size, or by (left, right, top, bottom, front, back)."""


class ReflectionPad1d(_ReflectionPadNd):
    """`functional.pad` with a mirror image: by one size, or by (left, right)."""

    _axes = 1


class ReflectionPad2d(_ReflectionPadNd):
    """`functional.pad` with a mirror image: by one size, or by (left, right, top, bottom)."""

    _axes = 2


class ReflectionPad3d(_ReflectionPadNd):
    """`functional.pad` with a mirror image: by one size, or by (left, right, top, bottom, front, back)."""

    _axes = 3


class ReplicationPad1d(_ReplicationPadNd):
    """`functional.pad` with copies of the edge: by one size, or by (left, right)."""

    _axes = 1


class ReplicationPad2d(_ReplicationPadNd):
    """`functional.pad` with copies of the edge: by one size, or by (left, right, top, bottom)."""

    _axes = 2


class ReplicationPad3d(_ReplicationPadNd):
    """`functional.pad` with copies of the edge: by one size, or by (left, right, top, bottom, front, back)."""

    _axes = 3


class CircularPad1d(_CircularPadNd):
    """`functional.pad` with the opposite side: by one size, or by (left, right)."""

    _axes = 1


class CircularPad2d(_CircularPadNd):
    """`functional.pad` with the opposite side: by one size, or by (left, right, top, bottom)."""

    _axes = 2


class CircularPad3d(_CircularPadNd):
    """`functional.pad` with the opposite side: by one size, or by (left, right, top, bottom, front, back)."""

    _axes = 3


class PixelShuffle(Module):
    """See `functional.pixel_shuffle`."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_shuffle(input, self.upscale_factor)

    def extra_repr(self) -> str:
        return settings(self, "upscale_factor")


class PixelUnshuffle(Module):
    """See `functional.pixel_unshuffle`."""

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_unshuffle(input, self.downscale_factor)

    def extra_repr(self) -> str:
        return settings(self, "downscale_factor")


class ChannelShuffle(Module):
    """See `functional.channel_shuffle`."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return F.channel_shuffle(input, self.groups)

    def extra_repr(self) -> str:
        return settings(self, "groups")

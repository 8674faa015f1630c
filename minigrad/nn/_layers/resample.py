"""Padding and resizing layers."""

from __future__ import annotations

from collections.abc import Sequence

from ..._base.errors import ShapeError
from ..._tensor import Tensor
from .. import functional as F
from .._arguments import Sizes, per_axis
from .._module import Module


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


class _Pad2d(Module):
    _mode: str

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = per_axis(type(self).__name__, "padding", padding, 4)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class ZeroPad2d(_Pad2d):
    """`functional.pad` with zeros: by one size, or by (left, right, top, bottom)."""

    _mode = "constant"


class ReflectionPad2d(_Pad2d):
    """`functional.pad` with a mirror image: by one size, or by (left, right, top, bottom)."""

    _mode = "reflect"


class PixelShuffle(Module):
    """Spreads (..., C * r * r, H, W) out to (..., C, H * r, W * r), where r is `upscale_factor`."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        r = self.upscale_factor
        if input.ndim < 3 or r < 1 or input.shape[-3] % (r * r):
            raise ShapeError(f"PixelShuffle: expected (..., C * {r} * {r}, H, W), got shape {input.shape}")
        *batch, channels, height, width = input.shape
        blocks = input.unflatten(-3, (channels // (r * r), r, r)).movedim((-4, -3), (-3, -1))
        return blocks.reshape(*batch, channels // (r * r), height * r, width * r, copy=True)

    def extra_repr(self) -> str:
        return f"upscale_factor={self.upscale_factor}"

"""The transforms that do the same in every call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._base import dtypes
from . import functional as F
from ._convert import Picture
from ._geometry import BILINEAR, Fill, Interpolation, InterpolationMode, Sizes, pair
from ._transform import Params, Transform


class ToTensor(Transform):
    """A PIL image or an (H, W, C) array as a (C, H, W) tensor. Bytes become floats in [0, 1]."""

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.to_tensor(inpt)


class PILToTensor(Transform):
    """A PIL image as a (C, H, W) tensor, with its values as they are."""

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.pil_to_tensor(inpt)


class ToPILImage(Transform):
    """A (C, H, W) tensor or an (H, W, C) array as a PIL image."""

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.to_pil_image(inpt, self.mode)


class ConvertImageDtype(Transform):
    """A tensor in another dtype, scaled so that white stays white."""

    def __init__(self, dtype: dtypes.dtype = dtypes.float32) -> None:
        super().__init__()
        self.dtype = dtype

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.convert_image_dtype(inpt, self.dtype)


class Normalize(Transform):
    """`(image - mean) / std`, channel by channel."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> None:
        super().__init__()
        self.mean, self.std, self.inplace = mean, std, inplace

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.normalize(inpt, self.mean, self.std, self.inplace)


class Resize(Transform):
    """Resize to (height, width), or so that the shorter side has one size and the longer at most `max_size`."""

    def __init__(
        self, size: Sizes | None, interpolation: Interpolation = BILINEAR, max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:  # fmt: skip
        super().__init__()
        self.size, self.interpolation = size, InterpolationMode(interpolation)
        self.max_size, self.antialias = max_size, antialias

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.resize(inpt, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    """The middle of the image, padded with black if that is smaller."""

    def __init__(self, size: Sizes) -> None:
        super().__init__()
        self.size = pair(type(self).__name__, size)

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.center_crop(inpt, self.size)


class FiveCrop(CenterCrop):
    """A tuple of the four corners and the middle."""

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.five_crop(inpt, self.size)


class TenCrop(Transform):
    """`FiveCrop` of the image and of its mirror image."""

    def __init__(self, size: Sizes, vertical_flip: bool = False) -> None:
        super().__init__()
        self.size, self.vertical_flip = size, vertical_flip

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.ten_crop(inpt, self.size, self.vertical_flip)


class Pad(Transform):
    """Pad by one amount, by (left and right, top and bottom), or by (left, top, right, bottom)."""

    def __init__(self, padding: Sizes, fill: Fill = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.pad(inpt, self.padding, self.fill, self.padding_mode)


class Grayscale(Transform):
    """The brightness, as one channel or as three equal ones."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.rgb_to_grayscale(inpt, self.num_output_channels)

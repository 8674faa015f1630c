"""The transforms that draw their arguments. Those with `get_params` let a script give two images the same."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from ... import ops
from ..._base.errors import ShapeError
from . import functional as F
from ._convert import Picture, is_pillow, per_channel
from ._geometry import BILINEAR, NEAREST, Fill, Interpolation, InterpolationMode, Sizes, listed, pair, sides
from ._transform import Params, Sometimes, Transform, below, shuffled, uniform

Range: TypeAlias = Sequence[float]
_TRIES = 10  # at drawing a rectangle that fits


def _range(name: str, value: Any, center: float = 0, least: float = -math.inf, most: float = math.inf) -> Range:
    """(low, high), from that or from how far both lie from the centre."""
    bounds = listed(value)
    if len(bounds) == 1:
        bounds = [max(center - bounds[0], least), center + bounds[0]]
    if len(bounds) != 2 or not least <= bounds[0] <= bounds[1] <= most:
        raise ValueError(f"{name} must be a number or (low, high), in order and within [{least}, {most}]; got {value}")
    return float(bounds[0]), float(bounds[1])


def _placed(rows: int, columns: int, height: int, width: int) -> tuple[int, ...]:
    """(top, left, height, width), anywhere in the rows and columns."""
    if height > rows or width > columns:
        raise ShapeError(f"RandomCrop: {height, width} is larger than the image, {rows, columns}; pass pad_if_needed")
    return below(rows - height + 1), below(columns - width + 1), height, width


def _rectangle(area: int, scale: Range, ratio: Range) -> tuple[int, int]:
    """Two sides that cover a random share of an area. `ratio` bounds the second over the first."""
    covered, aspect = area * uniform(*scale), math.exp(uniform(*map(math.log, ratio)))
    return round(math.sqrt(covered / aspect)), round(math.sqrt(covered * aspect))


class RandomHorizontalFlip(Sometimes):
    """Swap left and right, with probability `p`."""

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.hflip(inpt)


class RandomVerticalFlip(Sometimes):
    """Swap top and bottom, with probability `p`."""

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.vflip(inpt)


class RandomInvert(Sometimes):
    """The negative, with probability `p`."""

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.invert(inpt)


class RandomAutocontrast(Sometimes):
    """Stretch each channel from black to white, with probability `p`."""

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.autocontrast(inpt)


class RandomEqualize(Sometimes):
    """Flatten each channel's histogram, with probability `p`."""

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.equalize(inpt)


class RandomGrayscale(Sometimes):
    """Greys in as many channels, with probability `p`."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.rgb_to_grayscale(inpt, F.get_image_num_channels(inpt))


class RandomSolarize(Sometimes):
    """Invert the values from a threshold up, with probability `p`."""

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = threshold

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.solarize(inpt, self.threshold)


class RandomPosterize(Sometimes):
    """Keep the top bits of each byte, with probability `p`."""

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self.bits = bits

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.posterize(inpt, self.bits)


class RandomAdjustSharpness(Sometimes):
    """Blur for a factor below 1 and sharpen for one above, with probability `p`."""

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = sharpness_factor

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.adjust_sharpness(inpt, self.sharpness_factor)


class RandomCrop(Transform):
    """A rectangle at a random place, after any padding."""

    def __init__(
        self, size: Sizes, padding: Sizes | None = None, pad_if_needed: bool = False, fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:  # fmt: skip
        super().__init__()
        self.size, self.padding, self.pad_if_needed = pair("RandomCrop", size), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    @staticmethod
    def get_params(img: Picture, output_size: Sequence[int]) -> tuple[int, ...]:
        """(top, left, height, width)."""
        return _placed(*F.get_dimensions(img)[1:], *output_size)

    def make_params(self, flat_inputs: list[Any]) -> Params:
        _, height, width = F.get_dimensions(flat_inputs[0])
        left, top, right, bottom = sides(0 if self.padding is None else self.padding)
        height, width = top + height + bottom, left + width + right
        y, x = (max(self.size[0] - height, 0), max(self.size[1] - width, 0)) if self.pad_if_needed else (0, 0)
        border = left + x, top + y, right + x, bottom + y
        return {"border": border, "box": _placed(height + 2 * y, width + 2 * x, *self.size)}

    def transform(self, inpt: Picture, params: Params) -> Any:
        border, (top, left, height, width) = params["border"], params["box"]
        if not any(border) or (self.fill, self.padding_mode) == (0, "constant"):  # a crop pads with black itself
            return F.crop(inpt, top - border[1], left - border[0], height, width)
        return F.crop(F.pad(inpt, border, self.fill, self.padding_mode), top, left, height, width)


class RandomResizedCrop(Transform):
    """A rectangle with a random share of the area and a random ratio of width to height, resized."""

    def __init__(
        self, size: Sizes, scale: Range = (0.08, 1.0), ratio: Range = (3 / 4, 4 / 3),
        interpolation: Interpolation = BILINEAR, antialias: bool | None = True,
    ) -> None:  # fmt: skip
        super().__init__()
        self.size, self.scale, self.ratio = pair("RandomResizedCrop", size), scale, ratio
        self.interpolation, self.antialias = InterpolationMode(interpolation), antialias

    @staticmethod
    def get_params(img: Picture, scale: Range, ratio: Range) -> tuple[int, ...]:
        """(top, left, height, width). If none fits, the largest in the middle that has such a ratio."""
        _, rows, columns = F.get_dimensions(img)
        for _ in range(_TRIES):
            height, width = _rectangle(rows * columns, scale, ratio)
            if 0 < height <= rows and 0 < width <= columns:
                return _placed(rows, columns, height, width)
        height, width = min(rows, round(columns / min(ratio))), min(columns, round(rows * max(ratio)))
        return (rows - height) // 2, (columns - width) // 2, height, width

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"box": self.get_params(flat_inputs[0], self.scale, self.ratio)}

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.resize(F.crop(inpt, *params["box"]), self.size, self.interpolation, antialias=self.antialias)


class RandomErasing(Sometimes):
    """With probability `p`, write `value` over a rectangle of a tensor: a colour, or normal noise for "random"."""

    def __init__(
        self, p: float = 0.5, scale: Range = (0.02, 0.33), ratio: Range = (0.3, 3.3), value: Any = 0,
        inplace: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(p)
        if isinstance(value, str) and value != "random":
            raise ValueError(f"RandomErasing: value must be numbers or 'random', not {value!r}")
        self.scale, self.ratio = _range("RandomErasing: scale", scale, 0, 0, 1), ratio
        self.value, self.inplace = value, inplace

    def make_params(self, flat_inputs: list[Any]) -> Params:
        channels, rows, columns = F.get_dimensions(img := flat_inputs[0])
        if is_pillow("RandomErasing", img):
            raise TypeError("RandomErasing: expected a Tensor, got a PIL image; put ToTensor first")
        for _ in range(_TRIES):
            width, height = _rectangle(rows * columns, self.scale, self.ratio)
            if height < rows and width < columns:
                noisy = isinstance(self.value, str)
                color = ops.randn(channels, height, width) if noisy else per_channel("RandomErasing", self.value, img)
                return dict(zip("ijhw", _placed(rows, columns, height, width)), v=color)
        return {}

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.erase(inpt, **params, inplace=self.inplace) if params else inpt


class RandomRotation(Transform):
    """Turn by an angle between (low, high) degrees, or up to `degrees` either way."""

    def __init__(
        self, degrees: float | Range, interpolation: Interpolation = NEAREST, expand: bool = False,
        center: Sequence[float] | None = None, fill: Fill = 0,
    ) -> None:  # fmt: skip
        super().__init__()
        self.degrees, self.interpolation = _range("RandomRotation: degrees", degrees), InterpolationMode(interpolation)
        self.expand, self.center, self.fill = expand, center, fill

    @staticmethod
    def get_params(degrees: Range) -> float:
        """An angle."""
        return uniform(*degrees)

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"angle": self.get_params(self.degrees)}

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.rotate(inpt, params["angle"], self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(Transform):
    """A random turn, shift, scaling and shear. `translate` has the largest shifts, as shares of (width, height)."""

    def __init__(
        self, degrees: float | Range, translate: Range | None = None, scale: Range | None = None,
        shear: float | Range | None = None, interpolation: Interpolation = NEAREST, fill: Fill = 0,
        center: Sequence[float] | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if translate is not None and (len(translate) != 2 or not all(0 <= share <= 1 for share in translate)):
            raise ValueError(f"RandomAffine: translate must be two shares in [0, 1], got {translate}")
        self.degrees, self.translate, self.scale = _range("RandomAffine: degrees", degrees), translate, scale
        self.shear = listed(shear) if len(listed(shear)) == 4 else _range("RandomAffine: shear", shear or 0)
        self.interpolation, self.fill, self.center = InterpolationMode(interpolation), fill, center

    @staticmethod
    def get_params(
        degrees: Range, translate: Range | None, scale_ranges: Range | None, shears: Range | None,
        img_size: Sequence[int],
    ) -> tuple[float, tuple[int, ...], float, tuple[float, float]]:  # fmt: skip
        """(angle, translate, scale, shear), for an image of (width, height)."""
        shifts = tuple(round(uniform(-share, share) * side) for share, side in zip(translate or (0, 0), img_size))
        bounds = [*(shears or ()), 0, 0, 0, 0]
        return (
            uniform(*degrees),
            shifts,
            uniform(*scale_ranges or (1, 1)),
            (uniform(*bounds[:2]), uniform(*bounds[2:4])),
        )

    def make_params(self, flat_inputs: list[Any]) -> Params:
        drawn = self.get_params(self.degrees, self.translate, self.scale, self.shear, F.get_image_size(flat_inputs[0]))
        return dict(zip(("angle", "translate", "scale", "shear"), drawn))

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.affine(inpt, **params, interpolation=self.interpolation, fill=self.fill, center=self.center)


class RandomPerspective(Sometimes):
    """With probability `p`, move each corner inwards, by up to `distortion_scale` of the way to the middle."""

    def __init__(
        self, distortion_scale: float = 0.5, p: float = 0.5, interpolation: Interpolation = BILINEAR, fill: Fill = 0,
    ) -> None:  # fmt: skip
        super().__init__(p)
        self.distortion_scale, self.interpolation, self.fill = distortion_scale, InterpolationMode(interpolation), fill

    def make_params(self, flat_inputs: list[Any]) -> Params:
        width, height = size = F.get_image_size(flat_inputs[0])
        corners = [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]]
        reach = [int(self.distortion_scale * (side // 2)) + 1 for side in size]
        moved = [[abs(place - below(most)) for place, most in zip(corner, reach)] for corner in corners]
        return {"startpoints": corners, "endpoints": moved}

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.perspective(inpt, **params, interpolation=self.interpolation, fill=self.fill)


class ColorJitter(Transform):
    """Change brightness, contrast, saturation and hue in a random order, by up to so much or within (low, high)."""

    def __init__(
        self, brightness: float | Range | None = 0, contrast: float | Range | None = 0,
        saturation: float | Range | None = 0, hue: float | Range | None = 0,
    ) -> None:  # fmt: skip
        super().__init__()
        self.brightness = _range("ColorJitter: brightness", brightness, 1, 0) if brightness else None
        self.contrast = _range("ColorJitter: contrast", contrast, 1, 0) if contrast else None
        self.saturation = _range("ColorJitter: saturation", saturation, 1, 0) if saturation else None
        self.hue = _range("ColorJitter: hue", hue, 0, -0.5, 0.5) if hue else None

    @staticmethod
    def get_params(
        brightness: Range | None, contrast: Range | None, saturation: Range | None, hue: Range | None
    ) -> tuple[Any, ...]:
        """The order of the four changes, then the factor of each or None."""
        return shuffled(range(4)), *(bounds and uniform(*bounds) for bounds in (brightness, contrast, saturation, hue))

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"drawn": self.get_params(self.brightness, self.contrast, self.saturation, self.hue)}

    def transform(self, inpt: Picture, params: Params) -> Any:
        order, *factors = params["drawn"]
        for index in order:
            if factors[index] is not None:
                adjust = (F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue)[index]
                inpt = adjust(inpt, factors[index])
        return inpt


class GaussianBlur(Transform):
    """Blur with a sigma that is given, or drawn from (low, high)."""

    def __init__(self, kernel_size: Sizes, sigma: float | Range = (0.1, 2.0)) -> None:
        super().__init__()
        self.kernel_size = pair("GaussianBlur", kernel_size)
        self.sigma = _range("GaussianBlur: sigma", sigma if len(listed(sigma)) > 1 else listed(sigma) * 2, least=0)

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"sigma": uniform(*self.sigma)}

    def transform(self, inpt: Picture, params: Params) -> Any:
        return F.gaussian_blur(inpt, self.kernel_size, params["sigma"])

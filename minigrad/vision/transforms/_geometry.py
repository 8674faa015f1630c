"""Functions that move pixels: resizes, crops, flips, padding and warps."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from PIL import Image, ImageOps

from ... import ops
from ..._base import dtypes
from ..._base.errors import ShapeError
from ..._tensor import Tensor
from ...nn import functional as F
from ._convert import Picture, as_floats, get_dimensions, is_pillow, is_plain, per_channel, restored


class InterpolationMode(enum.Enum):
    """How to find a value between pixels."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"

    @classmethod
    def _missing_(cls, value: object) -> InterpolationMode | None:
        return cls[Image.Resampling(value).name] if isinstance(value, int) else None  # such as Image.BICUBIC


Interpolation: TypeAlias = InterpolationMode | str | int
Sizes: TypeAlias = int | Sequence[int]
Fill: TypeAlias = float | Sequence[float] | None
NEAREST, BILINEAR = InterpolationMode.NEAREST, InterpolationMode.BILINEAR


def _pillow_filter(interpolation: Interpolation) -> Image.Resampling:
    return Image.Resampling[InterpolationMode(interpolation).name.removesuffix("_EXACT")]


def _pillow_color(fill: Any, img: Image.Image) -> Any:
    values = list(fill) if isinstance(fill, Sequence) else [fill or 0]
    values = [value if img.mode == "F" else int(value) for value in values]
    if len(values) not in (1, bands := len(img.getbands())):
        raise ShapeError(f"fill: got {len(values)} values for an image of mode {img.mode}")
    return values[0] if bands == 1 else tuple(values * (bands // len(values)))


def listed(values: Any) -> list[Any]:
    """A sequence, or a single number, as a list."""
    if isinstance(values, list | tuple):
        return list(values)
    return [values] if type(values) is int else np.ravel(values).tolist()


def pair(name: str, size: Any) -> tuple[int, int]:
    """Two sizes from one or two."""
    if len(sizes := listed(size)) not in (1, 2) or min(sizes) < 1:
        raise ValueError(f"{name}: expected one or two positive sizes, got {size}")
    return int(sizes[0]), int(sizes[-1])


def sides(padding: Sizes) -> tuple[int, ...]:
    """(left, top, right, bottom) from one, two or four amounts."""
    if len(amounts := listed(padding)) not in (1, 2, 4):
        raise ValueError(f"pad: expected 1, 2 or 4 amounts, got {padding}")
    return tuple(map(int, amounts * (4 // len(amounts))))


def resize(
    img: Picture, size: Sizes | None, interpolation: Interpolation = BILINEAR, max_size: int | None = None,
    antialias: bool | None = True,
) -> Picture:  # fmt: skip
    """Resize to (height, width), or so that the shorter side has one size and the longer at most `max_size`."""
    _, height, width = get_dimensions(img)
    new = pair("resize", max_size if size is None else size)
    if len(listed(size)) == 1:
        short, long = sorted((height, width))
        fit = new[0], int(new[0] * long / short)
        if max_size is not None and size is not None and max_size <= new[0]:
            raise ValueError(f"resize: max_size must be above the size {size}, got {max_size}")
        if max_size is not None and (size is None or fit[1] > max_size):
            fit = int(max_size * fit[0] / fit[1]), max_size
        new = fit if height < width else fit[::-1]
    elif max_size is not None:
        raise ValueError(f"resize: max_size needs one size, for the shorter side, not {size}")
    if new == (height, width):
        return img
    if is_pillow("resize", img):
        return img.resize(new[::-1], _pillow_filter(interpolation))
    mode = InterpolationMode(interpolation).value
    smooth = bool(antialias) and not mode.startswith("nearest")
    if smooth and img.dtype in (dtypes.uint8, dtypes.float32) and img.numel() and is_plain(img):
        # Pillow has the same filters, and is many times quicker. In bytes it would clip a cubic's first pass.
        planes = (img if mode == "bilinear" else img.float()).numpy().reshape(-1, height, width)
        out = ops.from_numpy(np.stack([resize(Image.fromarray(plane), new, mode) for plane in planes]))
        return out.reshape(*img.shape[:-2], *new) if out.dtype is img.dtype else restored(out, img)
    return restored(F.interpolate(as_floats(img), new, mode=mode, antialias=smooth), img)


def pad(img: Picture, padding: Sizes, fill: Fill = 0, padding_mode: str = "constant") -> Picture:
    """Pad by one amount, by (left and right, top and bottom), or by (left, top, right, bottom). Negatives crop."""
    if padding_mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(f"pad: padding_mode must be constant, edge, reflect or symmetric, not {padding_mode!r}")
    left, top, right, bottom = border = sides(padding)
    _, height, width = get_dimensions(img)
    if min(border) < 0:
        x, y = max(-left, 0), max(-top, 0)
        img = crop(img, y, x, height - y + min(bottom, 0), width - x + min(right, 0))
        return pad(img, [max(amount, 0) for amount in border], fill, padding_mode)
    if padding_mode == "constant":
        if is_pillow("pad", img):
            return ImageOps.expand(img, border, _pillow_color(fill, img))
        shape = *img.shape[:-2], top + height + bottom, left + width + right
        inside = ..., slice(top, top + height), slice(left, left + width)
        if fill in (0, None) and is_plain(img):
            (array := np.zeros(shape, img._array.dtype))[inside] = img._array
            return ops.from_numpy(array)
        color = per_channel("pad", fill or 0, img)
        (out := (color if img.ndim > 2 else color[0]).expand(shape).clone())[inside] = img
        return out
    mode: Any = padding_mode
    rows, columns = np.pad(np.arange(height), (top, bottom), mode), np.pad(np.arange(width), (left, right), mode)
    if not is_pillow("pad", img):
        return img[..., rows, :][..., columns]
    padded = img.crop((0, 0, len(columns), len(rows)))  # which has the mode and the palette
    padded.paste(Image.frombytes(img.mode, padded.size, _raw(np.asarray(img).take(rows, 0).take(columns, 1))))
    return padded


def _raw(pixels: np.ndarray) -> bytes:
    return (np.packbits(pixels, 1) if pixels.dtype == bool else pixels).tobytes()


def crop(img: Picture, top: int, left: int, height: int, width: int) -> Picture:
    """A rectangle of the image. What lies outside it is black."""
    if is_pillow("crop", img):
        return img.crop((left, top, left + width, top + height))
    rows, columns = img.shape[-2:]
    y, x = max(top, 0), max(left, 0)
    if top < 0 or left < 0 or top + height > rows or left + width > columns:
        img = pad(img, (x - left, y - top, max(left + width - columns, 0), max(top + height - rows, 0)))
    return img[..., y : y + height, x : x + width]


def center_crop(img: Picture, output_size: Sizes) -> Picture:
    """The middle of the image, padded with black if that is smaller."""
    size = pair("center_crop", output_size)
    top, left = (round((n - m) / 2) if n > m else -((m - n) // 2) for n, m in zip(get_dimensions(img)[1:], size))
    return crop(img, top, left, *size)


def resized_crop(
    img: Picture, top: int, left: int, height: int, width: int, size: Sizes, interpolation: Interpolation = BILINEAR,
    antialias: bool | None = True,
) -> Picture:  # fmt: skip
    """`crop`, then `resize`."""
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def hflip(img: Picture) -> Picture:
    """Swap left and right."""
    return ImageOps.mirror(img) if is_pillow("hflip", img) else img.flip(-1)


def vflip(img: Picture) -> Picture:
    """Swap top and bottom."""
    return ImageOps.flip(img) if is_pillow("vflip", img) else img.flip(-2)


def five_crop(img: Picture, size: Sizes) -> tuple[Picture, ...]:
    """The four corners, row by row, and the middle."""
    (height, width), (_, rows, columns) = pair("five_crop", size), get_dimensions(img)
    if height > rows or width > columns:
        raise ShapeError(f"five_crop: {height, width} is larger than the image, {rows, columns}")
    corners = (crop(img, top, left, height, width) for top in (0, rows - height) for left in (0, columns - width))
    return *corners, center_crop(img, size)


def ten_crop(img: Picture, size: Sizes, vertical_flip: bool = False) -> tuple[Picture, ...]:
    """`five_crop` of the image and of its mirror image."""
    return five_crop(img, size) + five_crop(vflip(img) if vertical_flip else hflip(img), size)


def erase(img: Tensor, i: int, j: int, h: int, w: int, v: Tensor, inplace: bool = False) -> Tensor:
    """Write `v` over the rectangle whose top is `i` and whose left is `j`."""
    if is_pillow("erase", img):
        raise TypeError("erase: expected a Tensor, got a PIL image; put ToTensor first")
    out = img if inplace else img.clone()
    out[..., i : i + h, j : j + w] = v
    return out


def _warp(img: Picture, source: np.ndarray, size: Sequence[int], interpolation: Interpolation, fill: Fill) -> Picture:
    """An image of a (height, width) whose point (x, y, 1) is read at `source @ (x, y, 1)`. A corner is (0, 0)."""
    if is_pillow("affine", img):
        method, count = (Image.Transform.PERSPECTIVE, 8) if source[2, :2].any() else (Image.Transform.AFFINE, 6)
        terms = source.ravel()[:count].tolist()
        return img.transform(
            size[::-1], method, terms, _pillow_filter(interpolation), fillcolor=_pillow_color(fill, img)
        )
    batch, mode = as_floats(img), InterpolationMode(interpolation).value
    points = np.dstack([*np.meshgrid(np.arange(size[1]) + 0.5, np.arange(size[0]) + 0.5), np.ones(size)]) @ source.T
    places = points[..., :2] / points[..., 2:] / img.shape[:-3:-1] * 2 - 1
    grid = ops.as_tensor(places[None], batch.dtype, img.device)
    out = F.grid_sample(batch, grid.expand(len(batch), -1, -1, -1), mode, align_corners=False)
    if fill is not None and (mode, fill) != ("nearest", 0):
        inside = F.grid_sample(batch.new_ones(1, 1, *img.shape[-2:]), grid, mode, align_corners=False)
        out = out * inside + (1 - inside) * per_channel("fill", fill, batch)
    return restored(out, img)


def _shift(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]])


def _affine_source(
    img: Picture, angle: float, translate: Sequence[float], scale: float, shear: Any, center: Sequence[float] | None
) -> np.ndarray:
    """The matrix that undoes a shear, a clockwise turn and a scaling about the centre, and then a shift."""
    _, height, width = get_dimensions(img)
    x, y = (width / 2, height / 2) if center is None else center
    cos, sin = math.cos(math.radians(angle)) / scale, math.sin(math.radians(angle)) / scale
    across, down = (math.tan(math.radians(degrees)) for degrees in [*listed(shear), 0][:2])
    unshear = np.array([[1 + across * down, across, 0], [down, 1, 0], [0, 0, 1]])
    unturn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    return _shift(x, y) @ unshear @ unturn @ _shift(-x - translate[0], -y - translate[1])


def affine(
    img: Picture, angle: float, translate: Sequence[float], scale: float, shear: float | Sequence[float],
    interpolation: Interpolation = NEAREST, fill: Fill = None, center: Sequence[float] | None = None,
) -> Picture:  # fmt: skip
    """Shear, turn clockwise and scale about `center`, then shift by (x, y). Angles are in degrees."""
    if scale <= 0 or len(translate) != 2 or len(listed(shear)) > 2:
        raise ValueError(
            f"affine: expected a positive scale, two shifts and up to two shears, got {scale}, {translate} and {shear}"
        )
    source = _affine_source(img, angle, translate, scale, shear, center)
    return _warp(img, source, get_dimensions(img)[1:], interpolation, fill)


def rotate(
    img: Picture, angle: float, interpolation: Interpolation = NEAREST, expand: bool = False,
    center: Sequence[float] | None = None, fill: Fill = None,
) -> Picture:  # fmt: skip
    """Turn anticlockwise by some degrees. With `expand` the result is large enough for the whole image."""
    if is_pillow("rotate", img):
        return img.rotate(angle, _pillow_filter(interpolation), expand, center, fillcolor=_pillow_color(fill, img))
    source = _affine_source(img, -angle, (0, 0), 1, 0, center)
    size = height, width = img.shape[-2:]
    if expand:
        corners = (source[:2] @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]).round(4)
        size = (np.ceil(corners.max(1)) - np.floor(corners.min(1))).astype(int).tolist()[::-1]
        source = source @ _shift((width - size[1]) / 2, (height - size[0]) / 2)
    return _warp(img, source, size, interpolation, fill)


def perspective(
    img: Picture, startpoints: Sequence[Sequence[int]], endpoints: Sequence[Sequence[int]],
    interpolation: Interpolation = BILINEAR, fill: Fill = None,
) -> Picture:  # fmt: skip
    """Move four points (x, y) to four others, and keep straight lines straight."""
    equations = []
    for (u, v), (x, y) in zip(startpoints, endpoints, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    terms = np.linalg.lstsq(np.array(equations, float), np.ravel(startpoints))[0]
    return _warp(img, np.append(terms, 1).reshape(3, 3), get_dimensions(img)[1:], interpolation, fill)

"""Functions that change pixels where they are: colour, contrast and blur."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from ... import ops
from ..._base import dtypes
from ..._base.errors import DTypeError, ShapeError
from ..._tensor import Tensor
from ...nn import functional as F
from ._convert import Picture, as_floats, convert_image_dtype, is_pillow, pil_to_tensor, restored, to_pil_image, white
from ._geometry import Sizes, listed, pair


def _is_gray(name: str, img: Tensor) -> bool:
    if img.ndim < 3 or img.shape[-3] not in (1, 3):
        raise ShapeError(f"{name}: expected an image of shape (..., 1 or 3, H, W), got {img.shape}")
    return img.shape[-3] == 1


def rgb_to_grayscale(img: Picture, num_output_channels: int = 1) -> Picture:
    """The brightness, as one channel or as three equal ones."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"rgb_to_grayscale: num_output_channels must be 1 or 3, got {num_output_channels}")
    if is_pillow("rgb_to_grayscale", img):
        return img.convert("L") if num_output_channels == 1 else img.convert("L").convert("RGB")
    if not _is_gray("rgb_to_grayscale", img):
        red, green, blue = img.split(1, -3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return ops.cat([img] * num_output_channels, -3)


to_grayscale = rgb_to_grayscale


def _is_pillow_with(name: str, img: Picture, factor: float) -> bool:
    if factor < 0:
        raise ValueError(f"{name}: the factor cannot be negative, got {factor}")
    return is_pillow(name, img)


def _away_from(dull: Tensor | float, img: Tensor, factor: float) -> Tensor:
    """`dull` for a factor of 0, the image for 1, and on from there."""
    return (float(factor) * img + (1.0 - factor) * dull).clamp(0, white(img.dtype)).to(img.dtype)


def adjust_brightness(img: Picture, brightness_factor: float) -> Picture:
    """0 gives black, and 1 the image."""
    if _is_pillow_with("adjust_brightness", img, brightness_factor):
        return ImageEnhance.Brightness(img).enhance(brightness_factor)
    return _away_from(0, img, brightness_factor)


def adjust_contrast(img: Picture, contrast_factor: float) -> Picture:
    """0 gives the mean grey, and 1 the image."""
    if _is_pillow_with("adjust_contrast", img, contrast_factor):
        return ImageEnhance.Contrast(img).enhance(contrast_factor)
    return _away_from((rgb_to_grayscale(img) * 1.0).mean((-3, -2, -1), keepdim=True), img, contrast_factor)


def adjust_saturation(img: Picture, saturation_factor: float) -> Picture:
    """0 gives greys, and 1 the image."""
    if _is_pillow_with("adjust_saturation", img, saturation_factor):
        return ImageEnhance.Color(img).enhance(saturation_factor)
    return img if _is_gray("adjust_saturation", img) else _away_from(rgb_to_grayscale(img), img, saturation_factor)


def adjust_sharpness(img: Picture, sharpness_factor: float) -> Picture:
    """0 gives a blurred image, and 1 the image."""
    if _is_pillow_with("adjust_sharpness", img, sharpness_factor):
        return ImageEnhance.Sharpness(img).enhance(sharpness_factor)
    if min(img.shape[-2:]) < 3:
        return img
    blurred = img.clone()
    blurred[..., 1:-1, 1:-1] = restored(_filtered(as_floats(img), np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]])), img)
    return _away_from(blurred, img, sharpness_factor)


def adjust_hue(img: Picture, hue_factor: float) -> Picture:
    """Turn the colour wheel by a share of a turn, from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"adjust_hue: the factor must be in [-0.5, 0.5], got {hue_factor}")
    if is_pillow("adjust_hue", img):
        if Image.getmodebase(img.mode) == "L":
            return img
        hues, *others = img.convert("HSV").split()
        hues = hues.point([(level + int(hue_factor * 255)) % 256 for level in range(256)])
        return Image.merge("HSV", [hues, *others]).convert(img.mode)
    if _is_gray("adjust_hue", img):
        return img
    colors = convert_image_dtype(img, dtypes.promote_types(img.dtype, dtypes.float32))
    (red, green, blue), value = colors.split(1, -3), colors.amax(-3, keepdim=True)
    chroma = value - colors.amin(-3, keepdim=True)
    sixths = (green - blue).where(
        value == red, (blue - red + 2 * chroma).where(value == green, red - green + 4 * chroma)
    )
    sixths = sixths / chroma.where(chroma > 0, 1) + 6 * hue_factor
    places = (sixths + colors.new_tensor([5, 3, 1]).view(3, 1, 1)) % 6  # on the wheel, as each channel sees it
    return convert_image_dtype(value - chroma * places.minimum(4 - places).clamp(0, 1), img.dtype)


def adjust_gamma(img: Picture, gamma: float, gain: float = 1) -> Picture:
    """`gain * img ** gamma`, for values in [0, 1]."""
    if _is_pillow_with("adjust_gamma", img, gamma):
        levels = [min(int(255.999 * gain * (level / 255) ** gamma), 255) for level in range(256)]
        return img.convert("RGB").point(levels * 3).convert(img.mode)
    values = img if img.dtype.is_floating_point else convert_image_dtype(img)
    return convert_image_dtype((gain * values**gamma).clamp(0, 1), img.dtype)


def invert(img: Picture) -> Picture:
    """The negative."""
    return ImageOps.invert(img) if is_pillow("invert", img) else white(img.dtype) - img


def solarize(img: Picture, threshold: float) -> Picture:
    """Invert the values from a threshold up."""
    return ImageOps.solarize(img, threshold) if is_pillow("solarize", img) else img.where(img < threshold, invert(img))  # type: ignore[arg-type]


def _check_bytes(name: str, img: Tensor) -> None:
    if img.dtype is not dtypes.uint8:
        raise DTypeError(f"{name}: expected a PIL image or a uint8 tensor, got {img.dtype}; put it before ToTensor")


def posterize(img: Picture, bits: int) -> Picture:
    """Keep the top bits of each byte."""
    if not 0 <= bits <= 8:
        raise ValueError(f"posterize: bits must be from 0 to 8, got {bits}")
    if is_pillow("posterize", img):
        return ImageOps.posterize(img, bits)
    _check_bytes("posterize", img)
    return img & (256 - 2 ** (8 - bits))


def autocontrast(img: Picture) -> Picture:
    """Stretch each channel from black to white."""
    if is_pillow("autocontrast", img):
        return ImageOps.autocontrast(img)
    values, top = img * 1.0, white(img.dtype)
    low, high = values.amin((-2, -1), keepdim=True), values.amax((-2, -1), keepdim=True)
    stretched = (values - low) * (top / (high - low).where(high > low, 1))
    return stretched.where(high > low, values).clamp(0, top).to(img.dtype)


def equalize(img: Picture) -> Picture:
    """Flatten each channel's histogram. Pillow does it, on the CPU."""
    if is_pillow("equalize", img):
        return ImageOps.equalize(img)
    _check_bytes("equalize", img)
    planes = [pil_to_tensor(equalize(to_pil_image(plane))) for plane in img.reshape(-1, *img.shape[-2:])]
    return ops.cat(planes).reshape(img.shape).to(img.device)


def _filtered(batch: Tensor, weights: np.ndarray) -> Tensor:
    """The weighted mean of each window, channel by channel."""
    kernel = ops.as_tensor(weights / weights.sum(), batch.dtype, batch.device)
    return F.conv2d(batch.reshape(-1, 1, *batch.shape[-2:]), kernel[None, None])


def gaussian_blur(img: Picture, kernel_size: Sizes, sigma: float | Sequence[float] | None = None) -> Picture:
    """Blur with a kernel of odd sizes (x, y). The edges are mirrored."""
    if is_pillow("gaussian_blur", img):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), kernel_size, sigma), img.mode)
    width, height = sizes = pair("gaussian_blur", kernel_size)
    sigmas = [0.15 * size + 0.35 for size in sizes] if sigma is None else listed(sigma)
    if not width % 2 or not height % 2 or len(sigmas) not in (1, 2) or min(sigmas) <= 0:
        raise ValueError(f"gaussian_blur: expected odd sizes and positive sigmas, got {kernel_size} and {sigma}")
    across, down = (np.exp(-0.5 * ((np.arange(n) - n // 2) / spread) ** 2) for n, spread in zip(sizes, sigmas * 2))
    batch = F.pad(as_floats(img), [width // 2] * 2 + [height // 2] * 2, "reflect")
    return restored(_filtered(_filtered(batch, across[None]), down[:, None]), img)

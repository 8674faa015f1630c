"""The transforms as functions, with no randomness. Each takes a PIL image or a tensor of shape (..., C, H, W)."""

# ruff: noqa: I001
from ._color import (
    adjust_brightness, adjust_contrast, adjust_gamma, adjust_hue, adjust_saturation, adjust_sharpness, autocontrast,
    equalize, gaussian_blur, invert, posterize, rgb_to_grayscale, solarize, to_grayscale,
)  # fmt: skip
from ._convert import (
    convert_image_dtype, get_dimensions, get_image_num_channels, get_image_size, normalize, pil_to_tensor,
    to_pil_image, to_tensor,
)  # fmt: skip
from ._geometry import (
    InterpolationMode, affine, center_crop, crop, erase, five_crop, hflip, pad, perspective, resize, resized_crop,
    rotate, ten_crop, vflip,
)  # fmt: skip

__all__ = [
    "InterpolationMode", "adjust_brightness", "adjust_contrast", "adjust_gamma", "adjust_hue", "adjust_saturation",
    "adjust_sharpness", "affine", "autocontrast", "center_crop", "convert_image_dtype", "crop", "equalize", "erase",
    "five_crop", "gaussian_blur", "get_dimensions", "get_image_num_channels", "get_image_size", "hflip", "invert",
    "normalize", "pad", "perspective", "pil_to_tensor", "posterize", "resize", "resized_crop", "rgb_to_grayscale",
    "rotate", "solarize", "ten_crop", "to_grayscale", "to_pil_image", "to_tensor", "vflip",
]  # fmt: skip

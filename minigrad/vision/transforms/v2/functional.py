"""`transforms.functional`, and the names that torchvision's second version adds."""

from __future__ import annotations

from typing import Any

from ...._base import dtypes
from ...._tensor import Tensor
from .. import functional as _first
from .._convert import Picture, convert_image_dtype, get_dimensions, pil_to_tensor
from ..functional import *  # noqa: F403

__all__ = ["get_size", "horizontal_flip", "to_dtype", "to_image", "vertical_flip"]
__all__ += _first.__all__

horizontal_flip, vertical_flip = _first.hflip, _first.vflip


def get_size(inpt: Picture) -> list[int]:
    """[height, width]."""
    return get_dimensions(inpt)[1:]


def to_image(inpt: Any) -> Tensor:
    """A PIL image, an (H, W, C) array or a tensor as a plain tensor of shape (..., C, H, W), with the same values."""
    return pil_to_tensor(inpt) if not isinstance(inpt, Tensor) else inpt[None] if inpt.ndim == 2 else inpt


def to_dtype(inpt: Tensor, dtype: dtypes.dtype = dtypes.float32, scale: bool = False) -> Tensor:
    """A tensor in another dtype. With `scale`, white stays white."""
    if not isinstance(inpt, Tensor):
        raise TypeError(f"to_dtype: expected a Tensor, got {type(inpt).__name__}; put ToImage first")
    return convert_image_dtype(inpt, dtype) if scale else inpt.to(dtype)

"""The same transforms, and the names that torchvision's second version adds. Images are plain tensors."""

from __future__ import annotations

from typing import Any

from ...._base import dtypes
from .. import transforms as _first
from .._transform import Transform
from ..transforms import *  # noqa: F403
from . import functional

__all__ = ["Identity", "ToDtype", "ToImage", "ToPureTensor", "Transform", "functional"]
__all__ += _first.__all__


class ToImage(Transform):
    """A PIL image or an (H, W, C) array as a (C, H, W) tensor, with its values as they are."""

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return functional.to_image(inpt)


class ToDtype(Transform):
    """A tensor in another dtype. With `scale`, white stays white."""

    def __init__(self, dtype: dtypes.dtype, scale: bool = False) -> None:
        super().__init__()
        self.dtype, self.scale = dtypes.as_dtype(dtype), scale

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return functional.to_dtype(inpt, self.dtype, self.scale)


class Identity(Transform):
    """Changes nothing."""

    def forward(self, *inputs: Any) -> Any:
        return inputs[0] if len(inputs) == 1 else inputs


ToPureTensor = Identity

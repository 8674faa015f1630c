"""Many images as one."""

from __future__ import annotations

import os
from typing import IO, Any

from .. import ops
from .._base.errors import ShapeError
from .._tensor import Tensor
from ..nn import functional as F
from .transforms.functional import to_pil_image

__all__ = ["make_grid", "save_image"]


def make_grid(
    tensor: Tensor | list[Tensor], nrow: int = 8, padding: int = 2, normalize: bool = False,
    value_range: tuple[float, float] | None = None, scale_each: bool = False, pad_value: float = 0.0,
) -> Tensor:  # fmt: skip
    """(N, C, H, W) as one image with `nrow` to a row. `normalize` maps `value_range`, or all values, to [0, 1]."""
    images = ops.detach(ops.stack(tensor) if isinstance(tensor, list) else tensor)
    if not 2 <= images.ndim <= 4 or not images.numel() or nrow < 1:
        raise ShapeError(f"make_grid: expected images (N, C, H, W) and a positive nrow, got {images.shape} and {nrow}")
    images = images.reshape([1, 1, *images.shape][-4:])
    images = images.repeat(1, 3, 1, 1) if images.shape[1] == 1 else images
    if normalize:
        axes = (1, 2, 3) if scale_each else (0, 1, 2, 3)
        bounds = images.amin(axes, keepdim=True), images.amax(axes, keepdim=True)
        low, high = bounds if value_range is None else map(images.new_tensor, value_range)
        images = (images.clamp(low, high) - low) / (high - low).clamp(min=1e-5)
    if len(images) == 1:
        return images[0]
    columns = min(nrow, len(images))
    cells = F.pad(images, (padding, 0, padding, 0, 0, 0, 0, -len(images) % columns), value=pad_value)
    _, channels, height, width = cells.shape
    grid = cells.reshape(-1, columns, channels, height, width).permute(2, 0, 3, 1, 4)
    return F.pad(grid.reshape(channels, -1, columns * width), (0, padding, 0, padding), value=pad_value)


def save_image(
    tensor: Tensor | list[Tensor], fp: str | os.PathLike[str] | IO[bytes], format: str | None = None, **kwargs: Any
) -> None:
    """Write `make_grid(tensor, **kwargs)` as an image file, with 0 as black and 1 as white."""
    to_pil_image((make_grid(tensor, **kwargs).float() * 255 + 0.5).clamp(0, 255).byte()).save(fp, format)

"""Reading image files."""

from __future__ import annotations

import enum
import io
import os

import numpy as np
from PIL import Image, ImageOps

from .._base.aliases import add_submodules
from .._tensor import Tensor
from .transforms.functional import pil_to_tensor

__all__ = ["ImageReadMode", "decode_image", "read_image"]


class ImageReadMode(enum.Enum):
    """The channels that `decode_image` gives. The values are Pillow's modes."""

    UNCHANGED, GRAY, GRAY_ALPHA, RGB, RGB_ALPHA = None, "L", "LA", "RGB", "RGBA"


def _open(source: str | os.PathLike[str] | io.BytesIO, mode: str | None, upright: bool = False) -> Image.Image:
    """The decoded image, with its file closed."""
    try:
        with Image.open(source) as file:
            file.load()
            image: Image.Image = (upright and ImageOps.exif_transpose(file)) or file
            if mode in (None, image.mode):
                return image
            # Pillow would clip deep pixels at 255, which leaves a white or a black picture.
            if image.mode.startswith("I;16") or (image.mode == "I" and file.format in ("PNG", "PPM")):
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            elif image.mode in ("I", "F"):
                raise ValueError("its 32-bit pixels have no fixed range; read it with a loader that scales them")
            return (image.convert("RGBA") if "transparency" in image.info else image).convert(mode)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        if getattr(error, "filename", None):
            raise
        raise OSError(f"cannot read the image {source}: {error}") from error


def decode_image(
    input: str | os.PathLike[str] | Tensor, mode: ImageReadMode | str = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
) -> Tensor:  # fmt: skip
    """An image file, or a tensor of its bytes, as a (C, H, W) tensor: of uint8, unless it is deeper and unchanged."""
    source = io.BytesIO(input.numpy().tobytes()) if isinstance(input, Tensor) else input
    mode = ImageReadMode[mode.upper().replace("RGBA", "RGB_ALPHA")] if isinstance(mode, str) else mode
    image = _open(source, mode.value, apply_exif_orientation)
    return pil_to_tensor(image.convert("L") if image.mode == "1" else image)


read_image = decode_image
add_submodules(__name__, "image", {name: globals()[name] for name in __all__})

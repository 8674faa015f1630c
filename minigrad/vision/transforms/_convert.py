"""Between Pillow's images, arrays and tensors, and between dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from ... import ops
from ..._base import dtypes
from ..._base.errors import DTypeError, ShapeError
from ..._core.interpreters import innermost
from ..._tensor import Tensor
from ...ops._conversion import cast
from ...ops._range import is_traced

# A Pillow image, or a tensor of shape (..., C, H, W). A function gives the kind that it got, which no union can say.
Picture: TypeAlias = Any


def is_pillow(name: str, img: Picture) -> bool:
    """Whether an image is Pillow's rather than a tensor. Anything else is an error."""
    if isinstance(img, Image.Image):
        return True
    if not isinstance(img, Tensor):
        raise TypeError(
            f"{name}: expected a PIL image or a Tensor, got {type(img).__name__}; convert an array with ToPILImage "
            "or ToTensor first"
        )
    if img.ndim < 2:
        raise ShapeError(f"{name}: expected an image of shape (..., H, W), got {img.shape}")
    return False


def is_plain(img: Tensor) -> bool:
    """Whether NumPy or Pillow may work on the memory: no graph, trace or transform needs to see the ops."""
    return not (is_traced() or innermost([img]) or img.requires_grad) and img.is_cpu


def get_dimensions(img: Picture) -> list[int]:
    """[channels, height, width]."""
    if is_pillow("get_dimensions", img):
        return [len(img.getbands()), *img.size[::-1]]
    return [1, *img.shape][-3:]


def get_image_size(img: Picture) -> list[int]:
    """[width, height]."""
    return get_dimensions(img)[:0:-1]


def get_image_num_channels(img: Picture) -> int:
    """The number of channels."""
    return get_dimensions(img)[0]


def _planes(name: str, pic: Image.Image | np.ndarray) -> np.ndarray:
    """The pixels as a (C, H, W) view."""
    if not isinstance(pic, Image.Image | np.ndarray):
        raise TypeError(f"{name}: expected a PIL image or a NumPy array, got {type(pic).__name__}")
    array = np.asarray(pic)
    if array.ndim not in (2, 3):
        raise ShapeError(f"{name}: expected an array of shape (H, W) or (H, W, C), got {array.shape}")
    if array.dtype == bool:
        array = array.view(np.uint8) != 0  # Pillow stores True as 255
    elif array.dtype.char == "H":
        array = array.astype(np.int32)
    return array[None] if array.ndim == 2 else array.transpose(2, 0, 1)


def to_tensor(pic: Image.Image | np.ndarray) -> Tensor:
    """An image or an (H, W, C) array as a (C, H, W) tensor. Bytes become floats in [0, 1]; other dtypes stay."""
    planes = _planes("to_tensor", pic.convert("L") if getattr(pic, "mode", None) == "1" else pic)  # type: ignore[union-attr]
    if planes.dtype != np.uint8:
        return ops.from_numpy(planes.copy())
    dtype = dtypes.get_default_dtype()
    values: np.ndarray = planes.copy().astype(np.float64 if dtype is dtypes.float64 else np.float32)
    values /= 255
    return cast(ops.from_numpy(values), dtype)


def pil_to_tensor(pic: Image.Image) -> Tensor:
    """An image as a (C, H, W) tensor, with its values as they are."""
    return ops.from_numpy(_planes("pil_to_tensor", pic).copy())


def to_pil_image(pic: Tensor | np.ndarray, mode: str | None = None) -> Image.Image:
    """A (C, H, W) tensor or an (H, W, C) array as an image. Floats are clipped to [0, 1], unless `mode` is "F"."""
    if not isinstance(pic, Tensor | np.ndarray):
        raise TypeError(f"to_pil_image: expected a Tensor or a NumPy array, got {type(pic).__name__}")
    array = (pic.movedim(0, -1) if pic.ndim == 3 else pic).numpy(force=True) if isinstance(pic, Tensor) else pic
    if array.ndim not in (2, 3) or (array.ndim == 3 and array.shape[2] > 4):
        raise ShapeError(
            f"to_pil_image: expected a (C, H, W) tensor or an (H, W, C) array with up to 4 channels, got {pic.shape}"
        )
    if array.dtype.kind not in "biu" and mode != "F":
        array = (array.clip(0, 1) * 255).astype(np.uint8)
    image = Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    if mode in (None, image.mode):
        return image
    if array.dtype != np.uint8 or Image.getmodebands(mode) != len(image.getbands()):
        raise ValueError(f"to_pil_image: {pic.dtype} of shape {pic.shape} is not an image of mode {mode!r}")
    return Image.frombytes(mode, image.size, image.tobytes())


def white(dtype: dtypes.dtype) -> int:
    """The brightest value of an image."""
    return 1 if dtype.is_floating_point or dtype is dtypes.bool else dtypes.iinfo(dtype).max


def convert_image_dtype(image: Tensor, dtype: dtypes.dtype = dtypes.float32) -> Tensor:
    """The image in another dtype, scaled so that white stays white."""
    if is_pillow("convert_image_dtype", image):
        raise TypeError("convert_image_dtype: expected a Tensor, got a PIL image; put PILToTensor or ToImage first")
    old, new = white(image.dtype), white(dtype)
    if dtype.is_floating_point:
        return image.to(dtype) if old == 1 else (image.to(dtypes.promote_types(dtype, dtypes.float32)) / old).to(dtype)
    if image.dtype.is_floating_point:
        if new * dtypes.finfo(image.dtype).eps > 2:
            raise DTypeError(f"convert_image_dtype: {image.dtype} is too coarse for {dtype}; convert with .double()")
        return (image.to(dtypes.promote_types(image.dtype, dtypes.float32)) * (new + 0.999)).to(dtype)
    return (image // ((old + 1) // (new + 1))).to(dtype) if old > new else image.to(dtype) * ((new + 1) // (old + 1))


def per_channel(name: str, values: Any, img: Tensor) -> Tensor:
    """A number, or one for each channel, as a tensor that broadcasts over an image."""
    values = list(values) if isinstance(values, tuple) else values
    column = ops.as_tensor(values, dtype=img.dtype, device=img.device).reshape(-1, 1, 1)
    if len(column) not in (1, channels := get_dimensions(img)[0]):
        raise ShapeError(f"{name}: got {len(column)} values for the {channels} channels of shape {img.shape}")
    return column


def normalize(tensor: Tensor, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> Tensor:
    """`(tensor - mean) / std`, channel by channel."""
    if not isinstance(tensor, Tensor) or not tensor.dtype.is_floating_point:
        got = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise DTypeError(f"normalize: expected a floating-point tensor, got {got}; put ToTensor or ToDtype first")
    if tensor.ndim < 3:
        raise ShapeError(f"normalize: expected an image of shape (..., C, H, W), got {tensor.shape}")
    listed = isinstance(mean, list | tuple) and isinstance(std, list | tuple)
    if not (all(std) if listed else ops.as_tensor(std).all()):
        raise ValueError(f"normalize: std cannot be zero, got {std}")
    if listed and not inplace and tensor.dtype is dtypes.float32 and is_plain(tensor):
        array = tensor._array
        if len(mean) == len(std) in (1, array.shape[-3]):  # for a small image, ops take three times as long
            low, spread = np.array([mean, std], np.float32).reshape(2, len(mean), 1, 1)
            out = array - low
            out /= spread
            return ops.from_numpy(out)
    shift, scale = per_channel("normalize", mean, tensor), per_channel("normalize", std, tensor)
    return tensor.sub_(shift).div_(scale) if inplace else (tensor - shift) / scale


def as_floats(img: Tensor) -> Tensor:
    """A batch of shape (N, C, H, W) that can be filtered. `restored` undoes it."""
    return img.to(dtypes.promote_types(img.dtype, dtypes.float32)).reshape(-1, *get_dimensions(img))


def restored(batch: Tensor, img: Tensor) -> Tensor:
    """A result with the dtype and the leading axes of the image that it came from."""
    if not img.dtype.is_floating_point and img.dtype is not dtypes.bool:  # any share of a True makes a True
        batch = batch.round().clamp(0, 255) if img.dtype is dtypes.uint8 else batch.round()
    return batch.to(img.dtype).reshape(*img.shape[:-2], *batch.shape[-2:])

"""Unfolding images into patches, and folding those back."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, NamedTuple

from .._interface import Array, Shape, Window

if TYPE_CHECKING:
    from .backend import CudaBackend


class Axis(NamedTuple):
    """The struct of this name in windows.cuh."""

    length: int
    taps: int
    stride: int
    padding: int
    dilation: int
    places: int


@functools.lru_cache(1024)
def geometry(shape: Shape, window: Window) -> tuple[int, Axis, Axis]:
    """The number of planes and their axes, as the kernels in windows.cu take them."""
    y, x = map(Axis, shape[2:], *window)
    return shape[0] * shape[1], y, x


def _strides(images: Shape, window: Window, channels_first: bool) -> Shape:
    """The struct `Patches` in windows.cu."""
    (count, channels), taps, places = images[:2], math.prod(window.size), math.prod(window.out)
    if channels_first:
        return channels, places, taps * count * places, count * places
    return channels, channels * taps * places, taps * places, places


def unfold(backend: CudaBackend, images: Array, window: Window, fill: float, channels_first: bool = False) -> Array:
    """See `Backend.unfold`. With `channels_first` the patches are (C, *window.size, N, *window.out)."""
    count, channels = images.shape[:2]
    shape = (channels, *window.size, count) if channels_first else (count, channels, *window.size)
    patches = backend.empty((*shape, *window.out), images.dtype)
    arguments = *geometry(images.shape, window), _strides(images.shape, window, channels_first), fill
    places = count * channels * math.prod(window.out)
    backend.library("windows.cu", S=images.dtype).unfold(places, patches, images, *arguments)
    return patches


def fold(
    backend: CudaBackend, images: Array, patches: Array, window: Window, channels_first: bool = False, add: bool = False
) -> None:
    """Store the transpose of `unfold` in contiguous images, or add it."""
    arguments = *geometry(images.shape, window), _strides(images.shape, window, channels_first), add
    backend.library("windows.cu", S=images.dtype).fold(images.size, images, backend.contiguous(patches), *arguments)

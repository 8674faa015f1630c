"""Conversions and augmentations of PIL images and tensors. Their random numbers follow `minigrad.manual_seed`."""

from . import functional, transforms, v2
from .transforms import *  # noqa: F403

__all__ = ["functional", "v2"]
__all__ += transforms.__all__

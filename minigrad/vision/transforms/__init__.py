"""Conversions and augmentations of PIL images and tensors. Their random numbers follow `minigrad.manual_seed`."""

import typing as _typing

from ..._base.unknown import refuse_unknown as _refuse_unknown
from . import functional, transforms, v2
from .transforms import *  # noqa: F403

__all__ = ["functional", "v2"]
__all__ += transforms.__all__

if not _typing.TYPE_CHECKING:
    __getattr__ = _refuse_unknown(__name__)

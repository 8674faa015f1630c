"""Image transforms, data sets and pretrained ResNets, with torchvision's names. It needs Pillow."""

import importlib.util as _importlib

if not _importlib.find_spec("PIL"):
    raise ModuleNotFoundError("minigrad.vision needs Pillow: pip install pillow", name="PIL")

from . import datasets, io, models, transforms, utils

__version__ = "0.28.0"  # the release of torchvision whose behaviour this follows
__all__ = ["datasets", "io", "models", "transforms", "utils"]

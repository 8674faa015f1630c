"""Logs for TensorBoard. It needs tensorboardX."""

import importlib.util as _importlib

if not _importlib.find_spec("tensorboardX"):
    raise ModuleNotFoundError("SummaryWriter needs tensorboardX: pip install tensorboardX pillow")

from .writer import SummaryWriter

__all__ = ["SummaryWriter"]

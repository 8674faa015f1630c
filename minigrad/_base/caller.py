"""Finds the user's line, however many of our own calls lie between."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import warnings
from types import FrameType

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_OURS = PACKAGE, functools.__file__, contextlib.__file__  # our decorators run through the last two


def user_frame() -> tuple[FrameType, int]:
    """The newest frame outside minigrad, and how many frames lie between it and the caller."""
    frame, depth = sys._getframe(1), 0
    while frame.f_back and frame.f_code.co_filename.startswith(_OURS):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def describe_line(filename: str, number: int) -> str:
    """Such as "train.py:12: `loss = model(x)`", without the source where that cannot be read."""
    import linecache

    source = linecache.getline(filename, number).strip()
    return f"{filename}:{number}" + (f": `{source}`" if source else "")


def warn(message: str) -> None:
    """Warn at the user's line."""
    warnings.warn(message, stacklevel=user_frame()[1] + 1)

"""The release of PyTorch that minigrad follows, and minigrad's own."""

from __future__ import annotations

import operator
import re
import sys
from collections.abc import Callable
from typing import Any

from ._base.errors import DeviceError
from .backends._cuda import find_gpus

__all__ = ["TorchVersion", "cuda", "debug", "git_version", "hip", "minigrad", "xpu"]


def _release(version: Any) -> tuple[tuple[int, ...], int] | None:
    """A key that orders versions: the numbers, then whether it comes before or after that release."""
    text = ".".join(map(str, version)) if isinstance(version, tuple | list) else str(version)
    if not (match := re.fullmatch(r"v?(\d+(?:\.\d+)*)[.\-_]?([a-z][\w.]*)?(\+[\w.]+)?", text)):
        return None
    numbers = tuple(map(int, re.sub(r"(\.0+)+$", "", match[1]).split(".")))
    return numbers, 0 if not match[2] else 1 if match[2].startswith("post") else -1


def _comparison(name: str) -> Callable[[Any, Any], bool]:
    def compare(self: str, other: Any) -> bool:
        theirs = _release(other)
        return getattr(operator, name)(_release(self), theirs) if theirs else getattr(str, name)(self, other)

    return compare


class TorchVersion(str):
    """A version that compares by its numbers, with a string or a tuple: it is above "2.9", and above `(2, 9)`."""

    __slots__ = ()
    __hash__ = str.__hash__
    __eq__, __ne__ = _comparison("__eq__"), _comparison("__ne__")
    __lt__, __le__ = _comparison("__lt__"), _comparison("__le__")
    __gt__, __ge__ = _comparison("__gt__"), _comparison("__ge__")

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)  # so that a pickle of it opens anywhere


minigrad: str = sys.modules["minigrad"].__version__  # read before `as_torch` replaces it
__version__ = TorchVersion("2.13.0")

cuda: str | None  # such as "13.0", if there is a GPU to use
hip: str | None = None
xpu: str | None = None
debug = False
git_version = "unknown"


def __getattr__(name: str) -> str | None:
    if name != "cuda":
        raise AttributeError(f"module 'minigrad.version' has no attribute {name!r}")
    try:
        return "{}.{}".format(*find_gpus()[0].cuda.nvrtc.getVersion())
    except DeviceError:
        return None

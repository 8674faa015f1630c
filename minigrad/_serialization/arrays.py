"""Arrays from a file's bytes. NumPy trusts the dtypes and values that it is given, so they are checked first."""

from __future__ import annotations

import math
import re
import sys
from typing import Any

import numpy as np

from .restore import Unreadable

# As `dtype.str` spells them. Other spellings can hold pointers, and "m8[s/0]" ends the process.
_PLAIN_DTYPE = re.compile(r"[<>|]([biufcSUV](0|[1-9]\d*)|[Mm]8(\[([1-9]\d*)?[A-Za-z]+\])?)")
_MAX_DIMS = 64  # NumPy's own limit


def plain_dtype(spelling: Any, name: str) -> np.dtype:
    """A dtype of numbers, times, text or bytes, or records of those."""
    match spelling:
        case "|O" | "|O4" | "|O8":
            raise Unreadable(f"holds {name!r} as pickled Python objects, and loading those could run code")
        case str() if _PLAIN_DTYPE.fullmatch(spelling):
            return np.dtype(spelling)
        case list():
            for field in spelling:
                plain_dtype(field[1], name)
            return np.lib.format.descr_to_dtype(spelling)
    raise Unreadable(f"is damaged: {name!r} has the unknown dtype {spelling!r}")


def counts(numbers: Any) -> tuple[int, ...]:
    """The numbers, if they can be a shape or strides."""
    if type(numbers) is not tuple or not all(type(number) is int and 0 <= number < 1 << 63 for number in numbers):
        raise Unreadable("is damaged: a size, stride or offset is negative, too large or not an integer")
    if len(numbers) > _MAX_DIMS:
        raise Unreadable(f"has a shape of {len(numbers)} dimensions, and at most {_MAX_DIMS} are possible")
    return numbers


def check_size(size: int, dtype: np.dtype, shape: Any, name: str) -> None:
    """Refuse an array whose shape does not account for exactly this many bytes."""
    if math.prod(counts(shape)) * dtype.itemsize != size:
        raise Unreadable(f"is truncated or damaged: the {size} bytes of {name!r} do not match its shape {shape}")


def array_over(data: Any, dtype: np.dtype, shape: Any, name: str) -> np.ndarray:
    """An array that shares these bytes, which must be writable if it is of bools."""
    raw = np.frombuffer(data, np.uint8)
    check_size(raw.size, dtype, shape, name)
    if dtype.kind == "b":  # kernels count on True being 1
        np.minimum(raw, 1, out=raw)
    elif dtype.kind == "U" and raw.view(f"{dtype.byteorder}u4").max(initial=0) > sys.maxunicode:
        raise Unreadable(f"is damaged: the text of {name!r} is not Unicode")
    return np.ndarray(shape, dtype, raw)

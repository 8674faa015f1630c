"""The values of Python's and NumPy's own types, made from what their pickles say.

A file chooses the arguments, so each function checks their types. One that returns `NotImplemented` has met a sound
value that we do not rebuild.
"""

from __future__ import annotations

import datetime
import decimal
import math
import os
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.devices import device
from .._base.errors import DeviceError
from .._tensor import Size
from .restore import Unreadable, array_over, counts, plain_dtype
from .unpickle import Pickled


def _raw(data: Any, encoding: str = "latin-1") -> bytes | bytearray:
    """Protocol 2 spells bytes as Latin-1 text."""
    if encoding not in ("latin-1", "latin1"):
        raise ValueError("its pickle encodes bytes wrongly")
    return data if type(data) in (bytes, bytearray) else str.encode(data, "latin-1")


def _old_bytes(data: Any) -> bytes | bytearray:
    """Bytes, which Python 2 did not tell from text."""
    return data.encode(errors="surrogateescape") if type(data) is str else _raw(data)


def _device(kind: str, *index: int) -> device | str:
    """A device that we lack is only its name, which any attempt to use it refuses."""
    name = ":".join([kind, *map(str, counts(index))])
    try:
        return device(name)
    except DeviceError:
        return name


def _path(pure: type[pathlib.PurePath], system: str | None) -> Callable[..., pathlib.PurePath]:
    return lambda *parts: (pathlib.Path if system == os.name else pure)(*parts)


def _moment(cls: Any) -> Callable[..., Any]:
    def make(data: Any, *zone: Any) -> Any:
        if any(type(each) is not datetime.timezone for each in zone):
            return NotImplemented
        return cls(bytes(_old_bytes(data)), *zone).replace()  # which checks the fields

    return make


def _made_of(cls: Any, *kinds: type) -> Callable[..., Any]:
    return lambda *args: cls(*args) if all(type(arg) in kinds for arg in args) else NotImplemented


def _dtype(state: Any, code: Any, *_: Any) -> Any:
    _, order, subarray, names, fields, size, _, _, *metadata = state
    if type(code) is Pickled:
        return dtypes.bfloat16._numpy if code.path == "ml_dtypes.bfloat16" else NotImplemented
    if code in ("O4", "O8"):
        return np.dtype(object)
    if code[:1] in "Mm":
        unit, count, *_ = metadata[0][1]
        unit = _old_bytes(unit).decode()
        code += "" if unit == "generic" else f"[{counts((count,))[0]}{unit}]"
    plain = plain_dtype(order + code, "an array")
    if subarray is None and names is None:
        return plain
    parts = [subarray] if names is None else [fields[name] for name in names]
    # Records in records could double at each level, and an object in one is a pointer.
    if any(not isinstance(part[0], np.dtype) or part[0].base.names is not None or part[0].hasobject for part in parts):
        return NotImplemented
    if names is None:
        return np.dtype((subarray[0], counts(subarray[1])))
    formats, offsets = [part[0] for part in parts], [counts((part[1],))[0] for part in parts]
    return np.dtype({"names": list(names), "formats": formats, "offsets": offsets, "itemsize": size})


def _from_buffer(data: Any, dtype: Any, shape: Any, order: str = "C") -> Any:
    if not isinstance(dtype, np.dtype) or dtype.hasobject or order not in ("C", "F"):
        return NotImplemented
    array = array_over(bytearray(_old_bytes(data)), dtype, shape if order == "C" else shape[::-1], "an array")
    return array if order == "C" else array.T


def _array(state: Any, cls: Any, *_: Any) -> Any:
    if type(cls) is not Pickled or cls.path not in ("numpy.ndarray", "numpy.memmap"):
        return NotImplemented
    _, shape, dtype, is_fortran, data = state
    if isinstance(dtype, np.dtype) and dtype.hasobject:  # the caller fills it
        if type(data) is not list or len(data) != math.prod(counts(shape)):
            raise Unreadable("is damaged: an array of objects does not match its shape")
        return np.empty(shape, object)
    return _from_buffer(data, dtype, shape, "F" if is_fortran else "C")


def _scalar(dtype: Any, data: Any = b"") -> Any:
    array = _from_buffer(data, dtype, ())
    return array if array is NotImplemented else array[()]


# These take a record's arguments.
MAKERS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": lambda text, encoding: bytes(_raw(text, encoding)),
    "builtins.bytes": lambda: b"",
    "builtins.bytearray": lambda data=b"", *encoding: bytearray(_raw(data, *encoding)),
    "builtins.complex": _made_of(complex, float),
    "builtins.range": _made_of(range, int),
    "builtins.slice": _made_of(slice, int, type(None)),
    "datetime.date": _moment(datetime.date),
    "datetime.datetime": _moment(datetime.datetime),
    "datetime.time": _moment(datetime.time),
    "datetime.timedelta": _made_of(datetime.timedelta, int),
    "datetime.timezone": _made_of(datetime.timezone, datetime.timedelta, str),
    "decimal.Decimal": _made_of(decimal.Decimal, str),
    "pathlib.PosixPath": _path(pathlib.PurePosixPath, "posix"),
    "pathlib.WindowsPath": _path(pathlib.PureWindowsPath, "nt"),
    "pathlib.PurePosixPath": _path(pathlib.PurePosixPath, None),
    "pathlib.PureWindowsPath": _path(pathlib.PureWindowsPath, None),
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.numeric._frombuffer": lambda data, dtype, shape, order, *_: _from_buffer(data, dtype, shape, order),
    "torch.Size": lambda sizes: Size(counts(tuple(sizes))),
    "torch.device": _device,
    "torch.torch_version.TorchVersion": _made_of(str, str),
}
# These take its state first.
STATE_MAKERS: dict[str, Callable[..., Any]] = {"numpy.dtype": _dtype, "numpy._core.multiarray._reconstruct": _array}

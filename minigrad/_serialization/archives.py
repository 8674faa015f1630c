"""Zip archives whose claims have been checked, and NumPy's .npz files."""

from __future__ import annotations

import ast
import re
import zipfile
from typing import IO, Any

import numpy as np

from .restore import Restorer, Unreadable, array_over, check_size, plain_dtype

_MOST_GROWTH = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}  # deflate's own limit
_ENCRYPTED = 1
_MAX_NPY_HEADER = 10_000  # as in `numpy.load`


def open_zip(file: IO[bytes], size: int) -> zipfile.ZipFile:
    """An archive in which no entry is larger than the file's bytes could make it."""
    archive = zipfile.ZipFile(file)
    total = 0
    for entry in archive.infolist():
        if entry.compress_type not in _MOST_GROWTH or entry.flag_bits & _ENCRYPTED:
            raise Unreadable(f"holds {entry.filename!r} encrypted, or compressed by another method than deflate")
        total += entry.compress_size
        if total > size or entry.file_size > entry.compress_size * _MOST_GROWTH[entry.compress_type]:
            raise Unreadable(f"is truncated or damaged: {entry.filename!r} claims more bytes than the file holds")
    return archive


def rest_of(file: IO[bytes]) -> bytearray:
    """What is left of an entry. One `read()` would unpack all that is there, however little the entry claims."""
    data = bytearray()
    while piece := file.read(1 << 18):
        data += piece
    return data


def read_npz(archive: zipfile.ZipFile, restorer: Restorer) -> dict[str, Any]:
    """The arrays that `numpy.savez` wrote, as tensors."""
    found = {}
    for entry in archive.infolist():
        name = entry.filename.removesuffix(".npy")
        if name == entry.filename:
            raise Unreadable(f"is a zip archive with {name!r} in it, not an .npz or PyTorch file; unpack it first")
        with archive.open(entry) as file:
            dtype, shape, transposed = _npy_header(file, name)
            check_size(entry.file_size - file.tell(), dtype, shape, name)
            array = array_over(rest_of(file), dtype, shape[::-1] if transposed else shape, name)
        found[name] = restorer.tensor_or_array(array.T if transposed else array, name)
    return found


def _npy_header(file: IO[bytes], name: str) -> tuple[np.dtype, Any, bool]:
    """The dtype, the shape, and whether the order is Fortran's. NumPy's reader would build the dtype unchecked."""
    version, _ = np.lib.format.read_magic(file)
    length = int.from_bytes(file.read(2 if version == 1 else 4), "little")
    if version not in (1, 2, 3) or length > _MAX_NPY_HEADER:
        raise Unreadable(f"is damaged: the header of {name!r} has version {version} and {length} bytes")
    text = file.read(length).decode("utf-8" if version == 3 else "latin-1")
    try:
        header = ast.literal_eval(re.sub(r"(?<=\d)L(?=[,)])", "", text))  # Python 2 wrote the size 3 as 3L
    except (MemoryError, RecursionError, SyntaxError, ValueError):  # the first two are for deep nesting
        header = None
    match header:
        case {"descr": spelling, "shape": shape, "fortran_order": bool(transposed)}:
            return plain_dtype(spelling, name), shape, transposed
    raise Unreadable(f"is damaged: the header of {name!r} is {text!r}")

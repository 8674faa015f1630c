"""Zip archives whose claims have been checked, and NumPy's .npz files."""

from __future__ import annotations

import io
import math
import zipfile
from typing import Any

import numpy as np

from .restore import Restorer, Unreadable

_MOST_GROWTH = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}  # deflate's own limit
_ENCRYPTED = 1


def open_zip(data: bytes) -> zipfile.ZipFile:
    """An archive in which no entry is larger than the file's bytes could make it."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    total = 0
    for entry in archive.infolist():
        if entry.compress_type not in _MOST_GROWTH or entry.flag_bits & _ENCRYPTED:
            raise Unreadable(f"holds {entry.filename!r} encrypted, or compressed by another method than deflate")
        total += entry.compress_size
        if total > len(data) or entry.file_size > entry.compress_size * _MOST_GROWTH[entry.compress_type]:
            raise Unreadable(f"is truncated or damaged: {entry.filename!r} claims more bytes than the file holds")
    return archive


def read_npz(archive: zipfile.ZipFile, restorer: Restorer) -> dict[str, Any]:
    """The arrays that `numpy.savez` wrote, as tensors."""
    found = {}
    for entry in archive.infolist():
        name = entry.filename.removesuffix(".npy")
        if name == entry.filename:
            raise Unreadable(f"is a zip archive with {name!r} in it, not an .npz or PyTorch file; unpack it first")
        with archive.open(entry) as file:
            short = np.lib.format.read_magic(file) == (1, 0)
            read_header = np.lib.format.read_array_header_1_0 if short else np.lib.format.read_array_header_2_0
            shape, _, dtype = read_header(file)
            if dtype.hasobject:
                raise Unreadable(f"holds {name!r} as pickled Python objects, and loading those could run code")
            if math.prod(shape) * dtype.itemsize != entry.file_size - file.tell():
                raise Unreadable(f"is truncated or damaged: the bytes of {name!r} do not match its shape {shape}")
            file.seek(0)
            found[name] = restorer.tensor_or_array(np.lib.format.read_array(file, allow_pickle=False), name)
    return found

"""IDX files of unsigned bytes, gzipped or not: reading them, and downloading them."""

from __future__ import annotations

import gzip
import hashlib
import io
import math
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from . import _download

_LARGEST_DOWNLOAD = 1 << 26  # packed or unpacked
_LARGEST_FILE = 1 << 33  # unpacked
_MOST_GROWTH = 1032  # deflate's own limit


def _is_gzip(content: bytes) -> bool:
    """A file's name does not tell: browsers unpack as they save."""
    return content.startswith(b"\x1f\x8b")


def _unpacked(content: bytes, most: int, origin: object) -> bytes:
    """The first `most` bytes of a file, after gzip. Memory is taken only for those that are really there."""
    if not _is_gzip(content):
        return content[:most]
    found = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(content)) as file:
            while piece := file.read(min(most - found.tell(), 1 << 20)):
                found.write(piece)
    except (EOFError, OSError, zlib.error) as error:
        raise ValueError(f"{origin} is truncated or damaged ({error}); delete it and get it again") from None
    return found.getvalue()


def read(path: Path, ndim: int) -> tuple[np.ndarray, bytes]:
    """A read-only uint8 array over an IDX file's unpacked bytes, and those bytes."""
    packed, start = path.read_bytes(), 4 + 4 * ndim
    head = _unpacked(packed, 24, path)
    if not head or not bytes([0, 0, 8, ndim]).startswith(head[:4]):
        found = f"starts with {head!r}" if head else "is empty"
        raise ValueError(f"{path} is not an IDX file of {'labels' if ndim == 1 else 'images'}: it {found}")
    shape = struct.unpack(f">{ndim}I", head[4:start].ljust(start - 4, b"\0"))
    size = start + math.prod(shape)
    if size > len(packed) * (_MOST_GROWTH if _is_gzip(packed) else 1):
        fault = f"is truncated: its header promises {size:,} bytes, and it has only {len(packed):,}"
    elif 0 in shape or size > _LARGEST_FILE:
        fault = f"is damaged: its header gives the shape {shape}, which is empty or over {_LARGEST_FILE >> 30} GiB"
    elif len(content := _unpacked(packed, size + 1, path)) < size:
        fault = f"is truncated: its header promises {size:,} bytes, and it holds {len(content):,}"
    elif len(content) > size:
        fault = f"is damaged: it holds more than the {size:,} bytes that its header promises"
    else:
        return np.frombuffer(content, np.uint8, offset=start).reshape(shape), content
    raise ValueError(f"{path} {fault}; delete it and get it again")


def checksum(content: bytes) -> str:
    """SHA-256, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def download(urls: Sequence[str], expected: str, target: Path) -> None:
    """Store the first of these files whose unpacked bytes have the checksum. `target` appears whole or not at all."""

    def checked(reply: bytes) -> bytes:
        if checksum(content := _unpacked(reply, _LARGEST_DOWNLOAD, "the reply")) != expected:
            raise ValueError("wrong checksum")
        return content

    _download.download(urls, target, checked, _LARGEST_DOWNLOAD)

"""IDX files of unsigned bytes, gzipped or not: reading them, and downloading them."""

from __future__ import annotations

import gzip
import hashlib
import math
import os
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

_TIMEOUT_SECONDS = 30
_LARGEST_DOWNLOAD = 1 << 26


def unpacked(content: bytes, origin: object) -> bytes:
    """The bytes of a file, decompressed if they are gzip's. Its name does not tell: browsers unpack as they save."""
    try:
        return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (EOFError, OSError, zlib.error) as error:
        raise ValueError(f"{origin} is truncated or damaged ({error}); delete it and get it again") from None


def parse(content: bytes, ndim: int, origin: object) -> np.ndarray:
    """A read-only uint8 array over an IDX file's bytes."""
    start = 4 + 4 * ndim
    if not content or not bytes([0, 0, 8, ndim]).startswith(content[:4]):
        found = f"starts with {content[:24]!r}" if content else "is empty"
        raise ValueError(f"{origin} is not an IDX file of {'labels' if ndim == 1 else 'images'}: it {found}")
    shape = struct.unpack(f">{ndim}I", content[4:start].ljust(start - 4, b"\0"))
    if len(content) != (size := start + math.prod(shape)):
        raise ValueError(
            f"{origin} is {'truncated' if len(content) < size else 'damaged'}: it holds {len(content):,} bytes, but "
            f"its header promises {size:,}; delete it and get it again"
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def checksum(content: bytes) -> str:
    """SHA-256, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def download(urls: Sequence[str], expected: str, target: Path) -> None:
    """Store the first of these files whose unpacked bytes have the checksum. `target` appears whole or not at all."""
    from http.client import HTTPException

    target.parent.mkdir(parents=True, exist_ok=True)
    failures = []
    for url in urls:
        try:
            content = unpacked(_fetch(url, target.name), "the reply")
            if checksum(content) == expected:
                break
            failures.append(f"{url}: wrong checksum")
        except (OSError, HTTPException, ValueError) as error:
            failures.append(f"{url}: {error}")
    else:
        raise OSError(
            f"could not download {target.name} ({'; '.join(failures)}); get the files in another way and name their "
            "folder, or pass another mirror"
        )
    partial = target.with_name(f".{target.name}.{os.urandom(6).hex()}")
    try:
        partial.write_bytes(content)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _fetch(url: str, label: str) -> bytes:
    from urllib.request import urlopen

    from tqdm.auto import tqdm

    content = bytearray()
    with (
        urlopen(url, timeout=_TIMEOUT_SECONDS) as reply,
        tqdm(desc=label, total=getattr(reply, "length", None), unit="B", unit_scale=True) as bar,
    ):
        while piece := reply.read(1 << 16):
            content += piece
            bar.update(len(piece))
            if len(content) > _LARGEST_DOWNLOAD:
                raise ValueError("the reply is far too long")
    return bytes(content)

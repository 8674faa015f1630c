"""Fetching a published file from the first mirror that has it intact."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from .._serialization.writing import when_free

_TIMEOUT_SECONDS = 30


def download(
    urls: Sequence[str], target: Path, checked: Callable[[bytes], bytes], largest: int, progress: bool = True
) -> None:
    """Store what `checked` makes of the first reply, of at most `largest` bytes, for which it raises no ValueError."""
    from http.client import HTTPException

    failures = []
    for url in urls:
        try:
            content = checked(_fetch(url, target.name, largest, progress))
            break
        except (OSError, HTTPException, ValueError) as error:
            failures.append(f"{url}: {error}")
    else:
        raise OSError(
            f"could not download {target.name} ({'; '.join(failures)}); get it in another way and put it in "
            f"{target.parent}, or name another mirror"
        )
    store(target, content)


def store(target: Path, content: bytes) -> None:
    """Write a file, which appears whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{os.urandom(6).hex()}")
    try:
        partial.write_bytes(content)
        when_free(partial.replace, target)
    finally:
        partial.unlink(missing_ok=True)


def _fetch(url: str, label: str, largest: int, progress: bool) -> bytes:
    from urllib.request import urlopen

    from tqdm.auto import tqdm

    content = bytearray()
    with (
        urlopen(url, timeout=_TIMEOUT_SECONDS) as reply,
        tqdm(desc=label, total=getattr(reply, "length", None), unit="B", unit_scale=True, disable=not progress) as bar,
    ):
        while piece := reply.read(1 << 16):
            content += piece
            bar.update(len(piece))
            if len(content) > largest:
                raise ValueError("the reply is far too long")
    return bytes(content)

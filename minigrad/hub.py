"""Downloading weights into PyTorch's own cache, so that the two share it."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from . import _serialization
from ._serialization.restore import MapLocation
from .datasets._download import download

__all__ = ["download_url_to_file", "get_dir", "load", "load_state_dict_from_url", "load_url", "set_dir"]

HASH_REGEX = re.compile(r"-([a-f0-9]+)\.")  # in a file's name
_LARGEST = 1 << 33  # a download is held in memory
_folder: str | None = None


def get_dir() -> str:
    """The cache: what `set_dir` chose, or else `hub` under TORCH_HOME, which is `~/.cache/torch` by default."""
    home = os.environ.get("TORCH_HOME") or os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torch")
    return _folder or os.path.join(os.path.expanduser(home), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    """Choose the cache."""
    global _folder
    _folder = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Fetch a file, which appears whole or not at all. Its SHA-256 must begin with `hash_prefix`."""

    def checked(content: bytes) -> bytes:
        if hash_prefix and not (digest := hashlib.sha256(content).hexdigest()).startswith(hash_prefix):
            raise ValueError(f"its SHA-256 is {digest}, which does not begin with {hash_prefix}")
        return content

    download([url], Path(dst).expanduser(), checked, _LARGEST, progress)


def load_state_dict_from_url(
    url: str, model_dir: str | None = None, map_location: MapLocation = None, progress: bool = True,
    check_hash: bool = False, file_name: str | None = None, weights_only: bool = False,
) -> Any:  # fmt: skip
    """`load` of a file that is fetched once. With `check_hash`, a name such as "net-5c106cde.pth" gives its hash."""
    path = Path(model_dir or Path(get_dir(), "checkpoints"), file_name or os.path.basename(urlparse(url).path))
    if not path.is_file():
        named = HASH_REGEX.search(path.name)
        if check_hash and not named:
            raise ValueError(f"load_state_dict_from_url: check_hash needs a name such as net-5c106cde.pth, not {path}")
        download_url_to_file(url, path, named[1] if check_hash and named else None, progress)
    return _serialization.load(path, map_location)


load_url = load_state_dict_from_url


def load(repo_or_dir: str, model: str, *args: Any, **kwargs: Any) -> Any:
    """A model of `vision.models`, for the repository "pytorch/vision". minigrad fetches and runs no other's code."""
    if repo_or_dir.partition(":")[0] != "pytorch/vision":
        raise NotImplementedError(
            f"hub.load: minigrad does not fetch and run a repository; clone {repo_or_dir} and import its hubconf.py"
        )
    from .vision import models

    of_the_fetch = "source", "trust_repo", "force_reload", "verbose", "skip_validation"
    return getattr(models, model)(*args, **{name: x for name, x in kwargs.items() if name not in of_the_fetch})

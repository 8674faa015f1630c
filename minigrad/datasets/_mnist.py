"""MNIST and Fashion-MNIST, which share their format and their file names."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._base.caller import warn
from .._base.devices import DeviceLike
from ..ops import as_tensor
from ..utils.data import TensorDataset
from . import _idx

_FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
_COUNTS = (60_000, 60_000, 10_000, 10_000)
_SYSTEM = Path("/usr/share/datasets")


class Source(NamedTuple):
    """Where a data set is published, and the SHA-256 of each of its files, unpacked."""

    name: str
    mirrors: tuple[str, ...]
    checksums: tuple[str, ...]


MNIST = Source(
    "MNIST",
    ("https://ossci-datasets.s3.amazonaws.com/mnist", "https://storage.googleapis.com/cvdf-datasets/mnist"),
    (
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    ),
)
FASHION_MNIST = Source(
    "Fashion-MNIST",
    ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",),
    (
        "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    ),
)


def mnist(
    root: str | os.PathLike[str] | None = None, *, download: bool | None = None, mirror: str | None = None,
    verify: bool = True, device: DeviceLike | None = None,
) -> tuple[TensorDataset, TensorDataset]:  # fmt: skip
    """60,000 and 10,000 handwritten digits of 28 x 28 pixels, as (train, test).

    The four IDX files are read from the folder `root`, or downloaded there if `download` is True. Without `root` they
    come from /usr/share/datasets or the user's cache, or are downloaded to that unless `download` is False.
    `mirror` is the URL of another folder to download from. `verify=False` takes files with other checksums.
    """
    return _load(MNIST, _locate(MNIST, root, download, mirror), verify, device)


def fashion_mnist(
    root: str | os.PathLike[str] | None = None, *, download: bool | None = None, mirror: str | None = None,
    verify: bool = True, device: DeviceLike | None = None,
) -> tuple[TensorDataset, TensorDataset]:  # fmt: skip
    """60,000 and 10,000 pictures of clothes of 28 x 28 pixels, as (train, test). The arguments are as for `mnist`."""
    return _load(FASHION_MNIST, _locate(FASHION_MNIST, root, download, mirror), verify, device)


def _find(folder: Path, name: str) -> Path | None:
    """A file under any of the names that it has in the wild. Some archivers unpack each into a folder of its name."""
    spellings = [spelling + suffix for spelling in (name, name.replace("-idx", ".idx")) for suffix in ("", ".gz")]
    paths = (folder / inner / spelling for inner in ("", *spellings) for spelling in spellings)
    return next((path for path in paths if path.is_file()), None)


def _locate(
    source: Source, root: str | os.PathLike[str] | None, download: bool | None, mirror: str | None
) -> list[Path]:
    if root is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        folders = [_SYSTEM / source.name.lower(), cache / "minigrad" / "datasets" / source.name.lower()]
    else:  # the first is where torchvision puts them
        folders = [Path(root).expanduser() / source.name.replace("-", "") / "raw", Path(root).expanduser()]
    mirrors = [mirror] if mirror else source.mirrors
    return find_files(source, folders, mirrors, root is None if download is None else download)


def find_files(source: Source, folders: list[Path], mirrors: Sequence[str], download: bool) -> list[Path]:
    """The four files, from the first folder that has them all, or else downloaded to the last."""
    for folder in folders:
        paths = [_find(folder, name) for name in _FILES]
        if all(paths):
            break
    if not all(paths) and not download:
        missing = ", ".join(name for name, path in zip(_FILES, paths) if path is None)
        raise FileNotFoundError(
            f"{source.name}: {folder} lacks {missing} (gzipped or not); name the folder that holds them, "
            "or pass download=True"
        )
    for name, path, checksum in zip(_FILES, paths, source.checksums):
        if path is None:
            urls = [f"{base.rstrip('/')}/{name}.gz" for base in mirrors]
            _idx.download(urls, checksum, folder / name)
    return [path or folder / name for name, path in zip(_FILES, paths)]


def _read(path: Path, ndim: int, verify: bool) -> tuple[np.ndarray, str | None]:
    """A file's labels, or its images scaled to [0, 1], and its checksum."""
    raw, content = _idx.read(path, ndim)
    with ThreadPoolExecutor(1) as pool:
        checksum = pool.submit(_idx.checksum, content) if verify else None
        values = raw.astype(np.int64) if ndim == 1 else np.divide(raw[:, None], 255, dtype=np.float32)
    return values, checksum.result() if checksum else None


def check_paired(image_file: Path, images: np.ndarray, label_file: Path, labels: np.ndarray) -> None:
    """Refuse files that do not have a label for each image."""
    if len(images) != len(labels):
        raise ValueError(
            f"{image_file} has {len(images)} images, but {label_file} has {len(labels)} labels; they come from "
            "different data sets"
        )


def _load(
    source: Source, paths: list[Path], verify: bool, device: DeviceLike | None
) -> tuple[TensorDataset, TensorDataset]:
    with ThreadPoolExecutor(2) as pool:  # zlib, hashlib and NumPy all release the GIL
        arrays, checksums = zip(*pool.map(_read, paths, (3, 1, 3, 1), [verify] * 4))
    for images, labels in (0, 1), (2, 3):
        check_paired(paths[images], arrays[images], paths[labels], arrays[labels])
    for path, array, found, expected, count in zip(paths, arrays, checksums, source.checksums, _COUNTS):
        if verify and found != expected and len(array) == count:
            raise ValueError(
                f"{path} is not {source.name}'s file: its checksum differs, so it is damaged or from a data set with "
                "the same file names; replace it, or pass verify=False to use it as it is"
            )
    if verify and checksums != source.checksums:  # of another size, so nobody has mistaken it for the real set
        sizes = f"{len(arrays[0])} and {len(arrays[2])}"
        warn(f"{paths[0].parent} holds {sizes} images, so it is not the published {source.name}")
    tensors = [as_tensor(array, device=device) for array in arrays]
    return TensorDataset(*tensors[:2]), TensorDataset(*tensors[2:])

"""CIFAR-10 and CIFAR-100. Their files are pickles, which are read as checkpoints are: no code in them runs."""

from __future__ import annotations

import hashlib
import io
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..._base.caller import warn
from ..._serialization.files import _DAMAGE
from ..._serialization.rebuild import Rebuilder
from ..._serialization.restore import Unreadable
from ..._serialization.unpickle import Budget, unpickle
from ...datasets import _download
from .vision import Change, Root, VisionDataset

__all__ = ["CIFAR10", "CIFAR100"]

_LARGEST_ARCHIVE = 1 << 28


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def _read(path: Path, checksum: str, *keys: str) -> list[Any]:
    """Some entries of a pickled dict."""
    content = path.read_bytes()
    try:
        budget = Budget(len(content))
        entries = Rebuilder(budget, {}).result(unpickle(io.BytesIO(content), budget, long_text=False)[0])
        values = [entries[key if key in entries else key.encode()] for key in keys]
    except (Unreadable, *_DAMAGE) as error:
        raise ValueError(f"{path} is damaged or not CIFAR's ({error!r:.200}); delete it and get it again") from None
    if _md5(content) != checksum:
        warn(f"{path.parent} does not hold the published CIFAR: the checksums differ")
    return values


class CIFAR10(VisionDataset):
    """Photographs of 32 x 32 pixels in 10 classes. `data` is an (N, 32, 32, 3) array, and `targets` a list."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    filename, tgz_md5 = "cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"
    base_folder = "cifar-10-batches-py"
    train_list: Any = (
        ("data_batch_1", "c99cafc152244af753f735de768cd75f"),
        ("data_batch_2", "d4bba439e000b95fd0a9bffe97cbabec"),
        ("data_batch_3", "54ebc095f3ab1f0389bbae665268c751"),
        ("data_batch_4", "634d18415352ddfa80567beed471001a"),
        ("data_batch_5", "482c414d41f54cd18b22e5b47cb7c3cb"),
    )
    test_list: Any = (("test_batch", "40351d587109b95175f43aff81a1287e"),)
    _meta, _labels = ("batches.meta", "5ff9c542aee3614f3951f8cda6e48888"), "label"

    def __init__(
        self, root: Root, train: bool = True, transform: Change = None, target_transform: Change = None,
        download: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(root, transform=transform, target_transform=target_transform)
        folder, files = Path(self.root).expanduser() / self.base_folder, self.train_list if train else self.test_list
        if missing := [name for name, _ in (*files, self._meta) if not (folder / name).is_file()]:
            self._unpack(folder, missing, download)
        parts, self.train, self.targets = [], train, list[int]()
        for name, checksum in files:
            pixels, labels = _read(folder / name, checksum, "data", f"{self._labels}s")
            if not isinstance(pixels, np.ndarray) or pixels.dtype != np.uint8 or pixels.shape != (len(labels), 3072):
                raise ValueError(
                    f"{folder / name} does not hold 3,072 bytes for each label; delete it and get it again"
                )
            parts.append(pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
            self.targets += map(int, labels)
        self.data = np.concatenate(parts, out=np.empty((len(self.targets), 32, 32, 3), np.uint8))
        (names,) = _read(folder / self._meta[0], self._meta[1], f"{self._labels}_names")
        self.classes = [name.decode() if isinstance(name, bytes) else name for name in names]
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}

    def _unpack(self, folder: Path, names: list[str], download: bool) -> None:
        """Take these files, and nothing else, out of the published archive."""

        def checked(content: bytes) -> bytes:
            if _md5(content) != self.tgz_md5:
                raise ValueError("wrong checksum")
            return content

        archive = folder.with_name(self.filename)
        if not (archive.is_file() and _md5(archive.read_bytes()) == self.tgz_md5):
            if not download:
                raise FileNotFoundError(
                    f"{type(self).__name__}: {folder} lacks {', '.join(names)}, and no intact {self.filename} is "
                    "beside it; name the folder that holds either, or pass download=True"
                )
            _download.download([self.url], archive, checked, _LARGEST_ARCHIVE)
        wanted = {f"{self.base_folder}/{name}": folder / name for name in names}
        with tarfile.open(archive) as members:
            for member in members:
                if member.name in wanted and (file := members.extractfile(member)):
                    _download.store(wanted[member.name], file.read())

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._transformed(Image.fromarray(self.data[index]), self.targets[index])

    def __len__(self) -> int:
        return len(self.data)


class CIFAR100(CIFAR10):
    """Photographs of 32 x 32 pixels in 100 classes."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    filename, tgz_md5 = "cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"
    base_folder = "cifar-100-python"
    train_list = (("train", "16019d7e3df5f24257cddd939b257f8d"),)
    test_list = (("test", "f0ef6b0ae62326f3e7ffdfab6717acfc"),)
    _meta, _labels = ("meta", "7973b15100ade9c7d40fb424638fde48"), "fine_label"

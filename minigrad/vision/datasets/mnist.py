"""MNIST and Fashion-MNIST, read by `minigrad.datasets`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..._base.caller import warn
from ...datasets import _idx, _mnist
from ...ops import from_numpy
from .vision import Change, Root, VisionDataset

__all__ = ["MNIST", "FashionMNIST"]

_DIGITS = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"


class MNIST(VisionDataset):
    """Handwritten digits of 28 x 28 pixels, from root/MNIST/raw. `data` and `targets` are tensors."""

    _source = _mnist.MNIST
    mirrors = list(_source.mirrors)  # noqa: RUF012
    classes = [f"{digit} - {name}" for digit, name in enumerate(_DIGITS)]  # noqa: RUF012

    def __init__(
        self, root: Root, train: bool = True, transform: Change = None, target_transform: Change = None,
        download: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train, self.class_to_idx = train, {name: index for index, name in enumerate(self.classes)}
        self.raw_folder = os.path.join(self.root, self._source.name.replace("-", ""), "raw")
        split = slice(0, 2) if train else slice(2, 4)
        paths = _mnist.find_files(self._source, [Path(self.raw_folder).expanduser()], self.mirrors, download)[split]
        (images, labels), contents = zip(*map(_idx.read, paths, (3, 1)))
        _mnist.check_paired(paths[0], images, paths[1], labels)
        if tuple(map(_idx.checksum, contents)) != self._source.checksums[split]:
            warn(f"{self.raw_folder} does not hold the published {self._source.name}: the checksums differ")
        self.data, self.targets = from_numpy(images.copy()), from_numpy(labels.astype(np.int64))

    train_data = test_data = property(lambda self: self.data, doc="The older name of `data`.")
    train_labels = test_labels = property(lambda self: self.targets, doc="The older name of `targets`.")

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._transformed(Image.fromarray(np.asarray(self.data[index])), int(self.targets[index]))

    def __len__(self) -> int:
        return len(self.data)


class FashionMNIST(MNIST):
    """Pictures of clothes of 28 x 28 pixels, from root/FashionMNIST/raw."""

    _source = _mnist.FASHION_MNIST
    mirrors = list(_source.mirrors)  # noqa: RUF012
    classes = [  # noqa: RUF012
        "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
    ]  # fmt: skip

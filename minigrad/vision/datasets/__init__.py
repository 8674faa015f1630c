"""Data sets of (PIL image, class index), in torchvision's folders."""

import typing as _typing

from ..._base.unknown import refuse_unknown as _refuse_unknown
from .cifar import CIFAR10, CIFAR100
from .fakedata import FakeData
from .folder import DatasetFolder, ImageFolder
from .mnist import MNIST, FashionMNIST
from .vision import VisionDataset

__all__ = ["CIFAR10", "CIFAR100", "MNIST", "DatasetFolder", "FakeData", "FashionMNIST", "ImageFolder", "VisionDataset"]

if not _typing.TYPE_CHECKING:
    __getattr__ = _refuse_unknown(__name__)

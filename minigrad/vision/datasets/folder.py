"""Data sets with a folder for each class."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from PIL import Image

from ..io import _open
from .vision import Change, Root, VisionDataset

__all__ = [
    "IMG_EXTENSIONS", "DatasetFolder", "ImageFolder", "default_loader", "find_classes", "has_file_allowed_extension",
    "is_image_file", "make_dataset", "pil_loader",
]  # fmt: skip

IMG_EXTENSIONS = ".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp"


def has_file_allowed_extension(filename: str, extensions: str | tuple[str, ...]) -> bool:
    """Whether a name ends in one of the extensions, in any case."""
    return filename.lower().endswith(tuple(map(str.lower, [extensions] if isinstance(extensions, str) else extensions)))


def is_image_file(filename: str) -> bool:
    """Whether a name ends in one of `IMG_EXTENSIONS`."""
    return has_file_allowed_extension(filename, IMG_EXTENSIONS)


def _is_litter(name: str) -> bool:
    """Such as .ipynb_checkpoints, and the ._cat.jpg that macOS leaves beside cat.jpg."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__")


def find_classes(directory: Root) -> tuple[list[str], dict[str, int]]:
    """The sorted names of the folders inside, but for hidden ones, and the index of each."""
    with os.scandir(os.path.expanduser(directory)) as entries:
        classes = sorted(entry.name for entry in entries if entry.is_dir() and not _is_litter(entry.name))
    if not classes:
        raise FileNotFoundError(f"{directory} has no folder for a class; lay it out as {directory}/cat/1.jpg and so on")
    return classes, {name: index for index, name in enumerate(classes)}


def make_dataset(
    directory: Root, class_to_idx: dict[str, int] | None = None, extensions: str | tuple[str, ...] | None = None,
    is_valid_file: Callable[[str], bool] | None = None, allow_empty: bool = False,
) -> list[tuple[str, int]]:  # fmt: skip
    """(path, class index) of each file, at any depth, that has one of the extensions or that `is_valid_file` takes."""
    if (extensions is None) == (is_valid_file is None):
        raise ValueError("make_dataset: pass either extensions or is_valid_file")
    takes = is_valid_file or (lambda path: has_file_allowed_extension(path, extensions or ()))
    samples = []
    for name, index in sorted((class_to_idx or find_classes(directory)[1]).items()):
        top, found = os.path.join(os.path.expanduser(directory), name), []
        for folder, inner, files in os.walk(top, onerror=_unless_absent, followlinks=True):
            inner[:] = [each for each in inner if not _is_litter(each)]
            found += [(folder, file) for file in files if not _is_litter(file)]
        paths = list(filter(takes, (os.path.join(*place) for place in sorted(found))))
        if not paths and not allow_empty:
            kinds = f" of the kinds {extensions}" if extensions else ""
            raise FileNotFoundError(f"{top} has no valid file{kinds}; remove the folder, or pass allow_empty=True")
        samples += [(path, index) for path in paths]
    return samples


def _unless_absent(error: OSError) -> None:
    """A folder that cannot be read must not pass for an empty one."""
    if not isinstance(error, FileNotFoundError):
        raise error


def pil_loader(path: Root) -> Image.Image:
    """An image file of any mode as RGB. A file that cannot be decoded is an OSError that names it."""
    return _open(path, "RGB")


default_loader = pil_loader


class DatasetFolder(VisionDataset):
    """Files in a folder for each class, which `loader` reads. `samples` lists (path, class index)."""

    def __init__(
        self, root: Root, loader: Callable[[str], Any], extensions: tuple[str, ...] | None = None,
        transform: Change = None, target_transform: Change = None, is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader, self.extensions = loader, extensions
        self.classes, self.class_to_idx = self.find_classes(self.root)
        self.samples = self.make_dataset(self.root, self.class_to_idx, extensions, is_valid_file, allow_empty)
        self.targets = [target for _, target in self.samples]

    find_classes, make_dataset = staticmethod(find_classes), staticmethod(make_dataset)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, target = self.samples[index]
        return self._transformed(self.loader(path), target)

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(DatasetFolder):
    """Images in a folder for each class, as root/cat/1.jpg. Other files, and hidden ones, are left out."""

    def __init__(
        self, root: Root, transform: Change = None, target_transform: Change = None,
        loader: Callable[[str], Any] = default_loader, is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:  # fmt: skip
        extensions = None if is_valid_file else IMG_EXTENSIONS
        super().__init__(root, loader, extensions, transform, target_transform, is_valid_file, allow_empty)
        self.imgs = self.samples

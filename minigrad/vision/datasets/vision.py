"""What the data sets share."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, TypeAlias

from ...utils.data import Dataset

__all__ = ["VisionDataset"]

Root: TypeAlias = str | os.PathLike[str]
Change: TypeAlias = Callable[..., Any] | None


class VisionDataset(Dataset[Any]):
    """A data set with a folder, and with a transform for images and one for targets, or else `transforms` for both."""

    def __init__(
        self, root: Root | None = None, transforms: Change = None, transform: Change = None,
        target_transform: Change = None,
    ) -> None:  # fmt: skip
        separate = transform is not None or target_transform is not None
        if transforms is not None and separate:
            raise ValueError(f"{type(self).__name__}: pass transforms, or transform and target_transform, not both")
        self.root: Any = os.path.expanduser(root) if isinstance(root, str) else root
        self.transform, self.target_transform = transform, target_transform
        self.transforms = self._transformed if separate else transforms

    def _transformed(self, image: Any, target: Any) -> tuple[Any, Any]:
        return (
            image if self.transform is None else self.transform(image),
            target if self.target_transform is None else self.target_transform(target),
        )

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__(self)")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} samples, root={self.root!r}, transform={self.transform})"

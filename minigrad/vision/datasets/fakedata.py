"""Noise in place of a data set."""

from __future__ import annotations

from typing import Any

from ... import ops
from ..._base import dtypes
from ...ops._random.draw import Generator
from ..transforms.functional import to_pil_image
from .vision import Change, VisionDataset

__all__ = ["FakeData"]


class FakeData(VisionDataset):
    """Random images with random classes. Each depends only on its index plus `random_offset`."""

    def __init__(
        self, size: int = 1000, image_size: tuple[int, int, int] = (3, 224, 224), num_classes: int = 10,
        transform: Change = None, target_transform: Change = None, random_offset: int = 0,
    ) -> None:  # fmt: skip
        super().__init__(transform=transform, target_transform=target_transform)
        self.size, self.image_size, self.num_classes, self.random_offset = size, image_size, num_classes, random_offset

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        if index >= self.size:
            raise IndexError(f"FakeData: {index} is out of range for {self.size} samples")
        generator = Generator().manual_seed(index + self.random_offset)
        pixels = ops.rand(self.image_size, generator=generator, dtype=dtypes.float32, device="cpu")
        label = ops.randint(self.num_classes, (), generator=generator, device="cpu")
        return self._transformed(to_pil_image(pixels), label.item())

    def __len__(self) -> int:
        return self.size

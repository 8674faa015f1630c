"""How tensors go into a file: which share a storage, and their bytes a little at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._tensor import Tensor

_CHUNK = 1 << 22  # bytes


def chunks(x: Tensor | np.ndarray) -> Iterator[bytes]:
    """The elements in row-major order. They are copies, so a checksum holds even if another thread trains on."""
    if x.nbytes <= _CHUNK or not x.ndim:
        yield (x.numpy(force=True) if isinstance(x, Tensor) else x).tobytes()
    elif rows := _CHUNK // (x.nbytes // len(x)):
        for start in range(0, len(x), rows):
            yield from chunks(x[start : start + rows])
    else:
        for index in range(len(x)):
            yield from chunks(x[index, ...])


def address(x: Tensor) -> int:
    """Where the first element lies."""
    return x._array.ctypes.data if isinstance(x._array, np.ndarray) else x._array.data.ptr


@dataclass(eq=False)
class Layout:
    """A tensor's place in a storage, in elements."""

    tensor: Tensor
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def end(self) -> int:
        """The place after its last element."""
        if not self.tensor.numel():
            return self.offset
        return self.offset + 1 + sum((size - 1) * step for size, step in zip(self.tensor.shape, self.strides))

    def elements(self) -> tuple[Tensor, list[int]]:
        """The tensor without the axes that repeat, in the order of memory, and its strides then."""
        x = self.tensor
        if x.is_contiguous() and self.strides == x.stride():
            return x, list(self.strides)
        axes = sorted(range(x.ndim), key=lambda axis: -self.strides[axis])
        once = x[tuple(slice(None if step else 1) for step in self.strides)]
        return once.permute(axes), [self.strides[axis] for axis in axes]

    def pack(self) -> None:
        """Leave out the gaps between its elements."""
        self.strides = _packed_strides(self.tensor.shape)


@dataclass(eq=False)
class FileStorage:
    """Tensors whose memory overlaps."""

    layouts: list[Layout]
    size: int  # in elements

    def chunks(self) -> Iterator[bytes]:
        """Its bytes. What no tensor views is zero, so a file holds nothing that it was not given."""
        parts = [(*layout.elements(), layout.offset) for layout in self.layouts]
        for x, strides, _ in parts:
            if x.numel() == self.size and _is_packed(x.shape, strides):
                yield from chunks(x)
                return
        dtype = parts[0][0].dtype._numpy
        for start in range(0, self.size, length := _CHUNK // dtype.itemsize):
            window = np.zeros(min(length, self.size - start), dtype)
            for x, strides, offset in parts:
                _copy_into(window, x, strides, offset - start)
            yield window.tobytes()


def _copy_into(window: np.ndarray, x: Tensor, strides: list[int], offset: int) -> None:
    """Copy those elements of a view that lie in a stretch of its storage. One that crosses an end is halved."""
    extents = [(size - 1) * step for size, step in zip(x.shape, strides)]
    last = offset + sum(extents)
    if offset >= 0 and last < window.size:
        steps = [step * window.itemsize for step in strides]
        place = np.ndarray(x.shape, window.dtype, window.view(np.uint8), offset * window.itemsize, steps)
        place[...] = x.numpy(force=True)
    elif offset < window.size and last >= 0:
        axis = extents.index(max(extents))
        half = x.shape[axis] // 2
        _copy_into(window, x.narrow(axis, 0, half), strides, offset)
        _copy_into(window, x.narrow(axis, half, x.shape[axis] - half), strides, offset + half * strides[axis])


def _packed_strides(shape: Any) -> tuple[int, ...]:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= max(size, 1)
    return tuple(reversed(strides))


def _is_packed(shape: Any, strides: list[int]) -> bool:
    return all(size < 2 or step == packed for size, step, packed in zip(shape, strides, _packed_strides(shape)))


def gather(layouts: list[Layout]) -> list[FileStorage]:
    """Put tensors whose memory overlaps in one storage, and set their offsets. A view alone brings only its values."""
    storages, by_kind = [], defaultdict(list)
    for layout in layouts:
        x = layout.tensor
        if x.numel() and all(step >= 0 and step % x.itemsize == 0 for step in x._array.strides):
            by_kind[x.device, x.dtype, address(x) % x.itemsize].append(layout)
        else:  # PyTorch has no such strides
            layout.pack()
            storages.append(FileStorage([layout], x.numel()))
    for alike in by_kind.values():
        start, storage = 0, None
        for layout in sorted(alike, key=lambda layout: address(layout.tensor)):
            place = address(layout.tensor) // layout.tensor.itemsize
            if storage is None or place >= start + storage.size:
                start, storage = place, FileStorage([], 0)
                storages.append(storage)
            layout.offset = place - start
            storage.layouts.append(layout)
            storage.size = max(storage.size, layout.end)
    for storage in storages:
        views = {(layout.offset, layout.tensor.shape, layout.strides) for layout in storage.layouts}
        if len(views) == 1 and (count := storage.layouts[0].tensor.numel()) < storage.size:
            storage.size = count
            for layout in storage.layouts:
                layout.pack()
    order = {layout: number for number, layout in enumerate(layouts)}  # addresses would differ from run to run
    return sorted(storages, key=lambda storage: min(map(order.__getitem__, storage.layouts)))

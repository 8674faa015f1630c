"""The GPU's registry of kernels, and the context that they work in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._interface import Array, Shape
from ..._registry import Registry
from ..launch import INT32, Launcher, Library, arithmetic
from ..reduce import power_of_two

if TYPE_CHECKING:
    from ..backend import CudaBackend


class CudaContext:
    """One dtype on one GPU."""

    def __init__(self, backend: CudaBackend, dtype: np.dtype) -> None:
        self.backend, self.dtype, self.wide, self.dense = backend, dtype, arithmetic(dtype), backend.contiguous

    def library(self, file: str, **constants: Any) -> Library:
        """The CUDA kernels of a file, for this dtype."""
        return self.backend.library(file, S=self.dtype, **constants)

    def new(self, *shape: int) -> Array:
        """See `Allocator`."""
        return self.backend.empty(shape, self.dtype)

    def new_wide(self, *shape: int) -> Array:
        """See `Allocator`."""
        return self.backend.empty(shape, self.wide)

    def new_indices(self, *shape: int) -> Array:
        """See `Allocator`."""
        return self.backend.empty(shape, INT32)


REGISTRY = Registry[CudaContext]()
implements = REGISTRY.implements


def row_threads(width: int) -> int:
    """The size of a block that takes a row, with a thread for about four elements."""
    return max(32, power_of_two(width // 4, 512))


def by_rows(launcher: Launcher, shape: Shape, arrays: Sequence[Array], *numbers: float) -> None:
    """Launch a block for each row."""
    rows, threads = math.prod(shape[:-1]), row_threads(shape[-1])
    launcher(rows * threads, *arrays, rows, shape[-1], *numbers, threads=threads)

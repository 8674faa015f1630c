"""What the families of kernels share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._interface import Array, Shape
from ..launch import Launcher, Library, arithmetic
from ..reduce import power_of_two

if TYPE_CHECKING:
    from ..backend import CudaBackend


class Family:
    """Some kernels for one dtype on one GPU."""

    def __init__(self, backend: CudaBackend, dtype: np.dtype) -> None:
        self._backend, self._dtype, self._wide = backend, dtype, arithmetic(dtype)

    def _program(self, file: str, **constants: Any) -> Library:
        return self._backend.library(file, S=self._dtype, **constants)

    def _new(self, shape: Shape, dtype: np.dtype | None = None) -> Array:
        return self._backend.empty(shape, self._dtype if dtype is None else dtype)


def row_threads(width: int) -> int:
    """The size of a block that takes a row, with a thread for about four elements."""
    return max(32, power_of_two(width // 4, 512))


def by_rows(launcher: Launcher, shape: Shape, arrays: Sequence[Array], *numbers: float) -> None:
    """Launch a block for each row."""
    rows, threads = math.prod(shape[:-1]), row_threads(shape[-1])
    launcher(rows * threads, *arrays, rows, shape[-1], *numbers, threads=threads)

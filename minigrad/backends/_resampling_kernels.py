"""The kernels for resampling and warping, declared as those of `_kernels` are."""

from __future__ import annotations

import numpy as np

from ._interface import Array, Pair
from ._kernels import Two
from ._registry import Allocator, Kernel

GRID_MODES = ("nearest", "bilinear", "bicubic")
GRID_PADDINGS = ("zeros", "border", "reflection")


class Taps:
    """A sparse matrix in host memory, from `length` inputs to `size` outputs. `Taps` in resample.c has the layout."""

    def __init__(self, size: int, length: int, index: np.ndarray, weights: np.ndarray) -> None:
        self.size, self.length, self.index, self.weights = size, length, index, weights

    @classmethod
    def of(cls, size: int, length: int, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> Taps:
        """From its entries."""
        order = np.argsort(rows, kind="stable")
        starts, columns, weights = np.searchsorted(rows[order], np.arange(size + 1)), columns[order], weights[order]
        # The longest run of outputs that are copies of a run of inputs, as in the middle of a padded row.
        single = np.flatnonzero(np.diff(starts) == 1)
        copies = single[weights[starts[single]] == 1]
        shifts = columns[starts[copies]] - copies
        runs = np.split(copies, np.flatnonzero((np.diff(copies) != 1) | (np.diff(shifts) != 0)) + 1)
        run = max(runs, key=len)
        index = np.concatenate([[run[0], run[-1] + 1] if len(run) else [0, 0], starts, columns]).astype(np.int32)
        # Over bytes, which marks them as constants.
        return cls(size, length, np.frombuffer(index.tobytes(), np.int32), np.frombuffer(weights.tobytes()))


@Kernel
def resample(a: Allocator, x: Array, maps: tuple[Taps | None, ...]) -> Array:
    """Multiply each of the last axes by a matrix. None leaves one as it is."""
    lengths = x.shape[-len(maps) :]
    return a.new(*x.shape[: -len(maps)], *[taps.size if taps else n for taps, n in zip(maps, lengths)])


@Kernel
def grid_sample(a: Allocator, x: Array, grid: Array, mode: str, padding: str, align_corners: bool) -> Array:
    """(N, C, *lengths) and (N, *places, axes) to (N, C, *places), over two or three axes."""
    return a.new(*x.shape[:2], *grid.shape[1:-1])


@Kernel
def grid_sample_backward(
    a: Allocator, grad: Array, x: Array, grid: Array, mode: str, padding: str, align_corners: bool, needs: Pair
) -> Two:
    """The gradients of `x` and `grid`, each None unless it is needed."""
    return a.new(*x.shape) if needs[0] else None, a.new(*grid.shape) if needs[1] else None

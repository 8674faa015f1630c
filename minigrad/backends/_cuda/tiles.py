"""Plans for the tiled products of tiles.cuh. They take any strides in one launch, and beat cuBLAS only while small."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._precision import get_float32_matmul_precision
from .launch import THREADS, Launcher

if TYPE_CHECKING:
    from .backend import CudaBackend

SMALL = 1 << 27  # multiply-adds
_LEAST_RUN = 64  # of the inner axis, for each part
_MOST_PARTS = 64
_FILL = 2  # blocks for each multiprocessor, up to which the inner axis is cut


class Tile(NamedTuple):
    """How many elements of the result a thread holds: the constants of tiles.cuh."""

    ROWS: int
    COLUMNS: int


class Product(NamedTuple):
    """The struct of this name in tiles.cuh."""

    rows: int
    columns: int
    depth: int
    parts: int
    run: int
    jobs: int
    partial: int


def on_tensor_cores(dtype: np.dtype) -> bool:
    """Whether cuBLAS may use them for this dtype, and so be several times as quick."""
    return dtype.itemsize == 2 or (dtype.itemsize == 4 and get_float32_matmul_precision() != "highest")


def is_small(work: int, dtype: np.dtype) -> bool:
    """Whether so many multiply-adds are done sooner by our kernel than by cuBLAS."""
    return work <= SMALL // 8 or (work <= SMALL and dtype.itemsize == 4 and not on_tensor_cores(dtype))


def _count(tile: Tile, stack: int, rows: int, columns: int) -> int:
    return stack * -(-rows // (16 * tile.ROWS)) * -(-columns // (16 * tile.COLUMNS))


def choose(backend: CudaBackend, stack: int, rows: int, columns: int, depth: int) -> Tile:
    """Large tiles read less for each product, but there must be enough of them to fill the GPU."""
    large = Tile(4 if rows > 32 else 2, 4 if columns > 32 else 2)
    blocks = _count(large, stack, rows, columns) * min(max(depth // (4 * _LEAST_RUN), 1), _MOST_PARTS)
    return large if 3 * blocks >= 2 * backend.processors else Tile(2, 2)


def cut(backend: CudaBackend, tile: Tile, stack: int, rows: int, columns: int, depth: int) -> Product:
    """The jobs of a stack of products."""
    count = _count(tile, stack, rows, columns)
    parts = min(_FILL * backend.processors // max(count, 1), depth // _LEAST_RUN, _MOST_PARTS)
    run = -(-depth // (32 * parts)) * 32 if parts > 2 else depth  # two parts save less than it takes to join them
    parts = -(-depth // run)
    partial = count * parts * THREADS * tile.ROWS * tile.COLUMNS if parts > 1 else 0
    return Product(rows, columns, depth, parts, run, count * parts, partial)


def partials(launcher: Launcher, count: int) -> Any:
    """Scratch memory for the parts of a tiled kernel's products."""
    return launcher.backend.empty((count,), launcher.library.types["T"]) if count else None


def run(launcher: Launcher, product: Product, *arguments: Any) -> None:
    """Launch a kernel whose last parameters are one product and its scratch memory."""
    launcher(product.jobs * THREADS, *arguments, product, partials(launcher, product.partial))

"""Passes over many tensors in one launch: the optimizers' updates, and gradient clipping."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ... import _kernels as kernels
from ..._interface import Array
from ..._kernels import AdamStep, SgdStep, Two
from ..launch import PACK, THREADS, Launcher, Library
from .context import CudaContext, implements

LENGTH = 80  # six lists of this length fit the 4 KB that a kernel's arguments may take


@implements(kernels.adam)
def _adam(c: CudaContext, _: None, columns: Sequence[Sequence[Array]], step: AdamStep) -> None:
    _update(c, _library(c).adam, columns, step)


@implements(kernels.sgd)
def _sgd(c: CudaContext, _: None, columns: Sequence[Sequence[Array]], step: SgdStep) -> None:
    _update(c, _library(c).sgd, columns, step)


@implements(kernels.joint_norm)
def _joint_norm(c: CudaContext, results: Two, *arrays: Array) -> None:
    batches, earlier = list(_batches(c, arrays)), (None, None)
    for number, arguments in enumerate(batches, 1):
        blocks = min(-(-arguments[-1] // THREADS), 8 * c.backend.processors)
        norms = results if number == len(batches) else (c.new_wide(), c.new_wide())
        _library(c).joint_norm(blocks * THREADS, *arguments, *norms, *earlier, c.new_wide(2 * blocks))
        earlier = norms


@implements(kernels.clip)
def _clip(c: CudaContext, _: None, *operands: Any) -> None:
    for arguments in _batches(c, operands[:-3], writes=True):
        _library(c).clip(arguments[-1], *arguments, *operands[-3:])


def _library(c: CudaContext) -> Library:
    return c.library("updates.cu", LENGTH=LENGTH, WIDTH=PACK // c.wide.itemsize)


def _update(c: CudaContext, launcher: Launcher, columns: Sequence[Sequence[Array]], step: Sequence[float]) -> None:
    grads = list(map(c.dense, columns[-1]))  # first, so that running out of memory changes nothing
    for arguments in _batches(c, *columns[:-1], grads, writes=True):
        launcher(arguments[-1], *arguments, *step)


def _apart(arrays: Sequence[Array]) -> bool:
    """Whether no two of some contiguous arrays share memory, as parameters do after `b.data = a.data`."""
    spans = sorted([(x.data.ptr, x.nbytes) for x in arrays])
    return all(start + length <= following for (start, length), (following, _) in itertools.pairwise(spans))


def _cuts(arrays: Sequence[Array], writes: bool) -> Iterator[slice]:
    """Which arrays each launch takes. One launch would race on memory that two of them share, so those take turns."""
    for start in range(0, len(arrays), LENGTH):
        stop = min(start + LENGTH, len(arrays))
        if writes and not _apart(arrays[start:stop]):
            for index in range(start + 1, stop):
                if not _apart(arrays[start : index + 1]):
                    yield slice(start, index)
                    start = index
        yield slice(start, stop)


def _batches(c: CudaContext, *columns: Sequence[Array], writes: bool = False) -> Iterator[tuple[Any, ...]]:
    """For each launch, its share of each column, then the sizes, the ends and the number of packs."""
    width = PACK // c.wide.itemsize
    for cut in _cuts(columns[0], writes):
        shares = [column[cut] for column in columns]
        sizes = tuple([x.size for x in shares[0]])
        ends = tuple(itertools.accumulate([-(-size // width) for size in sizes]))
        yield *shares, sizes, ends, ends[-1]

"""Passes over many tensors in one launch: the optimizers' updates, and gradient clipping."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ... import _kernels as kernels
from ..._interface import Array
from ..._kernels import AdamStep, SgdStep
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
def _joint_norm(c: CudaContext, out: Array, *arrays: Array) -> None:
    batches, earlier = list(_batches(c, arrays)), None
    for number, arguments in enumerate(batches, 1):
        blocks = min(-(-arguments[-1] // THREADS), 8 * c.backend.processors)
        norm = out if number == len(batches) else c.new_wide()
        _library(c).joint_norm(blocks * THREADS, *arguments, norm, earlier, c.new_wide(2 * blocks))
        earlier = norm


@implements(kernels.scale)
def _scale(c: CudaContext, _: None, *arrays: Array) -> None:
    for arguments in _batches(c, arrays[:-1]):
        _library(c).scale(arguments[-1], *arguments, arrays[-1])


def _library(c: CudaContext) -> Library:
    return c.library("updates.cu", LENGTH=LENGTH, WIDTH=PACK // c.wide.itemsize)


def _update(c: CudaContext, launcher: Launcher, columns: Sequence[Sequence[Array]], step: Sequence[float]) -> None:
    grads = list(map(c.dense, columns[-1]))  # first, so that running out of memory changes nothing
    for arguments in _batches(c, *columns[:-1], grads):
        launcher(arguments[-1], *arguments, *step)


def _batches(c: CudaContext, *columns: Sequence[Array]) -> Iterator[tuple[Any, ...]]:
    """For each launch, its share of each column, then the sizes, the ends and the number of packs."""
    width = PACK // c.wide.itemsize
    for start in range(0, len(columns[0]), LENGTH):
        shares = [column[start : start + LENGTH] for column in columns]
        sizes = tuple([x.size for x in shares[0]])
        ends = tuple(itertools.accumulate([-(-size // width) for size in sizes]))
        yield *shares, sizes, ends, ends[-1]

"""Passes over many tensors in one launch: the optimizers' updates, and gradient clipping."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ..._interface import Array
from ..._kernels import AdamStep, SgdStep
from ..launch import PACK, THREADS, Launcher, Library
from .context import Family

LENGTH = 80  # six lists of this length fit the 4 KB that a kernel's arguments may take


class Updates(Family):
    """See `_kernels.Kernels`."""

    @functools.cached_property
    def _updates(self) -> Library:
        return self._program("updates.cu", LENGTH=LENGTH, WIDTH=PACK // self._wide.itemsize)

    def adam(
        self, params: Sequence[Array], means: Sequence[Array], squares: Sequence[Array], grads: Sequence[Array],
        step: AdamStep,
    ) -> None:  # fmt: skip
        self._update(self._updates.adam, (params, means, squares), grads, step)

    def sgd(self, params: Sequence[Array], velocities: Sequence[Array], grads: Sequence[Array], step: SgdStep) -> None:
        self._update(self._updates.sgd, (params, velocities), grads, step)

    def joint_norm(self, *arrays: Array) -> Array:
        norm = None
        for arguments in self._batches(arrays):
            blocks = min(-(-arguments[-1] // THREADS), 8 * self._backend.processors)
            earlier, norm, partials = norm, self._new((), self._wide), self._new((2 * blocks,), self._wide)
            self._updates.joint_norm(blocks * THREADS, *arguments, norm, earlier, partials)
        return norm

    def scale(self, *arrays: Array) -> None:
        for arguments in self._batches(arrays[:-1]):
            self._updates.scale(arguments[-1], *arguments, arrays[-1])

    def _update(
        self, launcher: Launcher, written: Sequence[Sequence[Array]], grads: Sequence[Array], step: Sequence[float]
    ) -> None:
        grads = list(map(self._backend.contiguous, grads))  # first, so that running out of memory changes nothing
        for arguments in self._batches(*written, grads):
            launcher(arguments[-1], *arguments, *step)

    def _batches(self, *columns: Sequence[Array]) -> Iterator[tuple[Any, ...]]:
        """For each launch, its share of each column, then the sizes, the ends and the number of packs."""
        width = self._updates.constants["WIDTH"]
        for start in range(0, len(columns[0]), LENGTH):
            shares = [column[start : start + LENGTH] for column in columns]
            sizes = tuple([x.size for x in shares[0]])
            ends = tuple(itertools.accumulate([-(-size // width) for size in sizes]))
            yield *shares, sizes, ends, ends[-1]

"""Gives each rank its share of a dataset."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sized

from ...ops._random.draw import Generator
from .sampler import Sampler, _positive, _shuffled

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[int]):
    """Every `num_replicas`-th index of an order that all ranks share. Call `set_epoch` before each epoch.

    So that all get as many, the first few indices are repeated, or with `drop_last` the last few are left out.
    """

    def __init__(
        self, dataset: Sized, num_replicas: int | None = None, rank: int | None = None, shuffle: bool = True,
        seed: int = 0, drop_last: bool = False,
    ) -> None:  # fmt: skip
        if num_replicas is None or rank is None:
            from ...distributed._job import ranks  # not sooner: under a launcher, importing it enlists the process

            job = ranks("DistributedSampler")
            num_replicas, rank = job.size if num_replicas is None else num_replicas, job.rank if rank is None else rank
        self.num_replicas = _positive("DistributedSampler", "num_replicas", num_replicas)
        if not 0 <= operator.index(rank) < num_replicas:
            raise ValueError(f"DistributedSampler: there is no rank {rank}; use 0 to {num_replicas - 1}")
        self.dataset, self.rank, self.epoch = dataset, rank, 0
        self.shuffle, self.seed, self.drop_last = shuffle, operator.index(seed), drop_last
        whole, rest = divmod(len(dataset), num_replicas)
        self.num_samples = whole + (rest > 0 and not drop_last)
        self.total_size = self.num_samples * num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Choose the shuffle. Without this, every epoch has the same order."""
        self.epoch = operator.index(epoch)

    def __iter__(self) -> Iterator[int]:
        count = len(self.dataset)
        if abs(count - self.total_size) >= self.num_replicas:
            raise RuntimeError(f"DistributedSampler: the dataset's length has changed to {count}; make a new sampler")
        order = _shuffled(count, Generator().manual_seed(self.seed + self.epoch)) if self.shuffle else range(count)
        return itertools.islice(itertools.cycle(order), self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples

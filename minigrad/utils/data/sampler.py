"""The orders in which a DataLoader visits samples. They are drawn on the CPU, whatever the default device."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

from ... import ops
from ..._base import dtypes
from ..._base.errors import ShapeError
from ...ops._random.draw import Generator

__all__ = [
    "BatchSampler", "RandomSampler", "Sampler", "SequentialSampler", "SubsetRandomSampler", "WeightedRandomSampler",
]  # fmt: skip

T = TypeVar("T", covariant=True)


def _positive(name: str, option: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < 1:
        raise ValueError(f"{name}: {option} must be a positive integer, got {value!r}")
    return int(value)


def _shuffled(count: int, generator: Generator | None) -> list[int]:
    return ops.randperm(count, generator=generator, device="cpu").tolist()


class Sampler(Generic[T]):
    """An iterable of indices. Subclass this and define `__iter__`, and `__len__` if the loader needs a length."""

    def __init__(self, data_source: Sized | None = None) -> None:
        """`data_source` is accepted because older subclasses pass it up."""

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__(self)")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` random indices, by default one for each sample. Without replacement, none repeats until all do."""

    def __init__(
        self, data_source: Sized, replacement: bool = False, num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:  # fmt: skip
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = None if num_samples is None else _positive("RandomSampler", "num_samples", num_samples)
        self._population()

    def _population(self) -> int:
        if not len(self.data_source):
            raise ValueError("RandomSampler: cannot shuffle an empty dataset; check where its samples come from")
        return len(self.data_source)

    @property
    def num_samples(self) -> int:
        """How many indices one pass gives."""
        return self._num_samples or len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        count = self._population()

        def block() -> list[int]:  # in blocks, because programs ask for 10**10 samples to mean "for ever"
            if not self.replacement:
                return _shuffled(count, self.generator)
            return ops.randint(count, (min(len(self), 4096),), generator=self.generator, device="cpu").tolist()

        return itertools.islice(itertools.chain.from_iterable(iter(block, None)), len(self))

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """These indices, in a random order."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        return (self.indices[place] for place in _shuffled(len(self), self.generator))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` random indices, each as likely as its weight."""

    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        self.weights = ops.as_tensor(weights, dtype=dtypes.float64, device="cpu")
        if self.weights.ndim != 1:
            raise ShapeError(f"WeightedRandomSampler: expected one weight a sample, got shape {self.weights.shape}")
        self.num_samples = _positive("WeightedRandomSampler", "num_samples", num_samples)
        self.replacement, self.generator = replacement, generator

    def __iter__(self) -> Iterator[int]:
        return iter(ops.multinomial(self.weights, len(self), self.replacement, generator=self.generator).tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[Any]]):
    """Another sampler's indices in lists of `batch_size`. The last is shorter, or with `drop_last` left out."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = _positive("BatchSampler", "batch_size", batch_size)

    def __iter__(self) -> Iterator[list[Any]]:
        indices = iter(self.sampler)

        def take() -> list[Any]:
            batch = list(itertools.islice(indices, self.batch_size))
            return batch if len(batch) == self.batch_size or not self.drop_last else []

        return iter(take, [])  # not a generator, which would end at a stream's first bad sample

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size)  # type: ignore[arg-type]
        return whole + (rest > 0 and not self.drop_last)

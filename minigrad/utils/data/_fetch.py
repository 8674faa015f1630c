"""Making one batch. It depends only on the indices and a seed, so any process makes the same one at any time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..._core import dispatch
from ..._tensor import Tensor
from ...ops._conversion import move
from ...ops._creation import from_numpy
from ...ops._indexing.subscript import Take
from ...ops._random.draw import default_generator
from ._collate import default_collate
from ._streams import PrivateIterator, PrivateStreams
from .dataset import Subset, TensorDataset

_ROWS = Take(0, 1)


class Fetcher:
    """What a worker needs to know of a DataLoader."""

    def __init__(self, dataset: Any, collate: Callable[[Any], Any], batched: bool) -> None:
        self.dataset, self.collate, self.batched = dataset, collate, batched
        self.tensors, self.rows = _in_memory(dataset) if batched and collate is default_collate else ((), None)
        self.seeded = False  # by a `worker_init_fn`: then the batches draw from the default generator itself

    def fetch(self, indices: Any, seed: int) -> Any:
        """The batch with these indices, or without batching the sample with this one."""
        if self.tensors and (rows := _integers(indices)) is not None:
            index = from_numpy(rows if self.rows is None else self.rows[rows])
            return [dispatch(_ROWS, x, move(index, x._backend)) for x in self.tensors]
        return self._streams(seed).run(_guarded, self._make, indices)

    def _streams(self, seed: int) -> PrivateStreams:
        return PrivateStreams([] if self.seeded else [default_generator], [seed])

    def _make(self, indices: Any) -> Any:
        return self.collate(_samples(self.dataset, indices) if self.batched else self.dataset[indices])

    def stream(self, source: Iterable[Any], seed: int) -> Iterator[Any]:
        """The batches of an IterableDataset, from the dataset itself or from a BatchSampler over it."""
        streams = self._streams(seed)
        return map(functools.partial(streams.run, _guarded, self.collate), PrivateIterator(streams, source))


def _guarded(function: Callable[[Any], Any], argument: Any) -> Any:
    try:
        return function(argument)
    except StopIteration as error:  # it would pass for the end of the epoch
        raise RuntimeError("DataLoader: the dataset or collate_fn raised StopIteration") from error


def _indexes_as(dataset: Any, cls: type[Any]) -> bool:
    """Whether the dataset has `cls`'s way of finding samples, which a subclass may have replaced."""
    return getattr(type(dataset), "__getitem__", None) is cls.__getitem__ and not hasattr(dataset, "__getitems__")


def _samples(dataset: Any, indices: Any) -> Any:
    if _indexes_as(dataset, Subset):
        return _samples(dataset.dataset, [dataset.indices[index] for index in indices])
    many = getattr(dataset, "__getitems__", None)
    return many(indices) if many else [dataset[index] for index in indices]


def _integers(indices: Any) -> np.ndarray | None:
    """The indices as one int64 array, or None if they are something else."""
    if not isinstance(indices, Tensor | np.ndarray) and not (
        isinstance(indices, Sequence) and indices and isinstance(indices[0], int | np.integer)
    ):
        return None
    array = indices.numpy(force=True) if isinstance(indices, Tensor) else np.asarray(indices)
    return array.astype(np.int64, copy=False) if array.ndim == 1 and array.dtype.kind in "iu" else None


def _in_memory(dataset: Any) -> tuple[Sequence[Tensor], np.ndarray | None]:
    """The tensors from which whole batches can be sliced, if any, and for a Subset the rows that it keeps."""
    if _indexes_as(dataset, TensorDataset):
        return dataset.tensors, None
    if _indexes_as(dataset, Subset):
        tensors, rows = _in_memory(dataset.dataset)
        if tensors and (kept := _integers(dataset.indices)) is not None:
            return tensors, kept if rows is None else rows[kept]
    return (), None

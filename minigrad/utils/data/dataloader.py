"""The DataLoader.

An epoch follows from a few seeds, drawn when it starts: the sampler and each batch get private random streams from
them. So workers give the same batches however far they run ahead, and the seeds and a count are enough to resume.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeAlias, TypeVar

from ..._base.caller import warn
from ...ops._random.draw import Generator, default_generator, randint
from ._collate import default_collate, default_convert
from ._fetch import Fetcher, PrivateStreams
from ._workers import Pool, get_worker_info
from .dataset import Dataset, IterableDataset
from .distributed import DistributedSampler
from .sampler import BatchSampler, RandomSampler, SequentialSampler

__all__ = ["DataLoader", "Dataset", "IterableDataset", "default_collate", "default_convert", "get_worker_info"]

T = TypeVar("T", covariant=True)
# For each batch, its indices and a function that gives it. If that raises, the epoch can still go on.
Deliveries: TypeAlias = Iterator[tuple[Any, Callable[[], Any]]]


@dataclasses.dataclass(eq=False)
class _Progress:
    """How far an epoch has come."""

    seeds: list[int]
    batches: int = 0
    last_indices: Any = None
    finished: bool = False


# The epochs that something still holds, and their loaders.
_epochs: weakref.WeakKeyDictionary[_Progress, weakref.ref[Any]] = weakref.WeakKeyDictionary()


class DataLoader(Generic[T]):
    """The batches of a dataset: iterate over it once for each epoch.

    With `num_workers`, other processes make the same batches in the background. `state_dict` holds the place in the
    current epoch. `pin_memory`, `pin_memory_device` and `in_order` are hints: batches always come in order.
    """

    def __init__(
        self, dataset: Any, batch_size: int | None = 1, shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None, batch_sampler: Iterable[Any] | None = None, num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None, pin_memory: bool = False, drop_last: bool = False,
        timeout: float = 0, worker_init_fn: Callable[[int], None] | None = None, multiprocessing_context: Any = None,
        generator: Generator | None = None, *, prefetch_factor: int | None = None, persistent_workers: bool = False,
        pin_memory_device: str = "", in_order: bool = True,
    ) -> None:  # fmt: skip
        self._streams = isinstance(dataset, IterableDataset)
        ordered = shuffle or sampler is not None
        for wrong, message in [
            (not hasattr(dataset, "__getitem__"), "the dataset needs __getitem__, or to be an IterableDataset"),
            (self._streams and (ordered or batch_sampler is not None), "a stream takes no shuffle and no sampler"),
            (shuffle and sampler is not None, "the sampler decides the order, so leave out shuffle"),
            (batch_sampler is not None and (ordered or drop_last or batch_size != 1),
             "the batch_sampler decides the batches, so leave out batch_size, shuffle, sampler and drop_last"),
            (batch_size is None and drop_last, "drop_last needs a batch_size"),
            (num_workers < 0 or timeout < 0, "num_workers and timeout cannot be negative"),
            (prefetch_factor is not None and prefetch_factor < 1, "prefetch_factor must be at least 1"),
            (generator is not None and not isinstance(generator, Generator), "expected a minigrad.Generator"),
        ]:  # fmt: skip
            if wrong:
                raise ValueError(f"DataLoader: {message}")
        if sampler is None and not self._streams:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(dataset if sampler is None else sampler, batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler, self.generator = dataset, sampler, batch_sampler, generator
        self._batch_size, self._drop_last = batch_size, drop_last
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self.num_workers, self.worker_init_fn, self.timeout = num_workers, worker_init_fn, timeout
        self.multiprocessing_context, self.pin_memory = multiprocessing_context, pin_memory
        self.prefetch_factor, self.persistent_workers = prefetch_factor or 2, persistent_workers
        self._progress: _Progress | None = None
        self._to_resume: dict[str, Any] | None = None
        self._idle_pool: Pool | None = None

    @property
    def batch_size(self) -> int | None:
        """The number of samples in a batch. Make a new loader to change it."""
        return self._batch_size

    @property
    def drop_last(self) -> bool:
        """Whether a last, shorter batch is left out."""
        return self._drop_last

    def __len__(self) -> int:
        return len(self._source())

    def __iter__(self) -> Iterator[Any]:
        saved, self._to_resume = self._to_resume, None
        generators = self._generators()
        if saved is None:
            sources = [self.generator, *generators[1:]]
            progress = _Progress([randint(1 << 62, (), generator=source, device="cpu").item() for source in sources])
        else:
            progress = _Progress(list(saved["seeds"]), saved["batches"])
        fetcher = Fetcher(self.dataset, self.collate_fn, self.batch_sampler is not None)
        seed = progress.seeds[0]
        if self._streams:
            deliveries = self._read_stream(fetcher, seed)
            next(deliveries)
            _skip(deliveries, progress.batches)
        else:
            order = PrivateStreams(generators, progress.seeds).iterate(self._source())
            progress.last_indices = _skip(order, progress.batches)
            if saved is not None and self._fingerprint(progress) != saved["fingerprint"]:
                raise RuntimeError(
                    "DataLoader: cannot resume, because the sampler gave other indices than before; it should draw "
                    "only from minigrad's default generator or from its attribute `generator`, and any set_epoch() "
                    "should be given the saved epoch"
                )
            # Batches' seeds start far from the workers', which are `seed` plus their number.
            deliveries = self._fetch(fetcher, zip(order, itertools.count(seed + (1 << 32) + progress.batches)), seed)
            next(deliveries)
        self._progress, _epochs[progress] = progress, weakref.ref(self)
        return _Epoch(self, deliveries, progress)

    def state_dict(self) -> dict[str, Any]:
        """The place in the epoch that was read last, if it is unfinished, and the state of our own generators."""
        progress, epoch = self._progress, self._to_resume
        if any(owner() is self and other is not progress and not other.finished for other, owner in _epochs.items()):
            warn(
                "DataLoader.state_dict: an unfinished iterator of this loader was not the last one read, so its place "
                "is not saved; use a second loader to evaluate or look at samples"
            )
        if epoch is None and progress is not None and not progress.finished:
            fingerprint = self._fingerprint(progress)
            epoch = {"seeds": list(progress.seeds), "batches": progress.batches, "fingerprint": fingerprint}
        states = [generator.get_state() for generator in self._generators()[1:]]
        return {"setup": self._setup(), "generators": states, "epoch": epoch}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Make the next iteration go on from a `state_dict`, with the batch after the last one that was given out."""
        if not {"setup", "generators", "epoch"} <= state_dict.keys():
            raise ValueError(f"DataLoader.load_state_dict: expected a loader's state, got {list(state_dict)[:5]}")
        setup = dict(state_dict["setup"])
        if state_dict["epoch"] is None and isinstance(self.sampler, DistributedSampler):
            setup["batch_size"] = self._setup()["batch_size"]  # between epochs, more ranks may take more at a time
        if setup != self._setup():
            raise ValueError(
                f"DataLoader.load_state_dict: the state is of a loader with {state_dict['setup']}, but this one has "
                f"{self._setup()}; build it in the same way (with several ranks, batch_size is the sum of theirs)"
            )
        for generator, state in zip(self._generators()[1:], state_dict["generators"]):
            generator.set_state(state)
        self._progress, self._to_resume = None, state_dict["epoch"]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle_pool": None}

    def _source(self) -> Any:
        """What has one item for each batch."""
        if self.batch_sampler is not None:
            return self.batch_sampler
        return self.dataset if self._streams else self.sampler

    def _stream_source(self) -> Any:
        return self._source() if self._streams else None

    def _generators(self) -> list[Generator]:
        """The default generator, then any others that the loader and its samplers have."""
        holders = self, self.sampler, self.batch_sampler, getattr(self.batch_sampler, "sampler", None)
        found = [default_generator, *(getattr(holder, "generator", None) for holder in holders)]
        return list(dict.fromkeys(item for item in found if isinstance(item, Generator)))

    def _fingerprint(self, progress: _Progress) -> int:
        """Changes if the epoch's order does. It is the same for all ranks, so that any can take up rank 0's place."""
        sampler = self.sampler  # a subclass may order its samples by anything
        order = (sampler.shuffle, sampler.seed, sampler.epoch) if type(sampler) is DistributedSampler else None
        return zlib.crc32(repr(order or progress.last_indices).encode())

    def _setup(self) -> dict[str, Any]:
        """What must be the same for a saved place to mean the same."""
        shares = self.sampler.num_replicas if isinstance(self.sampler, DistributedSampler) else 1
        setup: dict[str, Any] = {"batch_size": self.batch_size and int(self.batch_size) * shares}
        setup["generators"] = len(self._generators()) - 1
        if self._streams:
            setup["num_workers"] = self.num_workers
        elif hasattr(self.dataset, "__len__"):
            setup["samples"] = len(self.dataset)
        return setup

    # The two generators below first yield nothing of use, so that `__iter__` can set the workers going.

    def _fetch(self, fetcher: Fetcher, requests: Iterator[tuple[Any, int]], seed: int) -> Deliveries:
        # Slicing a batch is quicker than receiving one from a worker.
        if not self.num_workers or (fetcher.tensors and self.worker_init_fn is None):
            yield None, list
            for request in requests:
                yield request[0], functools.partial(fetcher.fetch, *request)
            return
        with _Lease(self, fetcher, seed) as pool:
            asked: collections.deque[tuple[int, Any]] = collections.deque()
            turns = zip(itertools.cycle(range(self.num_workers)), requests)

            def ask(count: int) -> None:
                for worker, request in itertools.islice(turns, count):
                    pool.ask(worker, request)
                    asked.append((worker, request[0]))

            ask(self.num_workers * self.prefetch_factor)
            yield None, list
            while asked:
                worker, indices = asked.popleft()
                reply = pool.answer(worker)
                ask(1)
                yield indices, reply.open

    def _read_stream(self, fetcher: Fetcher, seed: int) -> Deliveries:
        if not self.num_workers:
            yield None, list
            for batch in fetcher.stream(self._source(), seed):
                yield None, functools.partial(_itself, batch)
            return
        with _Lease(self, fetcher, seed) as pool:
            pool.ask(0, (True, seed))
            yield None, list
            reply = pool.answer(0)  # which tells whether the stream shares itself out among workers
            workers = range(self.num_workers if reply.sharded else 1)
            asked = collections.deque(workers[1:])
            for worker in workers[1:]:
                pool.ask(worker, (True, seed))
            for worker in [*workers] * (self.prefetch_factor - 1):
                pool.ask(worker, (False, seed))
                asked.append(worker)
            worker = 0
            while True:
                if reply.kind != "end":
                    pool.ask(worker, (False, seed))
                    asked.append(worker)
                    yield None, reply.open
                if not asked:
                    return
                worker = asked.popleft()
                reply = pool.answer(worker)


def _itself(batch: Any) -> Any:
    return batch


def _skip(items: Iterator[Any], count: int) -> Any:
    """Pass over the items that were used before a save, and return the last."""
    seen, item = 0, None
    for item in itertools.islice(items, count):  # noqa: B007
        seen += 1
    if seen < count:
        raise RuntimeError(f"DataLoader: cannot resume after batch {count}, because the epoch now has only {seen}")
    return item


class _Lease:
    """Workers for one epoch. Persistent ones are kept only if it ends in full, with no reply left in their pipes."""

    def __init__(self, loader: DataLoader[Any], fetcher: Fetcher, seed: int) -> None:
        self.loader, self.pool = loader, loader._idle_pool or Pool(loader, fetcher, seed)
        loader._idle_pool = None

    def __enter__(self) -> Pool:
        return self.pool

    def __exit__(self, interruption: object, *details: object) -> None:
        if interruption is None and self.loader.persistent_workers:
            self.loader._idle_pool = self.pool
        else:
            self.pool.close()


class _Epoch:
    """The iterator of a DataLoader. Dropping it ends its workers."""

    def __init__(self, loader: DataLoader[Any], deliveries: Deliveries, progress: _Progress) -> None:
        self._loader, self._deliveries, self._progress = loader, deliveries, progress

    def __iter__(self) -> _Epoch:
        return self

    def __next__(self) -> Any:
        progress = self._loader._progress = self._progress
        try:
            progress.last_indices, deliver = next(self._deliveries)
        except StopIteration:
            progress.finished = True
            raise
        progress.batches += 1
        return deliver()

    def __len__(self) -> int:
        return len(self._loader)

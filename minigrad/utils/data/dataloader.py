"""The DataLoader.

An epoch follows from a few seeds, drawn when it starts: the sampler and each batch get private random streams from
them. So workers give the same batches however far they run ahead, and the seeds and a count are enough to resume.
"""

from __future__ import annotations

import itertools
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from ..._base.caller import warn
from ...ops._random.draw import Generator, default_generator, randint
from ._collate import default_collate, default_convert
from ._epoch import Epoch, Progress, fetched, streamed, too_short
from ._fetch import Fetcher
from ._streams import DrawnGenerators, PrivateIterator, PrivateStreams, StreamStart, saved_states
from ._workers import Pool, Seeding, get_worker_info, settings_of
from .dataset import Dataset, IterableDataset
from .distributed import DistributedSampler
from .sampler import BatchSampler, RandomSampler, SequentialSampler

__all__ = ["DataLoader", "Dataset", "IterableDataset", "default_collate", "default_convert", "get_worker_info"]

T = TypeVar("T", covariant=True)
_FIXED = {"dataset", "sampler", "batch_sampler", "batch_size", "drop_last"}  # each is built from the others


class DataLoader(Generic[T]):
    """The batches of a dataset: iterate over it once for each epoch.

    With `num_workers`, other processes make the same batches in the background. `state_dict` holds the place in the
    current epoch. `pin_memory`, `pin_memory_device` and `in_order` are hints: batches always come in order.
    """

    __initialized = False  # PyTorch's name, which subclasses clear to replace the batch sampler
    batch_size: int | None = None
    drop_last = False
    _drawn: DrawnGenerators | None = None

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
        self.batch_size, self.drop_last = batch_size, drop_last
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self.num_workers, self.worker_init_fn, self.timeout = num_workers, worker_init_fn, timeout
        self.multiprocessing_context, self.pin_memory = multiprocessing_context, pin_memory
        self.prefetch_factor, self.persistent_workers = prefetch_factor or 2, persistent_workers
        self._progress: Progress | None = None  # of the epoch that was read last
        self._epochs: list[weakref.ref[Epoch]] = []  # the iterators that something still holds
        self._to_resume: dict[str, Any] | None = None
        self._idle_pool: Pool | None = None
        self._seeding: Seeding | None = None  # for the next epoch: one that was loaded, or that of persistent workers
        self.__initialized = True

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and self.__initialized and value is not getattr(self, name):
            raise ValueError(f"DataLoader: {name} cannot be set after the loader is built; make a new loader")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __iter__(self) -> Iterator[Any]:
        return self._get_iterator()

    def _get_iterator(self) -> Iterator[Any]:
        saved, generators = self._to_resume, self._generators()
        if saved is None:
            sources = [self.generator, *generators[1:]]
            seeds = [int(randint(1 << 62, (), generator=source, device="cpu")) for source in sources]
        else:
            seeds = list(saved["seeds"])
        progress = Progress(seeds, self._next_seeding(seeds[0]), saved["batches"] if saved else 0)
        fetcher = Fetcher(self.dataset, self.collate_fn, self.batch_sampler is not None)
        if self._streams:
            epoch = Epoch(self, streamed(self, fetcher, progress), progress)
            progress.start = StreamStart(self.dataset, self.collate_fn, in_process=not self.num_workers)
            progress.start.read_again(saved and saved.get("stream"), epoch.given_before())
        else:
            self._datasets_generators()  # noted before anything is drawn
            order = PrivateIterator(PrivateStreams(generators, seeds), self._index_sampler)
            progress.last_indices = _skip(order, progress.batches)
            if saved is not None and self._fingerprint(progress) != saved["fingerprint"]:
                raise RuntimeError(
                    "DataLoader: cannot resume, because the sampler gave other indices than before; it should draw "
                    "only from minigrad's default generator or from its attribute `generator`, and any set_epoch() "
                    "should be given the saved epoch; a new loader starts afresh"
                )
            # Batches' seeds start far from the workers', which are the first seed plus their number.
            requests = zip(order, itertools.count(seeds[0] + (1 << 32) + progress.batches))
            epoch = Epoch(self, fetched(self, fetcher, progress, requests), progress)
        self._epochs = [*(other for other in self._epochs if other()), weakref.ref(epoch)]
        self._progress, self._to_resume, self._seeding = progress, None, None
        return epoch

    def _next_seeding(self, seed: int) -> Seeding:
        if self._idle_pool and self._idle_pool.settings != settings_of(self):
            self._idle_pool = self._seeding = None
        if self._seeding is None:
            return Seeding(seed, [{}] * self.num_workers)
        states: list[Any] = self._seeding.states + [{}] * self.num_workers
        return self._seeding._replace(states=states[: self.num_workers])

    def state_dict(self) -> dict[str, Any]:
        """The place in the current epoch, if it is unfinished, and the state of our own and our workers' generators."""
        progress, epoch, seeding = self._current(), self._to_resume, self._seeding
        if epoch is None and progress is not None and not progress.finished:
            fingerprint, seeding = self._fingerprint(progress), progress.seeding
            epoch = {"seeds": list(progress.seeds), "batches": progress.batches, "fingerprint": fingerprint}
            if progress.start:
                epoch["stream"] = progress.start.saved()
        states = [generator.get_state() for generator in self._generators()[1:]]
        drawn = [*map(saved_states, seeding.states)] if seeding else []
        workers = seeding and seeding._replace(states=drawn if any(drawn) else [])._asdict()
        own = saved_states(self._datasets_generators().pickled())
        return {"setup": self._setup(), "generators": states, "epoch": epoch, "workers": workers, "dataset": own}

    def _current(self) -> Progress | None:
        """The epoch that was read last, unless that was only a look at some samples in the middle of another."""
        iterators = [reference() for reference in self._epochs]
        held = [epoch._progress for epoch in iterators if epoch is not None and not epoch._progress.finished]
        current = self._progress
        if current not in held:  # an iterator that has given one batch may be such a look itself, left in a variable
            current = next((progress for progress in reversed(held) if progress.batches > 1), current)
        if any(progress is not self._progress for progress in held):
            warn(
                "DataLoader.state_dict: this loader has several iterators, and only one's place is saved; use a second "
                "loader to evaluate or look at samples"
            )
        return current

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Make the next iteration go on from a `state_dict`, with the batch after the last one that was given out."""
        if not {"setup", "generators", "epoch"} <= state_dict.keys():
            raise ValueError(f"DataLoader.load_state_dict: expected a loader's state, got {list(state_dict)[:5]}")
        setup, epoch, workers = dict(state_dict["setup"]), state_dict["epoch"], state_dict.get("workers")
        if epoch is None and isinstance(self.sampler, DistributedSampler):
            setup["batch_size"] = self._setup()["batch_size"]  # between epochs, more ranks may take more at a time
        if setup != self._setup():
            raise ValueError(
                f"DataLoader.load_state_dict: the state is of a loader with {state_dict['setup']}, but this one has "
                f"{self._setup()}; build it in the same way (with several ranks, batch_size is the sum of theirs)"
            )
        for generator, state in zip(self._generators()[1:], state_dict["generators"]):
            generator.set_state(state)
        self._datasets_generators().restore(state_dict.get("dataset", {}))
        self._progress, self._to_resume, self._idle_pool, self._epochs = None, epoch, None, []
        if workers and (epoch or self.persistent_workers):
            self._seeding = Seeding(**workers)
        else:
            self._seeding = epoch and Seeding(epoch["seeds"][0], [], follows_init=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle_pool": None, "_epochs": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_epochs": [], "_seeding": None, "_DataLoader__initialized": True} | state)
        for name in {"_batch_size", "_drop_last"} & state.keys():  # as release 0.1.0 pickled them
            vars(self)[name[1:]] = vars(self).pop(name)

    @property
    def _index_sampler(self) -> Any:
        """What has one item for each batch."""
        if self.batch_sampler is not None:
            return self.batch_sampler
        return self.dataset if self._streams else self.sampler

    def _stream_source(self) -> Any:
        return self._index_sampler if self._streams else None

    def _generators(self) -> list[Generator]:
        """The default generator, then any others that the loader and its samplers have."""
        holders = self, self.sampler, self.batch_sampler, getattr(self.batch_sampler, "sampler", None)
        found = [default_generator, *(getattr(holder, "generator", None) for holder in holders)]
        return list(dict.fromkeys(item for item in found if isinstance(item, Generator)))

    def _datasets_generators(self) -> DrawnGenerators:
        """Those that the dataset and `collate_fn` hold in this process. A stream's are in its `StreamStart`."""
        if self._drawn is None:
            holders = [] if self._streams or self.num_workers else [self.dataset, self.collate_fn]
            self._drawn = DrawnGenerators(holders, in_worker=False)
        return self._drawn

    def _fingerprint(self, progress: Progress) -> int:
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


def _skip(items: Iterator[Any], count: int) -> Any:
    """Pass over the items that were used before a save, and return the last."""
    seen, item = 0, None
    for item in itertools.islice(items, count):  # noqa: B007
        seen += 1
    if seen < count:
        raise too_short(count, seen)
    return item


_Progress = Progress  # a loader that release 0.1.0 pickled names it

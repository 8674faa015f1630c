"""One pass over a DataLoader.

A generator lays out its steps, and `Epoch` takes them. Whatever is slow or may fail is in a step, not in the generator,
which any exception would end. So after a timeout or Ctrl-C the step is simply taken again.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from ._fetch import Fetcher
from ._streams import StreamStart
from ._workers import Pool, Reply, Seeding


@dataclasses.dataclass(eq=False)
class Progress:
    """How far an epoch has come."""

    seeds: list[int]
    seeding: Seeding | Any = None
    batches: int = 0
    last_indices: Any = None
    finished: bool = False
    start: StreamStart | None = None  # only of an IterableDataset


class Delivery(NamedTuple):
    """The step that gives a batch. If `open` raises an Exception, that takes the batch's place."""

    open: Callable[[], Any]
    indices: Any = None
    worker: int = 0
    generators: bytes = b""  # that worker's, if they are to be saved


# Any step but a Delivery is a function that waits. The first is None, which lets the workers be set going.
Steps: TypeAlias = Iterator[Delivery | Callable[[], None] | None]


class Epoch:
    """The iterator of a DataLoader. Dropping it ends its workers."""

    def __init__(self, loader: Any, steps: Steps, progress: Progress) -> None:
        self._loader, self._steps, self._progress = loader, steps, progress
        self._step, self._lock = next(steps), threading.RLock()

    def __iter__(self) -> Epoch:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        with self._lock:
            progress = self._loader._progress = self._progress
            if (delivery := self._next_delivery()) is None:
                raise StopIteration
            try:
                batch = delivery.open()
            except Exception:
                self._count(progress, delivery)
                raise
            if progress.start and not progress.batches:
                progress.start.note_first(batch)
            self._count(progress, delivery)
            return batch

    def _count(self, progress: Progress, delivery: Delivery) -> None:
        progress.batches, progress.last_indices, self._step = progress.batches + 1, delivery.indices, None
        if delivery.generators:
            progress.seeding.states[delivery.worker] = delivery.generators

    def given_before(self) -> Iterator[Callable[[], Any]]:
        """For a resumed stream, what opens each of the batches that have been counted already."""
        for seen in range(count := self._progress.batches):
            if (delivery := self._next_delivery()) is None:
                raise too_short(count, seen)
            self._step = None
            yield delivery.open

    def _next_delivery(self) -> Delivery | None:
        while not isinstance(self._step, Delivery):
            if self._step is not None:
                self._step()
            self._step = None
            for self._step in self._steps:  # noqa: B020  # after a call of `next`, Ctrl-C could lose the step
                break
            else:
                if self._progress.finished:
                    return None
                raise RuntimeError(
                    f"DataLoader: this iterator was stopped by an error after {self._progress.batches} batches; to go "
                    "on from there, call loader.load_state_dict(loader.state_dict()) and iterate again"
                )
        return self._step


def too_short(count: int, seen: int) -> RuntimeError:
    """The error for a saved place that lies beyond the epoch's end."""
    return RuntimeError(f"DataLoader: cannot resume after batch {count}, because the epoch now has only {seen}")


class _Lease:
    """Workers for one epoch. Persistent ones are kept only if it ends in full, with no reply left in their pipes."""

    def __init__(self, loader: Any, fetcher: Fetcher, seeding: Seeding) -> None:
        self.loader, self.seeding = loader, seeding
        self.pool, loader._idle_pool = loader._idle_pool or Pool(loader, fetcher, seeding), None

    def __enter__(self) -> Pool:
        return self.pool

    def __exit__(self, interruption: object, *details: object) -> None:
        loader = self.loader
        if (
            interruption is None
            and loader.persistent_workers
            and loader._to_resume is None
            and self.seeding.follows_init
        ):
            loader._idle_pool, loader._seeding = self.pool, self.seeding
        else:
            self.pool.close()


def _waiting(loader: Any, pool: Pool, worker: int) -> Callable[[], None]:
    return lambda: pool.wait(worker, loader.timeout)


def fetched(loader: Any, fetcher: Fetcher, progress: Progress, requests: Iterator[tuple[Any, int]]) -> Steps:
    """The steps for a dataset with indices. `requests` has the indices and the seed of each batch."""
    workers = loader.num_workers
    # Slicing a batch is quicker than receiving one from a worker.
    if not workers or (fetcher.tensors and loader.worker_init_fn is None):
        yield None
        for request in requests:
            yield Delivery(functools.partial(fetcher.fetch, *request), request[0])
    else:
        with _Lease(loader, fetcher, progress.seeding) as pool:
            asked: collections.deque[tuple[int, Any]] = collections.deque()
            turns = enumerate(requests, progress.batches)

            def ask(count: int) -> None:
                for number, request in itertools.islice(turns, count):
                    pool.ask(number % workers, request)
                    asked.append((number % workers, request[0]))

            ask(workers * (loader.prefetch_factor or 2))
            yield None
            while asked:
                worker, indices = asked.popleft()
                yield _waiting(loader, pool, worker)
                reply = pool.answer(worker)
                ask(1)
                yield Delivery(reply.open, indices, worker, reply.generators)
    progress.finished = True


def streamed(loader: Any, fetcher: Fetcher, progress: Progress) -> Steps:
    """The steps for an IterableDataset."""
    if loader.num_workers:
        yield from _streamed_by_workers(loader, fetcher, progress)
    else:
        batches = fetcher.stream(loader._index_sampler, progress.seeds[0])
        yield None
        while True:
            try:
                delivery = Delivery(functools.partial(_itself, next(batches)))
            except StopIteration:
                break
            except Exception as error:  # the stream may have more to give
                delivery = Delivery(functools.partial(_raise, error))
            yield delivery
    progress.finished = True


def _itself(batch: Any) -> Any:
    return batch


def _raise(error: Exception) -> None:
    raise error


def _streamed_by_workers(loader: Any, fetcher: Fetcher, progress: Progress) -> Steps:
    # Resuming reads a stream again from its start, so the epoch keeps the random states of its start.
    seed, latest = progress.seeds[0], progress.seeding._replace(states=list(progress.seeding.states))
    with _Lease(loader, fetcher, latest) as pool:
        pool.ask(0, (True, seed))
        yield None
        yield _waiting(loader, pool, 0)
        reply: Reply = pool.answer(0)  # which tells whether the stream shares itself out among workers
        workers = range(len(pool.pipes) if reply.sharded else 1)
        asked = collections.deque(workers[1:])
        for worker in workers[1:]:
            pool.ask(worker, (True, seed))
        for worker in [*workers] * ((loader.prefetch_factor or 2) - 1):
            pool.ask(worker, (False, seed))
            asked.append(worker)
        worker = 0
        while True:
            latest.states[worker] = reply.generators or {}
            if reply.kind != "end":
                pool.ask(worker, (False, seed))
                asked.append(worker)
                yield Delivery(reply.open)
            if not asked:
                return
            worker = asked.popleft()
            yield _waiting(loader, pool, worker)
            reply = pool.answer(worker)

"""Processes that make batches in the background. Each answers its own pipe's requests in order."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import pickle
import queue
import random
import signal
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._base.devices import get_default_device, set_default_device
from ..._base.dtypes import get_default_dtype, set_default_dtype
from ..._core import modes
from ...backends._cpu.threads import set_num_threads
from ...ops._random.draw import default_generator, manual_seed
from . import _forking
from ._fetch import Fetcher
from ._streams import DrawnGenerators, saved_states

_GRACE_SECONDS = 1  # how long a worker may go on with a batch that nobody wants any more
_NOT_PICKLED = (
    "DataLoader: spawned workers need a dataset, collate_fn and worker_init_fn that pickle; define them at the top "
    "level of a module, without lambdas, or use num_workers=0"
)


@dataclasses.dataclass(frozen=True)
class WorkerInfo:
    """A worker's number, how many there are, its seed, and its own copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None
_knows_its_share = False


def get_worker_info() -> WorkerInfo | None:
    """In a DataLoader's worker, its `id`, `num_workers`, `seed` and `dataset`. Elsewhere None."""
    global _knows_its_share
    _knows_its_share = _info is not None
    return _info


class Reply(NamedTuple):
    """A worker's answer. What users made stays pickled until `open`, so that only that batch can fail."""

    kind: str  # "batch", "error", or "end" of a stream
    pickled: bytes
    report: str = ""
    sharded: bool = False
    generators: bytes = b""  # the worker's random states after it

    def open(self) -> Any:
        """The batch, or the worker's exception raised again."""
        if self.kind == "batch":
            return pickle.loads(self.pickled)
        try:
            error = pickle.loads(self.pickled)
        except Exception:
            raise RuntimeError(self.report) from None
        error.add_note(self.report)
        try:
            raise error
        finally:
            del error  # or this frame and the exception would hold each other, and the workers with them


class Seeding(NamedTuple):
    """What decides the random numbers of a pool's workers."""

    seed: int
    states: list[Any]  # for each worker, its generators' states after the last batch of its that was given out
    follows_init: bool = True  # False in an epoch saved before a seed from `worker_init_fn` had any effect


def settings_of(loader: Any) -> list[Any]:
    """What of a loader its workers are given when they start."""
    return [loader.num_workers, loader.collate_fn, loader.worker_init_fn, loader.multiprocessing_context]


class Pool:
    """A loader's workers. They end when it is closed or dropped, or when this process ends."""

    def __init__(self, loader: Any, fetcher: Fetcher, seeding: Seeding) -> None:
        context = _context(loader.multiprocessing_context)
        self.settings, self.spawned = settings_of(loader), context.get_start_method() != "fork"
        self.pipes: list[Any] = []
        self.processes: list[Any] = []
        stop_signal, stop = context.Pipe(duplex=False)
        self.close = weakref.finalize(self, _shut_down, os.getpid(), stop, stop_signal, self.processes, self.pipes)
        for number in range(loader.num_workers):
            info = WorkerInfo(number, loader.num_workers, seeding.seed + number, fetcher.dataset)
            setup = loader.worker_init_fn, get_default_dtype(), str(get_default_device()), seeding
            ours, theirs = context.Pipe()
            self.pipes.append(ours)
            with theirs:
                arguments = theirs, stop_signal, fetcher, loader._stream_source(), info, setup
                process = context.Process(target=_serve, args=arguments, daemon=True)
                try:
                    _forking.start(process)
                except (AttributeError, TypeError, pickle.PicklingError) as error:
                    error.add_note(_NOT_PICKLED)
                    raise
            self.processes.append(process)

    def ask(self, worker: int, request: tuple[Any, int]) -> None:
        """Order a batch: (indices, seed), or for a stream (whether to start it again, seed)."""
        with contextlib.suppress(ConnectionError):  # `answer` reports a dead worker
            self.pipes[worker].send(request)

    def wait(self, worker: int, timeout: float) -> None:
        """Until this worker has answered or died. A timeout or Ctrl-C here loses nothing."""
        from multiprocessing.connection import wait

        if not wait([self.pipes[worker], self.processes[worker].sentinel], timeout or None):
            raise RuntimeError(f"DataLoader: timed out after {timeout} seconds waiting for worker {worker}")

    def answer(self, worker: int) -> Reply:
        """After `wait`, the reply to this worker's oldest request."""
        pipe, process = self.pipes[worker], self.processes[worker]
        with contextlib.suppress(EOFError, OSError):
            if pipe.poll():
                return pipe.recv()
        process.join(_GRACE_SECONDS)
        advice = "it may have run out of memory. With num_workers=0 the cause shows in this process"
        if self.spawned and process.exitcode == 1:  # Python's code for an exception, here before `_serve` began
            advice = (
                "a spawned worker imports the program again, so the loop must be under `if __name__ == '__main__':`, "
                "and the dataset's class in a file, not in a notebook"
            )
        raise RuntimeError(f"DataLoader: worker {worker} exited unexpectedly with code {process.exitcode}; {advice}")


def _context(chosen: Any) -> Any:
    import multiprocessing

    if chosen is not None and not isinstance(chosen, str):
        return chosen
    if get_default_device().type != "cpu":
        chosen = chosen or "spawn"  # a forked process cannot use CUDA
    method = chosen or multiprocessing.get_start_method(allow_none=True)
    return multiprocessing.get_context(method or ("fork" if sys.platform == "linux" else "spawn"))


def _shut_down(owner: int, stop: Any, stop_signal: Any, processes: list[Any], pipes: list[Any]) -> None:
    if os.getpid() != owner:  # a forked worker has collected its copy of another pool
        return
    stop.send_bytes(b"stop")  # on Windows, the first worker to notice an empty message would take it from the others
    deadline = time.monotonic() + _GRACE_SECONDS
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()
        process.join()
    for end in stop, stop_signal, *pipes:
        end.close()


def _start(
    fetcher: Fetcher, info: WorkerInfo, initialise: Callable[[int], None] | None, dtype: Any, device: str,
    seeding: Seeding,
) -> DrawnGenerators:  # fmt: skip
    global _info, _knows_its_share
    _info, _knows_its_share = info, initialise is not None
    modes.streams = {}  # a fork from within another loader's batch has that one's
    set_num_threads(1)  # or each worker's threads would spin against those that train
    set_default_dtype(dtype)
    set_default_device(device)
    manual_seed(info.seed)
    random.seed(info.seed)
    np.random.seed(divmod(info.seed, 1 << 32))
    if initialise is not None:
        initialise(info.id)
    fetcher.seeded = seeding.follows_init and default_generator.initial_seed() != info.seed
    generators = DrawnGenerators([fetcher.dataset, fetcher.collate], in_worker=True)
    generators.restore(saved_states(seeding.states[info.id]))
    return generators


def _failure(error: BaseException, worker: int) -> Reply:
    report = f"Raised in DataLoader worker {worker}:\n{''.join(traceback.format_exception(error))}"
    try:
        return Reply("error", pickle.dumps(error), report)
    except Exception:
        return Reply("error", b"", report)


def _send_replies(pipe: Any, replies: queue.SimpleQueue[Reply]) -> None:
    with contextlib.suppress(OSError):
        while True:
            pipe.send(replies.get())


def _requests(pipe: Any, stop_signal: Any) -> Iterator[Any]:
    from multiprocessing import connection, parent_process

    parent: Any = parent_process()
    with contextlib.suppress(EOFError, OSError):
        while connection.wait([pipe, stop_signal, parent.sentinel]) == [pipe]:
            yield pipe.recv()


def _serve(pipe: Any, stop_signal: Any, fetcher: Fetcher, source: Any, info: WorkerInfo, setup: Any) -> None:
    """A worker's whole life. `source` is None unless the dataset is a stream, and `setup` is for `_start`."""
    global _info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process to act on
    # A thread sends, so that the next batch is begun before this one is read, and full pipes cannot deadlock.
    replies: queue.SimpleQueue[Reply] = queue.SimpleQueue()
    threading.Thread(target=_send_replies, args=(pipe, replies), daemon=True).start()
    generators = None
    stream: Iterator[Any] = iter(())
    for wanted, seed in _requests(pipe, stop_signal):
        try:
            generators = generators or _start(fetcher, info, *setup)
            if source is not None and wanted:
                stream = fetcher.stream(source, seed + info.id)
            batch = fetcher.fetch(wanted, seed) if source is None else next(stream)
            reply = Reply("batch", pickle.dumps(batch, pickle.HIGHEST_PROTOCOL))
        except StopIteration:
            reply = Reply("end", b"")
        except Exception as error:
            reply = _failure(error, info.id)
        if source is not None and wanted and info.id == 0 and not _knows_its_share:
            _info = dataclasses.replace(info, num_workers=1)  # the others stay idle: they would repeat its samples
        replies.put(reply._replace(sharded=_info is info, generators=generators.pickled() if generators else b""))

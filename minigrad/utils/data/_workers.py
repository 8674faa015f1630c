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
from ...backends._cpu.threads import set_num_threads
from ...ops._random.draw import manual_seed
from ._fetch import Fetcher

_GRACE_SECONDS = 1  # how long a worker may go on with a batch that nobody wants any more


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


class Pool:
    """A loader's workers. They end when it is closed or dropped, or when this process ends."""

    def __init__(self, loader: Any, fetcher: Fetcher, seed: int) -> None:
        context = _context(loader.multiprocessing_context)
        self.timeout = loader.timeout or None
        self.pipes: list[Any] = []
        self.processes: list[Any] = []
        stop_signal, stop = context.Pipe(duplex=False)
        self.close = weakref.finalize(self, _shut_down, os.getpid(), stop, stop_signal, self.processes, self.pipes)
        for number in range(loader.num_workers):
            info = WorkerInfo(number, loader.num_workers, seed + number, fetcher.dataset)
            setup = loader.worker_init_fn, get_default_dtype(), str(get_default_device())
            ours, theirs = context.Pipe()
            self.pipes.append(ours)
            with theirs:
                arguments = theirs, stop_signal, fetcher, loader._stream_source(), info, setup
                process = context.Process(target=_serve, args=arguments, daemon=True)
                process.start()
            self.processes.append(process)

    def ask(self, worker: int, request: tuple[Any, int]) -> None:
        """Order a batch: (indices, seed), or for a stream (whether to start it again, seed)."""
        with contextlib.suppress(ConnectionError):  # `answer` reports a dead worker
            self.pipes[worker].send(request)

    def answer(self, worker: int) -> Reply:
        """Wait for the reply to this worker's oldest request."""
        from multiprocessing.connection import wait

        pipe, process = self.pipes[worker], self.processes[worker]
        ready = wait([pipe, process.sentinel], self.timeout)
        if not ready:
            raise RuntimeError(f"DataLoader: timed out after {self.timeout} seconds waiting for worker {worker}")
        with contextlib.suppress(EOFError, OSError):
            if pipe in ready:
                return pipe.recv()
        process.join(_GRACE_SECONDS)
        raise RuntimeError(
            f"DataLoader: worker {worker} exited unexpectedly with code {process.exitcode}; it may have run out of "
            "memory. With num_workers=0 the cause shows in this process"
        )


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
    stop.send_bytes(b"")
    deadline = time.monotonic() + _GRACE_SECONDS
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()
        process.join()
    for end in stop, stop_signal, *pipes:
        end.close()


def _start(info: WorkerInfo, initialise: Callable[[int], None] | None, dtype: Any, device: str) -> None:
    global _info, _knows_its_share
    _info, _knows_its_share = info, initialise is not None
    set_num_threads(1)  # or each worker's threads would spin against those that train
    set_default_dtype(dtype)
    set_default_device(device)
    manual_seed(info.seed)
    random.seed(info.seed)
    np.random.seed(divmod(info.seed, 1 << 32))
    if initialise is not None:
        initialise(info.id)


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
    started = False
    stream: Iterator[Any] = iter(())
    for wanted, seed in _requests(pipe, stop_signal):
        try:
            if not started:
                _start(info, *setup)
                started = True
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
        replies.put(reply._replace(sharded=_info is info))

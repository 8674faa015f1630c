"""Python's `multiprocessing`, with `spawn`. A tensor travels as a copy, unless `share_memory_` has been called."""

from __future__ import annotations

import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing import connection
from typing import Any

__all__ = [
    "ProcessContext", "ProcessExitedException", "ProcessRaisedException", "get_all_sharing_strategies",
    "get_sharing_strategy", "set_sharing_strategy", "spawn", "start_processes",
]  # fmt: skip

_GRACE_SECONDS = 30  # between asking a process to end and killing it


def __getattr__(name: str) -> Any:
    if name.startswith("__"):  # such as `__path__`, which would make this module a package
        raise AttributeError(f"module 'minigrad.multiprocessing' has no attribute {name!r}")
    return getattr(multiprocessing, name)


class _ProcessFailed(Exception):
    def __init__(self, msg: str, error_index: int, pid: int | None) -> None:
        super().__init__(msg, error_index, pid)
        self.msg, self.error_index, self.pid = msg, error_index, pid

    def __str__(self) -> str:
        return self.msg


class ProcessRaisedException(_ProcessFailed):
    """A process of `spawn` raised an exception. The message holds its traceback."""


class ProcessExitedException(_ProcessFailed):
    """A process of `spawn` was ended by a signal, or exited with a status other than 0."""

    exit_code: int


class ProcessContext:
    """The processes that `spawn` has started."""

    def __init__(self, processes: list[Any], pipes: list[Any]) -> None:
        self.processes, self._pipes = processes, pipes  # with both ends open, a pipe is ready only with a traceback
        self._running = dict(enumerate(processes))

    def pids(self) -> list[int]:
        """The id of each process."""
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None) -> bool:
        """Wait for one process, and tell whether all have ended. If one has failed, end the rest and raise."""
        waited = [each for i, process in self._running.items() for each in (process.sentinel, self._pipes[i][0])]
        ready = connection.wait(waited, timeout) if waited else []
        for index, process in list(self._running.items()):
            if (report := self._pipes[index][0]) in ready:
                message = f"process {index} ended with this error:\n{report.recv()}"
                self._stop()
                raise ProcessRaisedException(message, index, process.pid)
            if process.sentinel in ready:
                self._running.pop(index).join()
                if code := process.exitcode:
                    self._stop()
                    cause = f"signal {-code}" if code < 0 else f"exit code {code}"
                    error = ProcessExitedException(f"process {index} terminated with {cause}", index, process.pid)
                    error.exit_code = code
                    raise error
        return not self._running

    def _stop(self) -> None:
        for process in self._running.values():
            process.terminate()
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._running:
            process = self._running.popitem()[1]
            process.join(max(0, deadline - time.monotonic()))
            process.kill()
            process.join()


def _work(fn: Callable[..., object], index: int, args: Sequence[Any], report: Any) -> None:
    try:
        fn(index, *args)
    except KeyboardInterrupt:  # the parent has it too
        pass
    except Exception:
        report.send(traceback.format_exc())
        sys.exit(1)


def start_processes(
    fn: Callable[..., object], args: Sequence[Any] = (), nprocs: int = 1, join: bool = True, daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:  # fmt: skip
    """Run `fn(i, *args)` in each of `nprocs` processes. With `join`, wait for them, and raise if one fails."""
    context: Any = multiprocessing.get_context(start_method)
    pipes = [context.Pipe(duplex=False) for _ in range(nprocs)]
    processes = [context.Process(target=_work, args=(fn, i, args, pipes[i][1]), daemon=daemon) for i in range(nprocs)]
    for process in processes:
        process.start()
    started = ProcessContext(processes, pipes)
    if not join:
        return started
    while not started.join():
        pass
    return None


spawn = start_processes


def get_sharing_strategy() -> str:
    """How a shared tensor reaches another process."""
    return "file_system" if os.name == "nt" else "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    """The names that `set_sharing_strategy` takes."""
    return {"file_descriptor", "file_system"}


def set_sharing_strategy(new_strategy: str) -> None:
    """A hint that changes nothing. Scripts set it so that a loader's batches use up no descriptors, and ours do not."""
    if new_strategy not in get_all_sharing_strategies():
        raise ValueError(f"set_sharing_strategy: expected 'file_descriptor' or 'file_system', got {new_strategy!r}")

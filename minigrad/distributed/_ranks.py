"""The ranks of a job, and collectives on arrays.

MPI trusts every rank to make the same call, and hangs or mixes up memory if one does not. So each collective here
travels beside a label that says what it is, and nobody uses its result before the labels have proved equal.
"""

from __future__ import annotations

import ctypes
import os
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._base.dtypes import NUMPY_HALVES
from ..backends._cpu import CPU
from ..backends._interface import Array, Backend
from ._heartbeat import Heartbeat

EXIT = "the end of its program"
_LABEL_BYTES = 128
_MOST_BYTES = 2**30  # in one call, since Open MPI counts in ints
_SPIN_SECONDS = 0.2  # MPI moves data only while it is polled, but a rank that waits longer should free its core
_give_way = getattr(os, "sched_yield", lambda: time.sleep(0))


class DistError(RuntimeError):
    """The ranks disagree, or one did not answer. The job cannot go on."""


class _Pending(NamedTuple):
    label: str
    labels: np.ndarray  # a row for each rank
    requests: list[Any]  # of the labels, and then of the data
    deliver: Callable[[], None] | None


class Ranks:
    """All the processes of the job. Without `mpi`, mpi4py's module, this process is the only one."""

    def __init__(self, mpi: Any, timeout: float) -> None:
        self.mpi, self.timeout, self.rank, self.size = mpi, timeout, 0, 1
        self.pending: deque[_Pending] = deque()
        self.fault: str | None = None
        self.heartbeat: Heartbeat | None = None  # only across hosts
        self.lock = threading.RLock()  # a thread may log a metric while another trains
        if mpi is not None:
            # Private, so that the user's own mpi4py calls cannot meet ours, nor one rank's label another's data.
            self.control, self.data = mpi.COMM_WORLD.Dup(), mpi.COMM_WORLD.Dup()
            self.rank, self.size, self.cuda_aware = self.data.rank, self.data.size, _is_cuda_aware(mpi)

    def start(self, label: str, kind: str, argument: Any, backend: Backend, array: Array) -> None:
        """Begin to overwrite `array`: by a "reduce" with an operator, a "broadcast" from a rank, or a "gather" of rows.

        The array must be left alone until `finish`.
        """
        if self.size == 1:
            return
        wire = array
        if kind == "reduce" and array.dtype in NUMPY_HALVES:  # MPI need not know them, and their sums overflow
            wire = backend.copy(array, np.dtype(np.float32))
        elif not array.flags.c_contiguous:
            wire = backend.copy(array)
        staged = backend is not CPU and not self.cuda_aware
        if staged:
            wire = backend.to_host(wire)
        flat = wire.reshape(-1)
        # MPI's MIN and MAX keep or drop a NaN by the order of their operands, which differs from rank to rank.
        nans = flat != flat if argument in ("MIN", "MAX") and flat.dtype.kind == "f" else None
        if backend is not CPU and not staged:
            backend.synchronize()  # type: ignore[attr-defined]  # MPI knows nothing of streams

        def deliver(backend: Backend) -> None:
            nonlocal wire
            if argument == "AVG":
                wire /= self.size
            if nans is not None:
                flat[nans] = np.nan
            if wire is not array:
                backend.assign(array, backend.from_host(wire) if staged else wire)

        with self.lock:
            requests = self._announce(label, lambda: backend.run(deliver))
            if nans is not None:
                requests += self._send("reduce", "MAX", nans)
            requests += self._send(kind, argument, flat)
            self.poll()

    def _send(self, kind: str, argument: Any, flat: Array) -> list[Any]:
        mpi = self.mpi
        if kind == "reduce":
            logical = {"PRODUCT": "LAND", "MIN": "LAND", "BAND": "LAND", "BXOR": "LXOR"}
            names = logical if flat.dtype == bool else {"PRODUCT": "PROD", "AVG": "SUM"}
            operator = getattr(mpi, names.get(argument, "LOR" if flat.dtype == bool else argument))
            return [self.data.Iallreduce(mpi.IN_PLACE, piece, operator) for piece in _pieces(flat)]
        if kind == "broadcast":
            return [self.data.Ibcast(piece, argument) for piece in _pieces(flat.view(np.uint8))]
        if flat.nbytes <= _MOST_BYTES:
            return [self.data.Iallgather(mpi.IN_PLACE, flat.view(np.uint8))]
        rows = flat.reshape(self.size, -1)
        return [request for rank in range(self.size) for request in self._send("broadcast", rank, rows[rank])]

    def meet(self, label: str) -> None:
        """Wait until every rank has come to the place that `label` names."""
        with self.lock:
            self._announce(label, None)
            self.finish()
        if label == EXIT and self.heartbeat and not self.heartbeat.stop(self.timeout):
            self._lost()

    def _announce(self, label: str, deliver: Callable[[], None] | None) -> list[Any]:
        """Tell every rank what this one is doing. Gives the list of requests that `finish` will wait for."""
        if self.fault:
            raise DistError(f"{label}: the job has already failed. {self.fault}")
        text = label.encode()
        if len(text) > _LABEL_BYTES:
            text = b"%s... #%08x" % (text[: _LABEL_BYTES - 13], zlib.crc32(text))
        labels = np.full(self.size, text, f"S{_LABEL_BYTES}")
        requests = [self.control.Iallgather(self.mpi.IN_PLACE, labels.view(np.uint8))]
        self.pending.append(_Pending(label, labels, requests, deliver))
        return requests

    def poll(self) -> None:
        """Let MPI move data. Few libraries do so in the background."""
        if self.pending:
            self.data.Iprobe()

    def finish(self) -> None:
        """Wait for everything that has been started, oldest first."""
        if self.fault:
            raise DistError(f"wait: the job has already failed. {self.fault}")
        with self.lock:
            while self.pending:
                label, labels, (first, *rest), deliver = self.pending[0]
                self._wait(label, first)
                if len(set(texts := labels.tolist())) > 1:
                    self._fail(_disagreement([text.decode(errors="replace") for text in texts]))
                for request in rest:
                    self._wait(label, request)
                self.pending.popleft()
                if deliver:
                    deliver()

    def _wait(self, label: str, request: Any) -> None:
        """MPI's own wait would have no time limit, and no ear for Ctrl-C."""
        start = time.monotonic()
        while not request.Test():
            waited = time.monotonic() - start
            if waited > self.timeout and label != EXIT:  # rank 0 may have hours of work of its own left
                self._fail(
                    f"Rank {self.rank} waited {self.timeout:g} s for the others in {label}; if one is only slow, give "
                    "init_process_group a longer timeout"
                )
            if waited > self.timeout and self.heartbeat and time.monotonic() - self.heartbeat.last > self.timeout:
                self._lost()
            if waited < _SPIN_SECONDS:
                _give_way()
            else:
                time.sleep(1e-4)

    def _lost(self) -> None:
        self._fail(f"Rank {self.rank} has heard nothing from another host for {self.timeout:g} s; check the network")

    def _fail(self, message: str) -> None:
        self.fault = message
        raise DistError(message)


def _pieces(flat: Array) -> list[Array]:
    step = _MOST_BYTES // flat.itemsize
    return [flat[start : start + step] for start in range(0, len(flat), step)]


def _disagreement(labels: list[str]) -> str:
    places = ", but ".join(f"rank {labels.index(label)} is at {label}" for label in dict.fromkeys(labels))
    return (
        f"The ranks are out of step: {places}. Every rank must make the same collective calls, with the same shapes "
        "and dtypes, and run the same number of batches"
    )


def _is_cuda_aware(mpi: Any) -> bool:
    if mpi.get_vendor()[0] == "Open MPI":  # its non-blocking reductions cannot be relied on to take GPU memory
        return False
    try:
        return bool(ctypes.CDLL(mpi.__file__).MPIX_Query_cuda_support())
    except (AttributeError, OSError):
        return False

"""This process's place in the job: joining it, sharing out the host, and leaving so that no rank waits for ever."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import datetime
import faulthandler
import importlib
import importlib.util
import os
import signal
import sys
import time
from typing import Any

from .._base.caller import warn
from .._base.devices import DeviceLike, device
from .._base.errors import DeviceError
from ..backends._cpu import threads
from ..backends._cuda import find_gpus
from ._heartbeat import Heartbeat
from ._ranks import EXIT, DistError, Ranks

_TIMEOUT, _ABORT_SECONDS = 1800.0, 2
_INSTALL = "`pip install mpi4py threadpoolctl`, and `pip install mpich` if this machine has no MPI"
# What launchers call the rank, the number of ranks, and the rank on this host. mpiexec may itself run under Slurm.
_PLACES = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]  # fmt: skip
_LOCAL_RANKS = ["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PMI_LOCAL_RANK", "SLURM_LOCALID"]

_ranks: Ranks | None = None  # MPI cannot start twice, so this outlives `destroy_process_group`
_initialized = False


def ranks(name: str, group: None = None) -> Ranks:
    """The job, for the function `name`."""
    if group is not None:
        raise ValueError(f"{name}: the only group is the whole job; leave out the group")
    if _ranks is None or not _initialized:
        raise ValueError(f"{name}: the process group is not initialized; call distributed.init_process_group() first")
    return _ranks


def is_available() -> bool:
    """True: one rank needs nothing, and `init_process_group` says what more ranks need."""
    return True


def is_initialized() -> bool:
    """Whether `init_process_group` has been called, and `destroy_process_group` not since."""
    return _initialized


def get_rank(group: None = None) -> int:
    """This process's number, from 0."""
    return ranks("get_rank", group).rank


def get_world_size(group: None = None) -> int:
    """How many processes the job has."""
    return ranks("get_world_size", group).size


def get_backend(group: None = None) -> str:
    """Always "mpi"."""
    ranks("get_backend", group)
    return "mpi"


def init_process_group(
    backend: str | None = None, init_method: str | None = None, timeout: datetime.timedelta | None = None,
    world_size: int = -1, rank: int = -1, *, device_id: DeviceLike | None = None,
) -> None:  # fmt: skip
    """Join the other ranks, and take a share of this host's cores and one of its GPUs, or `device_id`.

    "gloo" and "nccl" mean MPI too. The launcher settles `world_size` and `rank`, so they are only checked. A rank
    that waits longer than `timeout`, by default 30 minutes, ends the job.
    """
    global _ranks, _initialized
    seconds = _TIMEOUT if timeout is None else timeout.total_seconds() if hasattr(timeout, "total_seconds") else 0
    kinds = {part.rpartition(":")[2] for part in str(backend or "mpi").lower().split(",")}  # "cpu:gloo,cuda:nccl"
    for wrong, message in [
        (_initialized, "it has been called already; call destroy_process_group() first"),
        (not kinds <= {"mpi", "gloo", "nccl"}, f"unknown backend {backend!r}; use 'mpi'"),
        (init_method not in (None, "env://"), f"the ranks meet through mpiexec, so leave out {init_method=}"),
        (seconds <= 0, f"the timeout must be a positive datetime.timedelta, got {timeout!r}"),
    ]:
        if wrong:
            raise ValueError(f"init_process_group: {message}")
    if _ranks is None:
        _ranks = _join(seconds)
        if _ranks.size > 1:
            _ranks.meet("init_process_group")  # a rank that exits sooner joins too, and takes no share
            _share_host(_ranks)
    _ranks.timeout = seconds
    for name, claimed, true in [
        ("world_size", world_size, _ranks.size), ("WORLD_SIZE", os.environ.get("WORLD_SIZE", -1), _ranks.size),
        ("the launcher's count", _launched()[1], _ranks.size), ("rank", rank, _ranks.rank),
    ]:  # fmt: skip
        if int(claimed) not in (-1, true):
            raise DistError(
                f"init_process_group: {name} is {claimed}, but for MPI this is rank {_ranks.rank} of {_ranks.size}; "
                "start the job with `mpiexec -n N python -m mpi4py script.py`, not with torchrun or multiprocessing, "
                "and with the mpiexec of the library that mpi4py loads (on Slurm, see `srun --mpi=list`)"
            )
    if device_id is not None and (chosen := device(device_id)).type == "cuda" and chosen.index is not None:
        find_gpus()[0].cuda.runtime.setDevice(chosen.index)
    os.environ.update(RANK=str(_ranks.rank), WORLD_SIZE=str(_ranks.size))
    os.environ.setdefault("LOCAL_RANK", "0")
    _initialized = True


def destroy_process_group(group: None = None) -> None:
    """Undo `init_process_group`. It waits for no other rank: the process does that when it exits."""
    global _initialized
    ranks("destroy_process_group", group)
    _initialized = False


def _launched() -> tuple[int, int]:
    """The rank and the number of ranks, as the launcher gives them, or -1 for both."""
    for rank, size in _PLACES:
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return -1, -1


def _join(timeout: float) -> Ranks:
    size = _launched()[1]
    if size == 1 or (size == -1 and "PMIX_RANK" not in os.environ and "mpi4py.MPI" not in sys.modules):
        return Ranks(None, timeout)  # starting MPI takes time, and may open ports
    # Starting MPI waits for every rank and cannot be interrupted, so only this can put a limit on it.
    faulthandler.dump_traceback_later(timeout, exit=True, file=2)
    try:
        joined = Ranks(importlib.import_module("mpi4py.MPI"), timeout)
    except (ImportError, RuntimeError) as error:
        raise DistError(f"init_process_group: MPI did not load ({error}); use {_INSTALL}") from error
    finally:
        faulthandler.cancel_dump_traceback_later()
    atexit.unregister(_leave)
    atexit.register(_leave, os.getpid())
    return joined


def _share_host(job: Ranks) -> None:
    host = job.data.Split_type(job.mpi.COMM_TYPE_SHARED)
    os.environ.update(LOCAL_RANK=str(host.rank), LOCAL_WORLD_SIZE=str(host.size))
    if host.size < job.size and job.mpi.Query_thread() == job.mpi.THREAD_MULTIPLE:
        job.heartbeat = Heartbeat(job.mpi)
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    rivals = sum(not cores.isdisjoint(theirs) for theirs in host.allgather(cores))  # a launcher may have bound them
    if "OMP_NUM_THREADS" not in os.environ and threads.get_num_threads() == threads._allowed():  # nobody has chosen
        threads.set_num_threads(max(1, threads.get_num_threads() // rivals))
    if rivals > 1 and {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"}.isdisjoint(os.environ):
        if importlib.util.find_spec("threadpoolctl"):
            importlib.import_module("threadpoolctl").threadpool_limits(threads.get_num_threads(), "blas")
        else:
            warn("init_process_group: NumPy uses every core on each rank; install threadpoolctl or set OMP_NUM_THREADS")
    with contextlib.suppress(DeviceError):
        cupy, count = find_gpus()
        if cupy.cuda.runtime.getDevice() == 0:  # any other was the user's choice
            cupy.cuda.runtime.setDevice(host.rank % count)
    host.Free()


def _leave(pid: int) -> None:
    """At exit: end the whole job if this rank has failed, and else let any rank that still expects it find out."""
    if pid != os.getpid():
        return
    try:
        job = _ranks or _join(_TIMEOUT)  # the others may be waiting in `init_process_group`
    except DistError:
        return
    if job.size == 1 or job.mpi.Is_finalized():
        return
    try:
        if not hasattr(sys, "last_value"):  # an uncaught exception, which Python has printed
            job.meet(EXIT)
            return
    except (DistError, KeyboardInterrupt) as error:
        print(f"minigrad.distributed: {error}", file=sys.stderr)
    with contextlib.suppress(OSError, ValueError, KeyboardInterrupt):
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(0.5)  # a launcher drops the output that it has not read by the abort
    # Aborting asks the launcher to end every rank. If the link to that is cut, this one must end itself.
    faulthandler.dump_traceback_later(_ABORT_SECONDS, exit=True, file=2)
    job.mpi.COMM_WORLD.Abort(1)
    os._exit(1)


def _enlist() -> None:
    """What cannot wait for `init_process_group`."""
    rank, size = _launched()
    if size < 1 or os.environ.get("WORLD_SIZE", "1") != "1":  # this is a rank's child, or torchrun's
        return
    local = next((os.environ[name] for name in _LOCAL_RANKS if name in os.environ), None)
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), LOCAL_RANK=local or str(rank))
    if size == 1:
        return
    atexit.register(_leave, os.getpid())
    if local is None and sys.platform != "win32":
        # mpiexec.gforker, for one host. When a rank is killed it interrupts the others and then sends SIGQUIT, and
        # it reports success if all died of signals. A handler in Python would not run while MPI or a kernel does.
        libc: Any = ctypes.CDLL(None)
        libc.signal(signal.SIGQUIT, libc._exit)


_enlist()

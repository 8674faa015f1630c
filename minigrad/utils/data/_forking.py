"""Forks a worker while other threads of the program run.

At a fork OpenBLAS stops its threads, and hangs if they are busy with another thread's product. So the fork waits until
no other thread is computing, and meanwhile keeps the GIL so that none can begin again.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
import time
from collections.abc import Iterable
from typing import Any

from ..._base.locks import process_lock

_KEEP_GIL_SECONDS = 0.25  # another thread asks for the GIL after this long
_PATIENCE_SECONDS = 2  # with a thread that computes alone for longer, and so is not in a threaded BLAS

_lock = process_lock()
_forking = threading.local()  # `interval`: Python's usual switch interval, while this thread starts a worker


def start(process: Any) -> None:
    """Start a worker process."""
    with _lock:
        _forking.interval = sys.getswitchinterval()
        try:
            process.start()
        finally:
            _let_others_run()
            _forking.interval = None


def _let_others_run() -> None:
    if getattr(_forking, "interval", None):
        sys.setswitchinterval(_forking.interval)


@functools.cache
def _libc() -> Any:
    return ctypes.PyDLL(None)  # unlike Python's own files and `sleep`, it keeps the GIL


def _any_running(threads: Iterable[int]) -> bool:
    libc, text = _libc(), ctypes.create_string_buffer(64)
    for thread in threads:
        if (file := libc.open(b"/proc/self/task/%d/stat" % thread, os.O_RDONLY)) >= 0:
            length = libc.read(file, text, ctypes.c_size_t(len(text)))
            libc.close(file)
            if text.raw[: max(length, 0)].rpartition(b") ")[2][:1] in (b"R", b"D"):
                return True
    return False


def _wait_for_other_threads() -> None:
    if not getattr(_forking, "interval", None) or len(sys._current_frames()) == 1:
        return
    sys.setswitchinterval(_KEEP_GIL_SECONDS)
    time.sleep(0.001)  # threads that wait for the GIL already would still ask after the usual time
    pythons = {thread.native_id or 0 for thread in threading.enumerate()}
    others = pythons - {threading.get_native_id()}
    deadline, quiet = time.monotonic() + _PATIENCE_SECONDS, 0
    while quiet < 3:  # a thread may sleep for a moment within a product
        _libc().usleep(200)
        busy = _any_running(others)
        if busy and time.monotonic() > deadline:
            busy = _any_running(set(map(int, os.listdir("/proc/self/task"))) - pythons)
        quiet = 0 if busy else quiet + 1


if sys.platform == "linux":
    os.register_at_fork(before=_wait_for_other_threads, after_in_parent=_let_others_run, after_in_child=_let_others_run)

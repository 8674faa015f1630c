"""Tells a rank that is busy from one that is cut off, for the one wait that has no time limit: that at exit."""

from __future__ import annotations

import threading
import time
from typing import Any

import numpy as np

_PAUSE_SECONDS = 0.05


class Heartbeat:
    """A thread on each rank, which goes through one small collective after another with the others."""

    def __init__(self, mpi: Any) -> None:
        self.last, self._stopping = time.monotonic(), False
        self._thread = threading.Thread(target=self._beat, args=(mpi, mpi.COMM_WORLD.Dup()), daemon=True)
        self._thread.start()
        # MPI calls this as it begins to end, if the user's program ends it.
        mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=lambda *details: self.stop(None)), True)

    def _beat(self, mpi: Any, ranks: Any) -> None:
        stop = np.zeros(1, bool)
        while not stop[0]:  # every rank learns it in the same round, so none is left with a collective half done
            stop[0] = self._stopping
            request = ranks.Iallreduce(mpi.IN_PLACE, stop, mpi.LAND)
            time.sleep(_PAUSE_SECONDS)
            while not request.Test():
                time.sleep(_PAUSE_SECONDS / 10)
            self.last = time.monotonic()

    def stop(self, timeout: float | None) -> bool:
        """End the thread, once every rank has asked to. Says whether that happened in time."""
        self._stopping = True
        self._thread.join(timeout)
        return not self._thread.is_alive()

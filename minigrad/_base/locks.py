"""Locks on what the whole process shares."""

from __future__ import annotations

import os
import threading
from typing import Any


def process_lock() -> Any:
    """A reentrant lock that starts free in a forked child, where the thread that held it does not exist."""
    lock: Any = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lock._at_fork_reinit)
    return lock

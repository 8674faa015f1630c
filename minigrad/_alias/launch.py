"""`python -m minigrad run`: starts Python again, on the user's program, with the alias on its path.

So `__main__`, tracebacks, signals and the exit status are Python's own, and a program may still set variables such as
OMP_NUM_THREADS before it imports anything.
"""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from . import SITE, bequeath


def run(program: list[str]) -> NoReturn:
    """Become `python *program`, with the options that this Python was given."""
    command = [sys.executable, *_python_options(), *program]
    if sys.flags.ignore_environment:  # which would hide the alias; an empty environment does the same job
        for name in [name for name in os.environ if name.startswith("PYTHON")]:
            del os.environ[name]
    above = Path(__file__).parents[2]
    if Path(sys.path[0]) == above:  # a checkout, which was found only because it is the current folder
        bequeath(str(above))
    bequeath(SITE)
    if sys.platform == "win32":  # where exec would return to the shell at once
        signal.signal(signal.SIGINT, lambda number, frame: None)  # the program gets Ctrl-C too, and decides
        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)


def _python_options() -> list[str]:
    """What stands between `python` and `-m minigrad`, such as `-u`, or a tool such as `-m cProfile`."""
    before, ours = sys.orig_argv[1 : 1 - len(sys.argv)], sys.orig_argv[1 - len(sys.argv) :]
    if before[-1:] == ["minigrad"]:
        before[-2:] = ["".join(before[-2:])]
    if ours != sys.argv[1:] or not before or not re.fullmatch(r"-\w*mminigrad", before[-1]):
        sys.exit("minigrad run: start it as `python -m minigrad run ...`; inside Python, call minigrad.as_torch()")
    before[-1] = before[-1].removesuffix("mminigrad")
    if sys.flags.ignore_environment:
        flags = re.compile(r"-[bBdEiIOPqsSuvx]+")
        before = [word.replace("I", "sP").replace("E", "") if flags.fullmatch(word) else word for word in before]
    return [word for word in before if word != "-"]

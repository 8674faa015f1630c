"""Runs Python in a process of its own, as anything that takes the name `torch` must."""

import os
import subprocess
import sys
import textwrap

from .helpers import ROOT


def python(folder, *arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300, **options)


def run_as_torch(folder, source):
    """What a script prints under `python -m minigrad run`. It must succeed."""
    (folder / "script.py").write_text(textwrap.dedent(source))
    done = python(folder, "-m", "minigrad", "run", "script.py")
    assert done.returncode == 0, done.stderr
    return done.stdout

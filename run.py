#!/usr/bin/env python3
"""Runs something from this checkout in .venv, which it first sets up.

python run.py train [options of examples/train_images.py]
python run.py test [options of pytest]
python run.py wheels [platforms]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TASKS = {  # the extra that each needs, and its arguments to Python
    "train": ("digits", [str(ROOT / "examples" / "train_images.py")]),
    "test": ("test", ["-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "4"]),
    "wheels": ("wheels", [str(ROOT / "hatch_build.py")]),
}


def prepare(extra):
    done, project = ROOT / ".venv" / f"installed-{extra}", (ROOT / "pyproject.toml").read_bytes()
    if PYTHON.exists() and done.exists() and done.read_bytes() == project:
        return
    print(f"Installing minigrad[{extra}] into .venv; a first build of its kernels takes minutes", file=sys.stderr)
    venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]"], cwd=ROOT):
        sys.exit("pip could not install the project: see its message above")
    done.write_bytes(project)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("minigrad needs Python 3.11 or later")
    extra, arguments = TASKS[sys.argv[1]]
    prepare(extra)
    sys.exit(subprocess.call([PYTHON, *arguments, *sys.argv[2:]], cwd=ROOT if sys.argv[1] == "test" else None))

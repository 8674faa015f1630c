"""`python -m minigrad`: what this installation runs on, or with `run`, a PyTorch program on minigrad."""

import platform
import sys

import numpy as np

from . import cuda, version
from ._alias.launch import run
from .backends._cpu import native, threads

_USAGE = """\
usage: python -m minigrad                            report what this installation runs on
       python -m minigrad run script.py [args ...]   run a program, with torch and torchvision standing for minigrad
       python -m minigrad run -m module [args ...]"""


def _report() -> dict[str, object]:
    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    cards = [f"cuda:{index} ({cuda.get_device_name(index)})" for index in range(cuda.device_count())]
    return {
        "minigrad": version.minigrad,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "numpy": np.__version__,
        "devices": ", ".join(["cpu", *cards]),
        "BLAS": f"{blas.get('name', 'unknown')} {blas.get('version', '')}",
        "threads": threads.get_num_threads(),
        "C kernels": native.status,
    }


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            for name, value in _report().items():
                print(f"{name:10} {value}")
        case ["-h" | "--help"] | ["run", "-h" | "--help"]:
            print(_USAGE)
        case ["run", *program] if program:
            run(program)
        case _:
            print(_USAGE, file=sys.stderr)
            sys.exit(2)

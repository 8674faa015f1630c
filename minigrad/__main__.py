"""`python -m minigrad`: what this installation runs on."""

import platform

import numpy as np

from . import __version__, cuda
from .backends._cpu import native, threads


def _report() -> dict[str, object]:
    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    cards = [f"cuda:{index} ({cuda.get_device_name(index)})" for index in range(cuda.device_count())]
    return {
        "minigrad": __version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "numpy": np.__version__,
        "devices": ", ".join(["cpu", *cards]),
        "BLAS": f"{blas.get('name', 'unknown')} {blas.get('version', '')}",
        "threads": threads.get_num_threads(),
        "C kernels": native.status,
    }


if __name__ == "__main__":
    for name, value in _report().items():
        print(f"{name:10} {value}")

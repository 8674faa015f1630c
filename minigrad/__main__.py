"""`python -m minigrad`: what this installation runs on."""

import platform

import numpy as np

from . import __version__, cuda
from .backends._cpu import build, native, threads


def _report() -> dict[str, object]:
    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    cards = [f"cuda:{index} ({cuda.get_device_name(index)})" for index in range(cuda.device_count())]
    if native.library("runtime"):
        kernels = f"in use, cached in {build.cache_folder() or 'no folder: compiled again by each process'}"
    else:
        kernels = f"not in use: {native.failure}"
    return {
        "minigrad": __version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "numpy": np.__version__,
        "devices": ", ".join(["cpu", *cards]),
        "BLAS": f"{blas.get('name', 'unknown')} {blas.get('version', '')}",
        "threads": threads.get_num_threads(),
        "C kernels": kernels,
    }


if __name__ == "__main__":
    for name, value in _report().items():
        print(f"{name:10} {value}")

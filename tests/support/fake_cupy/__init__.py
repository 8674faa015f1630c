"""Two fake_gpu GPUs, on which the real CUDA backend and its real kernels run: see `cupy.py`."""

import contextlib
import shutil
import sys
import types

import pytest

from minigrad.backends import _cuda

from . import compiler, cupy

MISSING = None if sys.platform == "linux" and shutil.which("g++") else "the fake CuPy needs Linux and g++"

_pathfinder = types.SimpleNamespace(
    load_nvidia_dynamic_lib=lambda libname: types.SimpleNamespace(abs_path={"cublas": compiler.cublas_path}[libname]())
)
_backends = {}


@contextlib.contextmanager
def installed():
    """Inside, "cuda" means the fake, even where there is a real GPU."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", cupy)
        patch.setitem(sys.modules, "cupyx", types.SimpleNamespace(errstate=cupy._errstate))
        patch.setitem(sys.modules, "cuda.pathfinder", _pathfinder)
        patch.setattr(_cuda, "_backends", _backends)
        yield cupy


@contextlib.contextmanager
def counted():
    """Gives a Counter that, afterwards, holds the "uploads", "downloads", "waits" and "launches" made inside."""
    before, during = cupy._counts.copy(), type(cupy._counts)()
    cupy._launched.clear()
    yield during
    during.update(cupy._counts - before)

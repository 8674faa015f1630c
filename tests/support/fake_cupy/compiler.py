"""Builds CUDA source for the CPU with g++. What it builds is kept in a cache that git ignores."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE / "__pycache__" / "built"


@functools.cache
def build(source, *flags):
    """The path of a shared library."""
    path = CACHE / f"{hashlib.sha256(repr((source, flags)).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", *flags, "-x", "c++", "-", "-o", str(draft)]
        done = subprocess.run(command, input=source, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        draft.replace(path)
    return str(path)


def cublas_path():
    return build((HERE / "cublas.cpp").read_text(), "-O2")


@functools.cache
def threads():
    """The library that runs kernels. It is loaded globally, with libm, for them to link to."""
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
    library = ctypes.CDLL(build((HERE / "threads.cpp").read_text(), "-O1"), ctypes.RTLD_GLOBAL)
    library.launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_uint] * 2 + [ctypes.c_bool] * 2
    library.launch.restype = ctypes.c_bool
    return library


@functools.cache
def kernels(source):
    threads()
    exports = "".join(f"EXPORT({name})\n" for name in re.findall(r"^KERNEL (\w+)", source, re.MULTILINE))
    text = (HERE / "cuda.h").read_text() + source + exports
    # Without the last two flags, libraries would share the shared memory of functions that have one name.
    return ctypes.CDLL(build(text, "-nostdlib", "-fwrapv", "-fno-exceptions", "-Wl,-Bsymbolic", "-fno-gnu-unique"))

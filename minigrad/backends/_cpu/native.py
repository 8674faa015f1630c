"""Loads the C kernels, which were built with the package, for the best instruction set that the processor has.

A kernel takes ndarrays and numbers, and checks dtypes, shapes and strides before it touches any data. It says whether
it did the work, and raises if it could not.
"""

from __future__ import annotations

import contextvars
import importlib
import os
import sys
import zlib
from collections.abc import Callable
from importlib.machinery import EXTENSION_SUFFIXES
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..._base.caller import warn
from . import threads

INSTRUCTION_SETS = ("baseline", "avx2", "avx512", "amx")  # the last adds tiles. Arm has only the first: NEON.
_HERE = os.path.dirname(__file__)
_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(_HERE)))

# Ops run in copies of this context, where NumPy is quiet and, with the kernels, reuses freed buffers.
# That costs a tenth of `np.errstate`, and the user's own NumPy code notices neither.
CONTEXT = contextvars.Context()
CONTEXT.run(np.seterr, all="ignore")


class Export(NamedTuple):
    """A KERNEL of csrc/, and what a replay needs to call it. runtime.h explains `parameters`."""

    function: Callable[..., bool]
    parameters: str
    address: int


exports: dict[str, Export] = {}
primitives: dict[str, int] = {}  # the addresses of the elementwise loops, by `primitive_name`
REALS: set[np.dtype] = set()  # what the kernels compute in
runtime: Any = None  # the extension module, or None without kernels
kernels: Any = None  # has the function of each export as an attribute, or is None too
status = "not in use: MINIGRAD_KERNELS is 0"


def primitive_name(working: str, result: str, expression: str = "a") -> str:
    """What the loop of a formula is called, given the names of its dtypes. The default expression is a cast."""
    return f"{working} to {result}: {expression}"


def checksums(paths: list[str]) -> str:
    """What a checkout's binary is built from: a line of settings, and one for each of these files and of csrc/."""
    sources = os.path.relpath(os.path.join(_HERE, "csrc"), _ROOT)
    listed = [os.path.join(sources, name) for name in os.listdir(os.path.join(_ROOT, sources)) if name[0] != "."]
    lines = [" ".join([sys.platform, getattr(sys, "abiflags", ""), *os.environ.get("MINIGRAD_CFLAGS", "").split()])]
    for path in sorted({*paths, *[path for path in listed if path.endswith((".c", ".h"))]}):
        with open(os.path.join(_ROOT, path), "rb") as file:
            lines.append(f"{zlib.crc32(file.read()):08x} {path}")
    return "\n".join(lines)


def _refresh_checkout() -> None:
    """An editable install is built again when its C or its formulas have changed. A wheel has no sources."""
    try:
        with open(os.path.join(_HERE, "_native.sources"), encoding="utf-8") as file:
            built = file.read()
        is_there = any(os.path.exists(os.path.join(_HERE, f"_native{suffix}")) for suffix in EXTENSION_SUFFIXES)
        if is_there and built == checksums([line.partition(" ")[2] for line in built.splitlines()[1:]]):
            return
    except FileNotFoundError:
        pass
    import subprocess

    command = [sys.executable, os.path.join(_ROOT, "build_kernels.py")]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise ImportError(done.stderr.strip()[-1000:])


def _load(setting: str) -> None:
    global runtime, kernels, status
    if setting not in ("", "1", *INSTRUCTION_SETS):
        raise ValueError(f"MINIGRAD_KERNELS is {setting!r}; use 0, 1, {', '.join(INSTRUCTION_SETS)}, or leave it unset")
    highest = INSTRUCTION_SETS.index(setting) if setting in INSTRUCTION_SETS else len(INSTRUCTION_SETS)
    try:
        if os.path.isdir(os.path.join(_HERE, "csrc")):
            _refresh_checkout()
        module = importlib.import_module("._native", __package__)
    except (ImportError, OSError) as error:
        unbuilt = "it was installed without its kernels, and `pip install -v` says why"
        reason = unbuilt if isinstance(error, ModuleNotFoundError) else error
        status = f"not in use: {reason}"
        warn(f"minigrad runs on NumPy alone, which is slower: {reason}")
        return
    found: dict[str, tuple[Any, ...]] = {}
    level = CONTEXT.run(module.start, highest, CONTEXT.copy, found, primitives)
    exports.update({name: Export(*fields) for name, fields in found.items()})
    runtime, kernels = module, SimpleNamespace(**{name: export.function for name, export in exports.items()})
    REALS.update(map(np.dtype, "fd"))
    status = f"in use ({INSTRUCTION_SETS[level]})"
    threads.follow(module.set_threads)


if (_setting := os.environ.get("MINIGRAD_KERNELS", "")) != "0":
    _load(_setting)

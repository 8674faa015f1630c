"""The one launcher of C kernels. They take ndarray objects, and check dtype, shape and strides before any data."""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import functools
import os
import re
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from ..._base.caller import warn
from . import threads

_NO_MEMORY, BAD_INDEX = -1, -2
# The libraries of several files. Every other library calls the first.
_FILES = {"runtime": ("pool", "memory", "python", "map", "sums", "gemm"), "conv": ("pointwise", "winograd", "conv")}
# The slowest first.
_COMMON = ("runtime", "conv", "products", "softmax", "norms", "pooling", "updates", "indexing", "random")
# The runtime's symbols are global, so a plain name like `release` would replace that of any library loaded later.
_KERNEL, _BUILTIN = "mg_kernel_", "mg_builtin_"
_CHECKED = "({}); if (PyErr_Occurred()) return NULL"
_FROM_PYTHON = {
    "Array *": "{}", "List *": "(List *){}", "long": "PyLong_AsLong" + _CHECKED,
    "double": "PyFloat_AsDouble" + _CHECKED, "uint64_t": "PyLong_AsUnsignedLongLongMask" + _CHECKED,
}  # fmt: skip
# ctypes takes ten times as long over a call as this does.
_LAUNCHER = """
BUILTIN {name}(void *fail, Array **given, long count) {{
    if (count != {count}) return mg_outcome(__LINE__, fail, given, count);
    {conversions}
    void *state = PyEval_SaveThread();
    int status = {kernel}({arguments});
    PyEval_RestoreThread(state);
    return mg_outcome(status, fail, given, count);
}}
"""

# Ops run in copies of this context, where NumPy is quiet and, once the runtime is loaded, reuses freed buffers.
# That costs a tenth of `np.errstate`, and the user's own NumPy code notices neither.
CONTEXT = contextvars.Context()
CONTEXT.run(np.seterr, all="ignore")

failure: str | None = None  # why kernels are off, once that is known
running: Any = None  # the runtime, once something has needed it


def compiled(name: str, source: str, shared: bool = False, flags: Sequence[str] = ()) -> ctypes.CDLL | None:
    """A library, or None if it cannot be had. The first failure is reported, and nothing is tried after it."""
    global failure
    if failure is None and os.environ.get("MINIGRAD_KERNELS") == "0":
        failure = "MINIGRAD_KERNELS is 0"
    if failure is not None:
        return None
    from . import build

    try:
        if name == "runtime" and not build.is_cached(name, source):
            build.fill_cache({common: _launchable(_read(common)) for common in _COMMON}, threads.get_num_threads())
        return build.load(name, source, shared, flags)
    except build.BuildError as error:
        failure = str(error)
        warn(f"minigrad runs on NumPy alone, which is slower: {error}")
        return None


def _read(name: str) -> str:
    source = ""
    for file in _FILES.get(name, (name,)):
        with open(os.path.join(os.path.dirname(__file__), "csrc", f"{file}.c")) as text:
            source += f'#line 1 "{file}.c"\n{text.read()}'
    return source


def _signatures(source: str) -> dict[str, list[str]]:
    """The C types of each KERNEL's parameters."""
    found = re.findall(r"^KERNEL (\w+)\(([^)]*)", source, re.MULTILINE)
    return {name: re.findall(r"(\w+(?: \*)?) ?\b\w+(?:,|$)", parameters) for name, parameters in found}


def _launchable(source: str) -> str:
    """The source, with a BUILTIN for each KERNEL."""
    launchers = '#include "python.h"\n'
    for name, types in _signatures(source).items():
        conversions = [f"{kind} x{i} = {_FROM_PYTHON[kind].format(f'given[{i}]')};" for i, kind in enumerate(types)]
        launchers += _LAUNCHER.format(
            name=name, kernel=_KERNEL + name, count=len(types), conversions="\n    ".join(conversions),
            arguments=", ".join(f"x{i}" for i in range(len(types))),
        )  # fmt: skip
    source = (source + launchers).replace("\nKERNEL ", "\nKERNEL " + _KERNEL)
    return source.replace("\nBUILTIN ", "\nBUILTIN " + _BUILTIN)


@functools.cache
def library(name: str, source: str | None = None) -> Any:
    """The KERNEL and BUILTIN functions of `source` or else of `csrc/<name>.c`, as attributes, or None.

    A kernel says whether it did the work, and raises if it could not.
    """
    global running
    if name != "runtime" and library("runtime") is None:
        return None
    source = source or _read(name)
    loaded = compiled(name, text := _launchable(source), shared=name == "runtime")
    if loaded is None:
        return None
    signatures, functions = _signatures(source), SimpleNamespace()
    for function in re.findall(rf"^BUILTIN {_BUILTIN}(\w+)", text, re.MULTILINE):
        setattr(functions, function, CFunction(loaded, function, signatures.get(function)).builtin())
    if name == "runtime":
        core = np._core._multiarray_umath  # type: ignore[attr-defined]
        functions.start(np.arange(6, dtype=np.float32).reshape(2, 3), [0.5, 1, None], core._ARRAY_API)
        CONTEXT.run(functions.keep_buffers)
        threads.follow(functions.set_threads)
        with contextlib.suppress(OSError, AttributeError):  # NumPy may have another BLAS
            blas = ctypes.CDLL(core.__file__)
            functions.meet_blas(address(blas["gotoblas_pthread"]), address(blas["blas_cpu_number"]))
        running = functions
    return functions


class CFunction:
    """What is known of a C function. It is the `__self__` of its builtin, which calls it to raise an error."""

    _FASTCALL = 0x80

    def __init__(self, loaded: ctypes.CDLL, name: str, types: Sequence[str] | None) -> None:
        self.name, self.types = name, types
        self.kernel = None if types is None else address(loaded[_KERNEL + name])
        self._title = ctypes.create_string_buffer(name.encode())
        entry = address(loaded[_BUILTIN + name])  # ctypes never unloads a library
        self._definition = (ctypes.c_void_p * 4)(ctypes.addressof(self._title), entry, self._FASTCALL)  # a PyMethodDef

    def builtin(self) -> Callable[..., Any]:
        """The function as Python calls it."""
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        return signature(("PyCFunction_NewEx", ctypes.pythonapi))(self._definition, self, None)

    def __call__(self, status: int, *arguments: Any) -> NoReturn:
        fail(self.name, status, arguments)


def address(function: Any) -> int | None:
    """Where the code of a ctypes function is."""
    return ctypes.cast(function, ctypes.c_void_p).value


def fail(name: str, status: int, arguments: Sequence[Any]) -> NoReturn:
    """Raise the error that a kernel's status stands for."""
    if status == _NO_MEMORY:
        raise MemoryError(f"{name}: out of memory for the kernel's workspace")
    if status == BAD_INDEX:
        raise IndexError(f"{name}: an index is out of range")
    arrays = ", ".join(f"{x.dtype}{x.shape}" for x in arguments if isinstance(x, np.ndarray)) or "its arguments"
    raise RuntimeError(f"{name}: the kernel refused {arrays} at its line {status}; this is a fault in minigrad")

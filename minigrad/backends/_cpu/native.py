"""The one launcher of C kernels. They take ndarray objects, and check dtype, shape and strides before any data."""

from __future__ import annotations

import ctypes
import functools
import os
import re
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from ..._caller import warn
from . import threads

_TYPES = {
    "Array *": ctypes.py_object, "List *": ctypes.py_object, "void *": ctypes.c_void_p, "long ": ctypes.c_long,
    "double ": ctypes.c_double, "uint64_t ": ctypes.c_uint64,
}  # fmt: skip
_NO_MEMORY, BAD_INDEX, _DECLINED = -1, -2, -3
_PREFIX = "mg_kernel_"
_COMMON = ("windows", "runtime", "arrays", "softmax", "norms", "updates")  # the slowest to compile first

failure: str | None = None  # why kernels are off, once that is known


def compiled(name: str, source: str, shared: bool = False, flags: Sequence[str] = ()) -> ctypes.CDLL | None:
    """A library, or None if it cannot be had. The first failure is reported, and nothing is tried after it."""
    global failure
    if failure is None and os.environ.get("MINIGRAD_KERNELS") == "0":
        failure = "MINIGRAD_KERNELS is 0"
    if failure is not None:
        return None
    from . import build

    try:
        if name == "runtime":
            build.fill_cache({common: _source(common) for common in _COMMON}, threads.get_num_threads())
        return build.load(name, source, shared, flags)
    except build.BuildError as error:
        failure = str(error)
        warn(f"minigrad runs on NumPy alone, which is slower: {error}")
        return None


def _source(name: str) -> str:
    source = ""
    for file in ("pool.c", "gemm.c") if name == "runtime" else (f"{name}.c",):
        with open(os.path.join(os.path.dirname(__file__), "csrc", file)) as text:
            source += f'#line 1 "{file}"\n{text.read()}'
    # The runtime's symbols are global, so a plain name like `matmul` would replace that of any library loaded later.
    return source.replace("\nKERNEL ", "\nKERNEL " + _PREFIX)


@functools.cache
def library(name: str) -> Any:
    """The KERNEL functions of `csrc/<name>.c` as attributes, or None. "runtime" is the pool and the products."""
    if name != "runtime" and library("runtime") is None:
        return None
    source = _source(name)
    loaded = compiled(name, source, shared=name == "runtime")
    if loaded is None:
        return None
    functions = SimpleNamespace()
    for kernel, parameters in re.findall(rf"^KERNEL {_PREFIX}(\w+)\((.*?)\)", source, re.MULTILINE | re.DOTALL):
        setattr(functions, kernel, _launcher(loaded[_PREFIX + kernel], parameters))
    if name == "runtime":
        functions.start(np.arange(6, dtype=np.float32).reshape(2, 3), [0.5], None)
        threads.follow(functions.set_threads)
    return functions


def _launcher(function: Any, parameters: str) -> Callable[..., bool]:
    """The kernel as a function that says whether it did the work, and raises if it could not."""
    function.argtypes = [_TYPES[re.sub(r"\w+$", "", parameter.strip())] for parameter in parameters.split(",")]

    def launch(*arguments: Any) -> bool:
        status = function(*arguments)
        if status and status != _DECLINED:
            fail(name_of(function), status, arguments)
        return not status

    launch.function = function  # type: ignore[attr-defined]
    return launch


def name_of(function: Any) -> str:
    """A kernel's name as its source has it."""
    return function.__name__.removeprefix(_PREFIX)


def fail(name: str, status: int, arguments: Sequence[Any]) -> NoReturn:
    """Raise the error that a kernel's status stands for."""
    if status == _NO_MEMORY:
        raise MemoryError(f"{name}: out of memory for the kernel's workspace")
    if status == BAD_INDEX:
        raise IndexError(f"{name}: an index is out of range")
    arrays = ", ".join(f"{x.dtype}{x.shape}" for x in arguments if isinstance(x, np.ndarray)) or "its arguments"
    raise RuntimeError(f"{name}: the kernel refused {arrays} at its line {status}; this is a fault in minigrad")

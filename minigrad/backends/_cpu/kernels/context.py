"""How kernels are registered, and the tools that they work with."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..._interface import Array
from .. import native, sums
from ..elementwise import dense

_REGISTRY: dict[str, tuple[str, Callable[..., Any]]] = {}


class KernelContext:
    """All that a kernel does in Python besides taking views. A compiled step records it instead: see calls.py."""

    dense = staticmethod(dense)

    def launcher(self, launch: Any) -> Any:
        """What to call for a C kernel."""
        return launch

    @property
    def new(self) -> Callable[..., Array]:
        """`new(*shape)` is a float32 array to fill."""
        return native.library("runtime").new

    def new_indices(self, *shape: int) -> Array:
        """An int32 array to fill."""
        return np.empty(shape, np.int32)

    def copy(self, array: Array) -> Array:
        """A contiguous copy."""
        return array.copy()

    def total(self, array: Array, axis: int) -> Array:
        """The sum along an axis."""
        return sums.total(array, (axis,), False)


class Kernels:
    """A kernel becomes an attribute when it is first asked for, if its library can be had."""

    def __init__(self, context: KernelContext) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        file, function = _REGISTRY.get(name, (None, None))
        if function is None or (library := native.library(file)) is None:
            raise AttributeError(name)
        tools = {key: self._context.launcher(launch) for key, launch in vars(library).items()}
        tools.update({key: getattr(self._context, key) for key in ("new", "new_indices", "dense", "copy", "total")})
        self.__dict__[name] = bound = functools.partial(function, SimpleNamespace(kernels=self, **tools))
        return bound


def kernel(file: str) -> Callable[[Callable[..., Any]], None]:
    """Registers a kernel, which gets the functions of `csrc/<file>.c` and of a `KernelContext` as its first argument."""
    return lambda function: _REGISTRY.__setitem__(function.__name__.removeprefix("_"), (file, function))


def optional(c: Any, array: Array | None) -> Array | None:
    """`c.dense` for an array that may be absent."""
    return None if array is None else c.dense(array)

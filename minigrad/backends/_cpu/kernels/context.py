"""The CPU's registry of kernels, and the context that they work in."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...._base.dtypes import NUMPY_HALVES
from ..._interface import Array
from ..._registry import Kernel, Registry
from .. import elementwise, native


class CpuContext:
    """All that a kernel does in Python besides taking views. A compiled step records it instead: see `executor`."""

    dense, assign = staticmethod(elementwise.dense), staticmethod(elementwise.assign)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # the C functions

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        vars(self).update({name: self.launcher(name) for name in native.exports if not hasattr(self, name)})
        self.new = self.new_wide = self.allocator(None)

    def bind(self, kernel: Kernel[Any, Any], dtype: np.dtype) -> Callable[..., Any] | None:
        """A kernel that works in this context, if there is one. Halves take the context of float32."""
        if kernel not in REGISTRY.implementations:
            return None
        if dtype == self.dtype:
            return REGISTRY.bind(kernel, self)
        if kernel.shapes.__annotations__["return"] == "None":  # it works in place
            return None
        shapes, fill = kernel.shapes, REGISTRY.implementations[kernel]
        fill = fill if kernel in TAKES_HALVES else functools.partial(_fill_through_float32, fill)
        allocator = SimpleNamespace(new=self.allocator(dtype), new_wide=self.new, new_indices=self.new_indices)

        def run(*arguments: Any) -> Any:
            results = shapes(allocator, *arguments)
            fill(self, results, *arguments)
            return results

        return run

    def launcher(self, name: str) -> Any:
        """What to call for a C function."""
        return native.exports[name].function

    def allocator(self, dtype: np.dtype | None) -> Callable[..., Array]:
        """The function for `new`, in the context's own dtype or another."""
        return native.runtime.allocator((self.dtype if dtype is None else dtype).num)

    def new_like(self, array: Array) -> Array:
        """An array to fill, whose axes lie in memory in the order of another's."""
        if array.flags.c_contiguous or 0 in array.strides:
            return self.new(*array.shape)
        order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        return self.new(*[array.shape[axis] for axis in order]).transpose(np.argsort(order))

    def widened(self, array: Array) -> Array:
        """A copy of some halves in float32. What they repeat, it repeats."""
        if 0 in array.strides:
            distinct = array[tuple([slice(None if stride else 1) for stride in array.strides])]
            if distinct.size < array.size:
                return np.broadcast_to(self.widened(distinct), array.shape)
        self.assign(wide := self.new_like(array), array)
        return wide

    def new_indices(self, *shape: int) -> Array:
        """See `Allocator`."""
        return np.empty(shape, np.int32)

    def add_rows(self, out: Array, matrix: Array) -> None:
        """Store the sum of a contiguous matrix's rows."""
        self.reduce(matrix, out, 1, *matrix.shape, 0)

    def optional(self, array: Array | None) -> Array | None:
        """`dense` for an array that may be absent."""
        return None if array is None else self.dense(array)


def _holds_halves(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype in NUMPY_HALVES


def _fill_through_float32(fill: Callable[..., None], c: CpuContext, results: Any, *arguments: Any) -> None:
    outs = results if type(results) is tuple else (results,)
    wide = tuple([c.new_like(x) if _holds_halves(x) else x for x in outs])
    fill(c, wide if outs is results else wide[0], *[c.widened(x) if _holds_halves(x) else x for x in arguments])
    for out, filled in zip(outs, wide):
        if out is not filled:
            c.assign(out, filled)


REGISTRY = Registry[CpuContext]()
implements = REGISTRY.implements
TAKES_HALVES: set[Kernel[Any, Any]] = set()  # those whose C converts halves itself; any other gets float32 copies

"""The CPU's registry of kernels, and the context that they work in."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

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
        self.new = self.new_wide = self.allocator()

    def bind(self, kernel: Kernel[Any, Any]) -> Callable[..., Any] | None:
        """A kernel that works in this context, if there is one."""
        if kernel not in REGISTRY.implementations or (self.dtype != elementwise.F32 and kernel in FLOAT32_ONLY):
            return None
        return REGISTRY.bind(kernel, self)

    def launcher(self, name: str) -> Any:
        """What to call for a C function."""
        return native.exports[name].function

    def allocator(self) -> Callable[..., Array]:
        """The function for `new`."""
        return native.runtime.allocator(self.dtype.num)

    def new_indices(self, *shape: int) -> Array:
        """See `Allocator`."""
        return np.empty(shape, np.int32)

    def add_rows(self, out: Array, matrix: Array) -> None:
        """Store the sum of a contiguous matrix's rows."""
        self.reduce(matrix, out, 1, *matrix.shape, 0)

    def optional(self, array: Array | None) -> Array | None:
        """`dense` for an array that may be absent."""
        return None if array is None else self.dense(array)


REGISTRY = Registry[CpuContext]()
implements = REGISTRY.implements
FLOAT32_ONLY: set[Kernel[Any, Any]] = set()  # those whose C is not written in `Real`

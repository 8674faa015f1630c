"""The CPU's registry of kernels, and the context that they work in."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._interface import Array
from ..._registry import Kernel, Registry
from .. import elementwise, native, sums


class CpuContext:
    """All that a kernel does in Python besides taking views. A compiled step records it instead: see `executor`."""

    dense, assign = staticmethod(elementwise.dense), staticmethod(elementwise.assign)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # the C functions, which `bind` adds

    def bind(self, kernel: Kernel[Any, Any], dtype: np.dtype = elementwise.F32) -> Callable[..., Any] | None:
        """A kernel that works in this context, if there is one. From then on, `new` makes arrays of this dtype."""
        if not native.kernels or kernel not in REGISTRY.implementations or dtype not in native.REALS:
            return None
        self.dtype = dtype
        vars(self).update({name: self.launcher(name) for name in native.exports if not hasattr(self, name)})
        self.new = self.new_wide = self.allocator()
        return REGISTRY.bind(kernel, self)

    def launcher(self, name: str) -> Any:
        """What to call for a C function."""
        return native.exports[name].function

    def allocator(self) -> Callable[..., Array]:
        """The function for `new`."""
        return native.runtime.new

    def new_indices(self, *shape: int) -> Array:
        """See `Allocator`."""
        return np.empty(shape, np.int32)

    def add_rows(self, out: Array, matrix: Array) -> None:
        """Store the sum of a matrix's rows."""
        out[...] = sums.total(matrix, (0,), False)

    def optional(self, array: Array | None) -> Array | None:
        """`dense` for an array that may be absent."""
        return None if array is None else self.dense(array)


REGISTRY = Registry[CpuContext]()
implements = REGISTRY.implements

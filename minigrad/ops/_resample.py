"""One op for the maps that are linear along each of the last axes by itself: padding, resizing, average pooling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._core import Grads, Inputs, Needs, dispatch
from .._core.modes import set_mode
from ..backends import _resampling_kernels as kernels
from ..backends._interface import Array, Backend
from ..backends._resampling_kernels import Taps
from ._fused import Fused, KernelCall
from ._rules import any_leading_axes, linear_jvp

if TYPE_CHECKING:
    from .._tensor import Tensor

# An axis's length, its size afterwards, and a function that lists on a backend what each output reads: (size, taps)
# places, which are negative for nothing, and weights that broadcast to them. With no function, the axis stays as it is.
AxisMap: TypeAlias = tuple[int, int, "Callable[[Backend], tuple[Tensor, Tensor | float]] | None"]
_MOST_TAPS = 1 << 13  # along one axis. Tables are kept, so longer ones are not made.


class ByTables(KernelCall):
    """(x): the kernel, with the tables of its transpose at hand."""

    differentiable = 1
    jvp, batch = linear_jvp, any_leading_axes

    def __init__(self, maps: tuple[Taps | None, ...], transposed: tuple[Taps | None, ...]) -> None:
        super().__init__(kernels.resample, maps)
        self.transposed = transposed

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (dispatch(ByTables(self.transposed, *self.static), grad),)


class Resample(Fused):
    """(x): what `decompose` gives, which `axes` describes. The tables are made when a kernel first needs them."""

    kernel = kernels.resample
    first_order_only = False
    floats = 1
    jvp, batch = linear_jvp, any_leading_axes
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, decompose: Callable[[Tensor], Tensor], axes: Sequence[AxisMap]) -> None:
        self.name, self.decompose, self.axes = self.kernel.name, decompose, axes
        self.by_tables: ByTables | None = None
        self.is_short = all(size > 0 and (not taps or max(size, length) <= _MOST_TAPS) for length, size, taps in axes)

    def has_kernel(self, backend: Backend, inputs: Inputs) -> bool:
        if not (self.is_short and super().has_kernel(backend, inputs)):
            return False
        if self.by_tables is None:
            with set_mode("dispatch_modes", ()), set_mode("transforms", ()):  # constants, which are no part of a trace
                pairs = [_tables(backend, *axis) for axis in self.axes]
            self.is_short = all(len(taps.weights) <= _MOST_TAPS for taps, _ in pairs if taps)
            self.by_tables = ByTables(*zip(*pairs)) if self.is_short else None
        return self.is_short

    def forward(self, backend: Backend, *arrays: Array) -> Array:
        return self.by_tables.forward(backend, *arrays)  # type: ignore[union-attr]

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return self.by_tables.vjp(grad, inputs, out, needs)  # type: ignore[union-attr]


def _tables(backend: Backend, length: int, size: int, taps: Any) -> tuple[Taps | None, Taps | None]:
    """An axis's matrix, and its transpose."""
    if taps is None:
        return None, None
    places, weights = [backend.to_host(x._array) if hasattr(x, "_array") else x for x in taps(backend)]
    rows, columns = np.nonzero(places >= 0)
    weights, columns = np.broadcast_to(weights, places.shape)[rows, columns].astype(float), places[rows, columns]
    return Taps.of(size, length, rows, columns, weights), Taps.of(length, size, columns, rows, weights)

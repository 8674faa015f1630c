"""The kernels of `_axis_kernels`."""

from __future__ import annotations

import math

from ... import _axis_kernels as kernels
from ..._interface import Array
from .context import CpuContext, implements

_SUM, _PRODUCT, _PRODUCT_BACKWARD, _MOST, _LEAST = range(5)  # as in csrc/scans.c
_GATHER, _SPREAD, _RAISE, _LOWER = range(4)  # as in csrc/indexing.c


def around(x: Array, axis: int) -> tuple[int, int, int]:
    """The shape as three lengths: before an axis, along it and after it."""
    return math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])


@implements(kernels.running_total)
def _running_total(c: CpuContext, out: Array, x: Array, axis: int, product: bool, backwards: bool) -> None:
    c.scan(c.dense(x), None, None, out, *around(x, axis), _PRODUCT if product else _SUM, backwards)


@implements(kernels.cumprod_backward)
def _cumprod_backward(c: CpuContext, result: Array, grad: Array, x: Array, out: Array, axis: int) -> None:
    c.scan(c.dense(x), c.dense(grad), c.dense(out), result, *around(x, axis), _PRODUCT_BACKWARD, True)


@implements(kernels.running_places)
def _running_places(c: CpuContext, out: Array, x: Array, axis: int, largest: bool) -> None:
    c.scan(c.dense(x), None, None, out, *around(x, axis), _MOST if largest else _LEAST, False)


@implements(kernels.gather)
def _gather(c: CpuContext, out: Array, x: Array, index: Array, axis: int) -> None:
    c.look_along(c.dense(x), out, c.dense(index), *around(x, axis), _GATHER)


@implements(kernels.gather_backward)
def _gather_backward(c: CpuContext, out: Array, grad: Array, index: Array, axis: int, length: int) -> None:
    c.look_along(out, c.dense(grad), c.dense(index), *around(out, axis), _SPREAD)


@implements(kernels.scatter_extreme)
def _scatter_extreme(
    c: CpuContext, out: Array, x: Array, values: Array, index: Array, axis: int, largest: bool
) -> None:
    c.assign(out, x)
    c.look_along(out, c.dense(values), c.dense(index), *around(x, axis), _RAISE if largest else _LOWER)


@implements(kernels.search_rows)
def _search_rows(c: CpuContext, out: Array, rows: Array, values: Array, right: bool) -> None:
    c.search_rows(c.dense(rows), c.dense(values), out, right)

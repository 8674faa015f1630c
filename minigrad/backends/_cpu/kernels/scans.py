"""The kernels of `_scan_kernels`."""

from __future__ import annotations

import math

from ... import _scan_kernels as kernels
from ..._interface import Array
from .context import CpuContext, implements

_SUM, _PRODUCT, _PRODUCT_BACKWARD, _MOST, _LEAST = range(5)  # as in csrc/scans.c


def _around(x: Array, axis: int) -> tuple[int, int, int]:
    return math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])


@implements(kernels.running_total)
def _running_total(c: CpuContext, out: Array, x: Array, axis: int, product: bool, backwards: bool) -> None:
    c.scan(c.dense(x), None, None, out, *_around(x, axis), _PRODUCT if product else _SUM, backwards)


@implements(kernels.cumprod_backward)
def _cumprod_backward(c: CpuContext, result: Array, grad: Array, x: Array, out: Array, axis: int) -> None:
    c.scan(c.dense(x), c.dense(grad), c.dense(out), result, *_around(x, axis), _PRODUCT_BACKWARD, True)


@implements(kernels.running_places)
def _running_places(c: CpuContext, out: Array, x: Array, axis: int, largest: bool) -> None:
    c.scan(c.dense(x), None, None, out, *_around(x, axis), _MOST if largest else _LEAST, False)


@implements(kernels.scatter_extreme)
def _scatter_extreme(
    c: CpuContext, out: Array, x: Array, values: Array, index: Array, axis: int, largest: bool
) -> None:
    c.assign(out, x)
    c.scatter_extreme(out, c.dense(values), c.dense(index), *_around(x, axis), largest)

"""The kernel of `mean`."""

from __future__ import annotations

from ... import _kernels as kernels
from ..._interface import Array, Shape
from .. import sums
from .context import CpuContext, implements


@implements(kernels.mean)
def _mean(c: CpuContext, out: Array, x: Array, axes: Shape, keepdims: bool) -> None:
    x = c.dense(x)
    c.divide_totals(x, sums.reduce(c, "sum", x, axes, keepdims), out, sum([1 << axis for axis in axes]))

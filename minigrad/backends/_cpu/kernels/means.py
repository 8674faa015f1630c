"""The kernel of `mean`."""

from __future__ import annotations

from ... import _kernels as kernels
from ..._interface import Array, Shape
from .. import sums
from .context import CpuContext, implements


@implements(kernels.mean)
def _mean(c: CpuContext, out: Array, x: Array, axes: Shape, keepdims: bool) -> None:
    x = c.dense(x)
    if axes and axes[0] + len(axes) == x.ndim:  # the usual case, in fewer steps of Python
        c.reduce(x, out, out.size, x.size // out.size, 1, 0)
        c.divide_totals(x, out, out, -1 << axes[0])
    else:
        c.divide_totals(x, sums.reduce(c, "sum", x, axes, keepdims), out, sum([1 << axis for axis in axes]))

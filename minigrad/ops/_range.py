"""Keeps the sums inside means, spreads and norms from overflowing or vanishing where the result itself fits.

The terms are scaled by a power of two, which rounds nothing. On the CPU that is done only once a sum has failed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._core import DispatchMode, modes
from .._core.dispatch_modes import active_modes
from ..backends._interface import Shape

if TYPE_CHECKING:
    from .._tensor import Tensor

HEADROOM = 2.0**-40  # a scale at which any sum of finite terms is finite
# By the bytes in a float: the least sum of squares that has lost nothing, and the factor that brings any into range.
_LEAST = {4: 2.0**-80, 8: 2.0**-700}
_STRETCH = {4: 2.0**88, 8: 2.0**600}


def is_traced() -> bool:
    """Whether this thread's ops are being recorded, so that they must not depend on values or sizes."""
    return bool(active_modes) and any(
        type(mode).graph_break is not DispatchMode.graph_break for mode in modes.dispatch_modes
    )


def surely_within(x: Tensor, low: float = -math.inf, high: float = math.inf) -> bool:
    """Whether every element is strictly between the bounds, if that can be seen at no cost. Otherwise False."""
    array = x._array
    if type(array) is not np.ndarray or is_traced():
        return False
    return low < array.item() < high if array.size == 1 else not array.size or low < array.min() <= array.max() < high


def scale_for(total: Tensor, shrink: float, limit: float = math.inf) -> Tensor:
    """1 where a sum is under the limit, and else `shrink`."""
    return total.new_ones(()).where(total.detach().abs() < limit, shrink)


def divided_sum(add: Callable[[Tensor], Tensor], terms: Tensor, count: Tensor | int) -> Tensor:
    """`add(terms) / count`, for a function that sums."""
    total = add(terms)
    if surely_within(total):
        return total / count
    spare = add(terms * HEADROOM) / (count * HEADROOM)  # a compiled loop makes both sums in one pass
    return (total / count).where(total.abs() < math.inf, spare)


class Squares(NamedTuple):
    """The sum of the squares of some terms, which were first multiplied by a scale, unless that is None."""

    terms: Tensor
    total: Tensor
    scale: Tensor | None

    def unscaled(self, root: Tensor) -> Tensor:
        """What something proportional to the terms would be without the scale."""
        return root if self.scale is None else root / self.scale.reshape(root.shape)


def squares(
    x: Tensor, axes: Shape, centre: Tensor | None = None, *, shrink: float | None = None, stretch: bool = False
) -> Squares:
    """Those of `x - centre`, in float32 or float64, summed over axes that are kept. `stretch` saves tiny terms too."""
    terms, size = x if centre is None else x - centre, x._array.itemsize
    total = terms.square().sum(axes, keepdim=True)
    if surely_within(total, _LEAST[size] if stretch else -math.inf):
        return Squares(terms, total, None)
    scale = scale_for(total, shrink or 1 / _STRETCH[size])
    terms = x * scale if centre is None else x * scale - centre * scale  # the difference itself may overflow
    if stretch:
        gain = total.new_ones(()).masked_fill(total <= _LEAST[size], _STRETCH[size])
        terms, scale = terms * gain, scale * gain
    return Squares(terms, terms.square().sum(axes, keepdim=True), scale)

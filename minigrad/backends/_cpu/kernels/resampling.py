"""Resampling, warping and CTC."""

from __future__ import annotations

import math

from ... import _layer_kernels as kernels
from ..._interface import Array, Pair
from ..._kernels import Two
from ..._layer_kernels import GRID_MODES, GRID_PADDINGS, Taps
from .context import CpuContext, implements


def _tables(taps: Taps | None) -> tuple[Array, Array]:
    return (taps.index, taps.weights) if taps else (None, None)


@implements(kernels.resample)
def _resample(c: CpuContext, out: Array, x: Array, maps: tuple[Taps | None, ...]) -> None:
    """The last two axes go together. Each one before them is then the height of planes whose rows stay whole."""
    x, (*earlier, down, across) = c.dense(x), (None,) * (2 - len(maps)) + maps
    if x.ndim == 1:
        x, out = x[None], out[None]
    passes = [(x.ndim - 2, down, across)] + [
        (x.ndim - 3 - i, taps, None) for i, taps in enumerate(earlier[::-1]) if taps
    ]
    for axis, down, across in passes:
        result = out if axis == passes[-1][0] else c.new(*x.shape[:axis], *out.shape[axis:])
        planes = [y.reshape(-1, y.shape[axis], math.prod(y.shape[axis + 1 :])) for y in (x, result)]
        c.resample(*planes, *_tables(down), *_tables(across))
        x = result


@implements(kernels.grid_sample)
def _grid_sample(c: CpuContext, out: Array, x: Array, grid: Array, mode: str, padding: str, corners: bool) -> None:
    c.grid_sample(c.dense(x), c.dense(grid), out, GRID_MODES.index(mode), GRID_PADDINGS.index(padding), corners)


@implements(kernels.grid_sample_backward)
def _grid_sample_backward(
    c: CpuContext, grads: Two, grad: Array, x: Array, grid: Array, mode: str, padding: str, corners: bool, needs: Pair
) -> None:
    how = GRID_MODES.index(mode), GRID_PADDINGS.index(padding), corners
    c.grid_sample_backward(c.dense(grad), c.dense(x), c.dense(grid), *grads, *how)


@implements(kernels.ctc)
def _ctc(c: CpuContext, out: Two, log_probs: Array, targets: Array, steps: Array, lengths: Array, blank: int) -> None:
    c.ctc(*map(c.dense, (log_probs, targets, steps, lengths)), *out, blank)


@implements(kernels.ctc_backward)
def _ctc_backward(
    c: CpuContext, out: Array, grad: Array, log_probs: Array, targets: Array, steps: Array, lengths: Array,
    alphas: Array, blank: int,
) -> None:  # fmt: skip
    c.ctc_backward(*map(c.dense, (grad, log_probs, targets, steps, lengths, alphas)), out, blank)

"""Resampling and warping."""

from __future__ import annotations

import math

from ... import _resampling_kernels as kernels
from ..._interface import Array, Pair
from ..._kernels import Two
from ..._resampling_kernels import GRID_MODES, GRID_PADDINGS, Taps
from .context import CpuContext, implements


def _tables(taps: Taps | None) -> tuple[Array, Array]:
    return (taps.index, taps.weights) if taps else (None, None)


@implements(kernels.resample)
def _resample(c: CpuContext, out: Array, x: Array, maps: tuple[Taps | None, ...]) -> None:
    x = c.dense(x)
    if len(maps) == 1:
        c.resample(x[None], out[None], None, None, *_tables(maps[0]))
        return
    down, across = maps[-2:]
    earlier = [(axis, taps) for axis, taps in enumerate(maps[:-2], -len(maps)) if taps]
    if down and across and down.size > 1.5 * down.length and x.size > 4096:  # taps across cost most, so they go first
        earlier.append((-2, down))
        down = None
    shape = [*x.shape[:-2], down.size if down else x.shape[-2], out.shape[-1]]
    result = c.new(*shape) if earlier else out
    c.resample(x, result, *_tables(down), *_tables(across))
    for number, (axis, taps) in enumerate(earlier, 1):  # each is the height of planes whose rows stay whole
        shape[axis], width = taps.size, math.prod(shape[axis + 1 :])
        x, result = result, out if number == len(earlier) else c.new(*shape)
        planes = x.reshape(-1, taps.length, width), result.reshape(-1, taps.size, width)
        c.resample(*planes, *_tables(taps), None, None)


@implements(kernels.grid_sample)
def _grid_sample(
    c: CpuContext, out: Array, x: Array, grid: Array, mode: str, padding: str, align_corners: bool
) -> None:
    c.grid_sample(c.dense(x), c.dense(grid), out, GRID_MODES.index(mode), GRID_PADDINGS.index(padding), align_corners)


@implements(kernels.grid_sample_backward)
def _grid_sample_backward(
    c: CpuContext,
    grads: Two,
    grad: Array,
    x: Array,
    grid: Array,
    mode: str,
    padding: str,
    align_corners: bool,
    needs: Pair,
) -> None:
    how = GRID_MODES.index(mode), GRID_PADDINGS.index(padding), align_corners
    c.grid_sample_backward(c.dense(grad), c.dense(x), c.dense(grid), *grads, *how)

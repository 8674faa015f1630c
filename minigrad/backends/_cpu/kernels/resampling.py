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
    """A pass takes the last two axes, or one before them as the height of planes whose rows stay whole."""
    x, (*earlier, down, across) = c.dense(x), (None,) * (2 - len(maps)) + maps
    if x.ndim == 1:
        x, out = x[None], out[None]
    grows = down and across and down.size > 1.5 * down.length and x.size > 4096  # taps across cost most: do them first
    passes = [(-2, None, across), (-2, down, None)] if grows else [(-2, down, across)]
    passes += [(-3 - i, taps, None) for i, taps in enumerate(reversed(earlier)) if taps]
    for number, (axis, down, across) in enumerate(passes, 1):
        outer, height, inner = x.shape[:axis], down.size if down else x.shape[axis], out.shape[axis + 1 :]
        result = out if number == len(passes) else c.new(*outer, height, *inner)
        planes = math.prod(outer)
        both = x.reshape(planes, x.shape[axis], -1), result.reshape(planes, height, -1)
        c.resample(*both, *_tables(down), *_tables(across))
        x = result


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


@implements(kernels.ctc)
def _ctc(c: CpuContext, out: Two, log_probs: Array, targets: Array, steps: Array, lengths: Array, blank: int) -> None:
    c.ctc(*map(c.dense, (log_probs, targets, steps, lengths)), *out, blank)


@implements(kernels.ctc_backward)
def _ctc_backward(
    c: CpuContext, out: Array, grad: Array, log_probs: Array, targets: Array, steps: Array, lengths: Array,
    alphas: Array, blank: int,
) -> None:  # fmt: skip
    c.ctc_backward(*map(c.dense, (grad, log_probs, targets, steps, lengths, alphas)), out, blank)

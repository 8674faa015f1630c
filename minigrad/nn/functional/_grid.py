"""Warping images, as spatial transformers and optical flow do."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._base.errors import DTypeError, ShapeError
from ..._core import dispatch
from ..._tensor import Tensor
from ...ops import stack
from ...ops._arguments import integers
from ...ops._conversion import check_floating, widened
from ...ops._creation import count
from ...ops._declare import tensor_op, to_float32
from ...ops._grid import GridSample
from ...ops._matmul.products import MatMul
from .._arguments import check_choice


@tensor_op(autocast=to_float32)
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Read (N, C, H, W) at the (x, y) of an (N, H', W', 2) grid, or (N, C, D, H, W) at (N, D', H', W', 3).

    -1 and 1 are the image's outer edges, or with `align_corners` the centres of its outer pixels.
    """
    shape, points = input._array.shape, grid._array.shape
    check_choice("grid_sample", "mode", mode, ("bilinear", "nearest", "bicubic")[: 2 if len(shape) == 5 else 3])
    check_choice("grid_sample", "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    fits = len(shape) in (4, 5) and len(points) == len(shape) and (points[0], points[-1]) == (shape[0], len(shape) - 2)
    if not fits or 0 in shape[2:]:
        raise ShapeError(
            "grid_sample: expected (N, C, H, W) with a grid of (N, H', W', 2), or (N, C, D, H, W) with "
            f"(N, D', H', W', 3), and some pixels; got {shape} and {points}"
        )
    check_floating("grid_sample", input)
    if grid.dtype is not input.dtype:
        raise DTypeError(f"grid_sample: the input is {input.dtype} but the grid is {grid.dtype}; use .to(dtype)")
    return dispatch(GridSample(mode, padding_mode, bool(align_corners)), input, grid)


@tensor_op(planned=True)
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that (N, 2, 3) matrices make of `size`, (N, C, H, W). In 3-D they are (N, 3, 4)."""
    check_floating("affine_grid", theta)
    size = integers("affine_grid", list(size))
    lengths, axes = size[2:], len(size) - 2
    if axes not in (2, 3) or theta.shape != (size[0], axes, axes + 1) or min(lengths) < 1:
        raise ShapeError(
            "affine_grid: expected a theta of (N, 2, 3) for a size of (N, C, H, W), or of (N, 3, 4) for "
            f"(N, C, D, H, W), and some pixels; got {theta.shape} and {size}"
        )
    maps, columns = widened(theta), []
    for axis, length in enumerate(lengths):
        centres = (count(length, theta._backend) * 2 - (length - 1)).to(maps.dtype)
        centres = centres / (max(length - 1, 1) if align_corners else length)
        columns.append(centres.reshape(length, *[1] * (axes - 1 - axis)).expand(lengths))
    plain = stack([*reversed(columns), maps.new_ones(lengths)], -1).reshape(math.prod(lengths), axes + 1)
    # One product for the whole batch. It is not `matmul`, which autocast would round to a few bits.
    moved = dispatch(MatMul(False, True), maps.reshape(len(theta) * axes, axes + 1), plain)
    return moved.reshape(len(theta), axes, *lengths).movedim(1, -1).contiguous().to(theta.dtype)

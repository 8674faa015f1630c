"""Pooling, and its partial inverse."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..._base.errors import ShapeError
from ..._core import dispatch
from ..._tensor import Tensor
from ...backends._interface import Backend, Shape, Window
from ...ops._conv import check_covered, max_pool, reduce_windows, window_over
from ...ops._conversion import check_floating, widened
from ...ops._creation import count
from ...ops._declare import tensor_op
from ...ops._resample import Resample
from .._arguments import ArgumentError, Sizes, per_axis, remembered
from ._conv import check_images, transposed_size
from ._resample import averaging, spans

OutputSize = int | Sequence[int | None] | None


def _geometry(name: str, axes: int, kernel_size: Sizes, stride: Sizes | None, padding: Sizes) -> tuple[Shape, ...]:
    size = per_axis(name, "kernel_size", kernel_size, axes)
    unset = stride is None or (isinstance(stride, tuple | list) and not stride)
    return size, size if unset else per_axis(name, "stride", stride, axes), per_axis(name, "padding", padding, axes)


@remembered
def _window(
    kind: str, axes: int, shape: Shape, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes,
    ceil_mode: bool,
) -> Window:  # fmt: skip
    name = f"{kind}_pool{axes}d"
    check_images(name, shape, axes)
    size, steps, margins = _geometry(name, axes, kernel_size, stride, padding)
    if any(2 * margin > taps for margin, taps in zip(margins, size)):
        raise ShapeError(f"{name}: padding {padding} must be at most half of the kernel size {kernel_size}")
    if not shape[-axes - 1]:
        raise ShapeError(f"{name}: the input has no channels; only the batch may be empty")
    gaps = per_axis(name, "dilation", dilation, axes)
    window = window_over(name, shape, size, steps, margins, gaps, ceil_mode=ceil_mode)
    check_covered(name, shape, window)
    return window


def _max_pool(axes: int, input: Tensor, return_indices: bool, *geometry: Any) -> Any:
    shape = input._array.shape
    window = _window("max", axes, shape, *geometry)
    if len(shape) == axes + 2:
        out, places = max_pool(input, window, return_indices)
        return (out, places) if return_indices else out
    out, places = max_pool(input.unsqueeze(0), window, return_indices)
    return (out.squeeze(0), places.squeeze(0)) if return_indices else out.squeeze(0)


@tensor_op()
def max_pool1d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """The maximum of each window over (N, C, L), and if asked its place. The stride defaults to the kernel size."""
    return _max_pool(1, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


@tensor_op()
def max_pool2d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """The maximum of each window over (N, C, H, W), and if asked its place in the flattened plane."""
    return _max_pool(2, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


@tensor_op()
def max_pool3d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """The maximum of each window over (N, C, D, H, W), and if asked its place in the flattened volume."""
    return _max_pool(3, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def _max_unpool(
    axes: int, input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None, padding: Sizes,
    output_size: Sequence[int] | None,
) -> Tensor:  # fmt: skip
    name = f"max_unpool{axes}d"
    check_images(name, input.shape, axes)
    if indices.shape != input.shape:
        raise ShapeError(f"{name}: the indices must have the input's shape {input.shape}, got {indices.shape}")
    size, steps, margins = _geometry(name, axes, kernel_size, stride, padding)
    lengths = usual = tuple(map(transposed_size, input.shape[-axes:], size, steps, margins, [1] * axes, [0] * axes))
    if output_size is not None:
        lengths = per_axis(name, "output_size", output_size[-axes:] if len(output_size) > axes else output_size, axes)
    if min(lengths) < 1 or any(abs(length - near) >= step for length, near, step in zip(lengths, usual, steps)):
        raise ArgumentError(f"{name}: the size {lengths} must be positive, and nearer to {usual} than {steps}")
    if not input.numel():
        return input.new_zeros(*input.shape[:-axes], *lengths) + input.sum()  # so that it stays in the graph
    zeros = input.new_zeros(*input.shape[:-axes], math.prod(lengths))
    try:
        return zeros.scatter_(-1, indices.flatten(-axes), input.flatten(-axes)).unflatten(-1, lengths)
    except IndexError:
        raise IndexError(f"{name}: an index is out of range for the size {lengths}; pass output_size") from None


@tensor_op()
def max_unpool1d(
    input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:  # fmt: skip
    """Zeros, with the maxima of `max_pool1d` back in their places."""
    return _max_unpool(1, input, indices, kernel_size, stride, padding, output_size)


@tensor_op()
def max_unpool2d(
    input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:  # fmt: skip
    """Zeros, with the maxima of `max_pool2d` back in their places."""
    return _max_unpool(2, input, indices, kernel_size, stride, padding, output_size)


@tensor_op()
def max_unpool3d(
    input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:  # fmt: skip
    """Zeros, with the maxima of `max_pool3d` back in their places."""
    return _max_unpool(3, input, indices, kernel_size, stride, padding, output_size)


def _counted(window: Window, axis: int, length: int, include_pad: bool, backend: Backend) -> tuple[Tensor, Tensor]:
    """Where each window starts along one axis, and how many of its taps count towards the mean."""
    taps, stride, padding, _, places = [values[axis] for values in window]
    margin, starts = padding if include_pad else 0, count(places, backend) * stride - padding
    return starts, (starts + taps).clamp(max=length + margin) - starts.clamp(min=-margin)


def _mean_taps(window: Window, axis: int, length: int, include_pad: bool, divisor: Any, backend: Backend) -> Any:
    starts, counts = _counted(window, axis, length, include_pad, backend)
    places = starts[:, None] + count(window.size[axis], backend)
    weights = 1 / counts[:, None].double() if divisor is None else 1 if axis else 1 / divisor
    return places.where(places < length, -1), weights


def _window_means(window: Window, ragged: bool, include_pad: bool, divisor: Any, input: Tensor) -> Tensor:
    x, axes, taps = widened(input), len(window.size), math.prod(window.size)
    if divisor is None and ragged:
        counts = [_counted(window, axis, x.shape[axis], include_pad, x._backend)[1] for axis in range(-axes, 0)]
        divisor = functools.reduce(lambda outer, inner: outer[..., None] * inner, counts).to(x.dtype)
    shrink = 0.5 ** (taps - 1).bit_length()  # it rounds nothing, and keeps the sum of a window finite
    sums = reduce_windows((x if x.ndim == axes + 2 else x.unsqueeze(0)) * shrink, window)
    means = (sums if x.ndim == axes + 2 else sums.squeeze(0)) / ((taps if divisor is None else divisor) * shrink)
    return means.to(input.dtype)


@remembered
def _avg_pool_op(
    axes: int, shape: Shape, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, ceil_mode: bool,
    include_pad: bool, divisor: Any,
) -> Resample:  # fmt: skip
    window = _window("avg", axes, shape, kernel_size, stride, padding, 1, ceil_mode)
    if divisor == 0:
        raise ShapeError(f"avg_pool{axes}d: divisor_override cannot be zero")
    ragged = ceil_mode or (any(window.padding) and not include_pad)
    maps = [
        (length, window.out[axis], functools.partial(_mean_taps, window, axis, length, include_pad, divisor))
        for axis, length in enumerate(shape[-axes:])
    ]
    return Resample(functools.partial(_window_means, window, ragged, include_pad, divisor), maps)


def _avg_pool(axes: int, input: Tensor, *settings: Any) -> Tensor:
    check_floating(f"avg_pool{axes}d", input)
    return dispatch(_avg_pool_op(axes, input._array.shape, *settings), input)


@tensor_op()
def avg_pool1d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:  # fmt: skip
    """The mean of each window over (N, C, L). The stride defaults to the kernel size."""
    return _avg_pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, None)


@tensor_op()
def avg_pool2d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
    count_include_pad: bool = True, divisor_override: int | None = None,
) -> Tensor:  # fmt: skip
    """The mean of each window over (N, C, H, W). The stride defaults to the kernel size."""
    return _avg_pool(2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


@tensor_op()
def avg_pool3d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
    count_include_pad: bool = True, divisor_override: int | None = None,
) -> Tensor:  # fmt: skip
    """The mean of each window over (N, C, D, H, W). The stride defaults to the kernel size."""
    return _avg_pool(3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


def _lp_pool(axes: int, input: Tensor, p: float, kernel_size: Sizes, stride: Sizes | None, ceil_mode: bool) -> Tensor:
    check_floating(f"lp_pool{axes}d", input)
    window = _window("lp", axes, input._array.shape, kernel_size, stride, 0, 1, ceil_mode)
    if not p:
        raise ArgumentError(f"lp_pool{axes}d: norm_type cannot be zero")
    if p in (math.inf, -math.inf):
        sign = math.copysign(1, p)
        return _max_pool(axes, input.abs() * sign, False, kernel_size, stride, 0, 1, ceil_mode) * sign
    means = _avg_pool(axes, widened(input) ** p, kernel_size, stride, 0, ceil_mode, True, None)
    means = means.masked_fill(means == 0, 0)  # there the root's slope is infinite, and counts as zero
    return ((means * math.prod(window.size)) ** (1 / p)).to(input.dtype)


@tensor_op()
def lp_pool1d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """`sum(x ** norm_type) ** (1 / norm_type)` of each window over (N, C, L)."""
    return _lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


@tensor_op()
def lp_pool2d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """`sum(x ** norm_type) ** (1 / norm_type)` of each window over (N, C, H, W)."""
    return _lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


@tensor_op()
def lp_pool3d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """`sum(x ** norm_type) ** (1 / norm_type)` of each window over (N, C, D, H, W)."""
    return _lp_pool(3, input, norm_type, kernel_size, stride, ceil_mode)


def _output_sizes(name: str, axes: int, shape: Shape, output_size: OutputSize) -> Shape:
    check_images(name, shape, axes)
    lengths = shape[-axes:]
    if isinstance(output_size, Sequence) and len(output_size) == axes:
        output_size = [length if size is None else size for length, size in zip(lengths, output_size)]
    sizes = per_axis(name, "output_size", output_size, axes)
    if min(*sizes, *lengths) < 1:
        raise ShapeError(f"{name}: cannot pool shape {shape} to {sizes}; the sizes must be positive")
    return sizes


@remembered
def _adaptive_avg_op(axes: int, shape: Shape, output_size: OutputSize) -> Callable[[Tensor], Tensor]:
    return averaging(shape[-axes:], _output_sizes(f"adaptive_avg_pool{axes}d", axes, shape, output_size))


def _adaptive_avg_pool(axes: int, input: Tensor, output_size: OutputSize) -> Tensor:
    check_floating(f"adaptive_avg_pool{axes}d", input)
    return _adaptive_avg_op(axes, input._array.shape, output_size)(input)


@tensor_op()
def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of `output_size` windows that cover (N, C, L)."""
    return _adaptive_avg_pool(1, input, output_size)


@tensor_op()
def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of `output_size` windows that cover (N, C, H, W). A size of None keeps the input's."""
    return _adaptive_avg_pool(2, input, output_size)


@tensor_op()
def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of `output_size` windows that cover (N, C, D, H, W). A size of None keeps the input's."""
    return _adaptive_avg_pool(3, input, output_size)


def _adaptive_max_pool(axes: int, input: Tensor, output_size: OutputSize, return_indices: bool) -> Any:
    sizes = _output_sizes(f"adaptive_max_pool{axes}d", axes, input.shape, output_size)
    lengths = input.shape[-axes:]
    places = spans(lengths[0], sizes[0], input._backend)[0]
    for length, size in zip(lengths[1:], sizes[1:]):  # each row lists the places in one window
        along = spans(length, size, input._backend)[0]
        places = (places[:, None, :, None] * length + along[:, None]).flatten(2).flatten(0, 1)
    out, taps = input.flatten(-axes)[..., places].max(-1)
    if not return_indices:
        return out.unflatten(-1, sizes)
    places = places.expand(*taps.shape, -1).gather(-1, taps[..., None]).squeeze(-1)
    return out.unflatten(-1, sizes), places.unflatten(-1, sizes)


@tensor_op()
def adaptive_max_pool1d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The maxima of `output_size` windows that cover (N, C, L), and if asked their places."""
    return _adaptive_max_pool(1, input, output_size, return_indices)


@tensor_op()
def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The maxima of `output_size` windows that cover (N, C, H, W), and if asked their places."""
    return _adaptive_max_pool(2, input, output_size, return_indices)


@tensor_op()
def adaptive_max_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The maxima of `output_size` windows that cover (N, C, D, H, W), and if asked their places."""
    return _adaptive_max_pool(3, input, output_size, return_indices)

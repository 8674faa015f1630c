"""Pooling in one and two dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._base.errors import ShapeError
from ..._core import dispatch
from ..._tensor import Tensor
from ...backends._interface import Window
from ...ops._conv import Unfold, max_pool, window_over
from ...ops._conversion import check_floating, widened
from ...ops._creation import count
from ...ops._declare import tensor_op
from .._arguments import Sizes, per_axis
from ._conv import check_images, lifted, lowered, pair
from ._resample import average_to, spans

OutputSize = int | Sequence[int | None] | None


def _window(
    name: str, axes: int, x: Tensor, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes,
    ceil_mode: bool,
) -> Window:  # fmt: skip
    size, margins = pair(name, "kernel_size", kernel_size, axes), pair(name, "padding", padding, axes, 0)
    unset = stride is None or (isinstance(stride, tuple | list) and not stride)
    steps = size if unset else pair(name, "stride", stride, axes)
    if 2 * margins[0] > size[0] or 2 * margins[1] > size[1]:
        raise ShapeError(f"{name}: padding {padding} must be at most half of the kernel size {kernel_size}")
    if not x._array.shape[1]:
        raise ShapeError(f"{name}: the input has no channels; only the batch may be empty")
    gaps = pair(name, "dilation", dilation, axes)
    return window_over(name, x._array.shape, size, steps, margins, gaps, ceil_mode=ceil_mode)


def _max_pool(axes: int, input: Tensor, return_indices: bool, *geometry: Any) -> Any:
    name = f"max_pool{axes}d"
    x = lifted(name, input, axes)
    out, places = max_pool(name, x, _window(name, axes, x, *geometry))
    out = lowered(out, input, axes)
    return (out, lowered(places.long(), input, axes)) if return_indices else out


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


def _covered(x: Tensor, window: Window, axis: int, count_include_pad: bool) -> Tensor:
    """For each window, how many of its taps along H or W count towards the mean."""
    margin = window.padding[axis] if count_include_pad else 0
    starts = count(window.out[axis], x._backend) * window.stride[axis] - window.padding[axis]
    return (starts + window.size[axis]).clamp(max=x.shape[2 + axis] + margin) - starts.clamp(min=-margin)


def _avg_pool(
    axes: int, input: Tensor, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, ceil_mode: bool,
    count_include_pad: bool, divisor: Any,
) -> Tensor:  # fmt: skip
    name = f"avg_pool{axes}d"
    check_floating(name, input)
    x = widened(lifted(name, input, axes))
    window = _window(name, axes, x, kernel_size, stride, padding, 1, ceil_mode)
    if divisor == 0:
        raise ShapeError(f"{name}: divisor_override cannot be zero")
    taps = window.size[0] * window.size[1]
    if divisor is None and (ceil_mode or (any(window.padding) and not count_include_pad)):
        divisor = _covered(x, window, 0, count_include_pad)[:, None] * _covered(x, window, 1, count_include_pad)
        divisor = divisor.to(x.dtype)
    elif divisor is None:
        divisor = taps
    shrink = 0.5 ** (taps - 1).bit_length()  # it rounds nothing, and keeps the sum of a window finite
    means = dispatch(Unfold(window), x * shrink).sum((2, 3)) / (divisor * shrink)
    return lowered(means.to(input.dtype), input, axes)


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


def _output_sizes(name: str, axes: int, x: Tensor, output_size: OutputSize) -> tuple[int, ...]:
    check_images(name, x, axes)
    lengths = x.shape[-axes:]
    if isinstance(output_size, Sequence) and len(output_size) == axes:
        output_size = [length if size is None else size for length, size in zip(lengths, output_size)]
    sizes = per_axis(name, "output_size", output_size, axes)
    if min(*sizes, *lengths) < 1:
        raise ShapeError(f"{name}: cannot pool shape {x.shape} to {sizes}; the sizes must be positive")
    return sizes


def _adaptive_avg_pool(axes: int, input: Tensor, output_size: OutputSize) -> Tensor:
    name = f"adaptive_avg_pool{axes}d"
    check_floating(name, input)
    return average_to(input, _output_sizes(name, axes, input, output_size))


@tensor_op()
def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of `output_size` windows that cover (N, C, L)."""
    return _adaptive_avg_pool(1, input, output_size)


@tensor_op()
def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of `output_size` windows that cover (N, C, H, W). A size of None keeps the input's."""
    return _adaptive_avg_pool(2, input, output_size)


def _adaptive_max_pool(axes: int, input: Tensor, output_size: OutputSize, return_indices: bool) -> Any:
    name = f"adaptive_max_pool{axes}d"
    rows, columns = pair(name, "output_size", _output_sizes(name, axes, input, output_size), axes)
    x = lifted(name, input, axes)
    height, width = x.shape[2:]
    places = spans(height, rows, x)[0][:, None, :, None] * width + spans(width, columns, x)[0][:, None, :]
    places = places.flatten(2)
    out, taps = x.flatten(2)[:, :, places].max(-1)
    if not return_indices:
        return lowered(out, input, axes)
    places = places.expand(*x.shape[:2], -1, -1, -1).gather(-1, taps[..., None]).squeeze(-1)
    return lowered(out, input, axes), lowered(places, input, axes)


@tensor_op()
def adaptive_max_pool1d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The maxima of `output_size` windows that cover (N, C, L), and if asked their places."""
    return _adaptive_max_pool(1, input, output_size, return_indices)


@tensor_op()
def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The maxima of `output_size` windows that cover (N, C, H, W), and if asked their places."""
    return _adaptive_max_pool(2, input, output_size, return_indices)

"""Convolutions in one and two dimensions."""

from __future__ import annotations

from typing import Any

from ..._base.errors import DTypeError, ShapeError
from ..._tensor import Tensor
from ...backends._interface import Pair, Window
from ...ops._conv import conv, conv_transposed, window_over
from ...ops._conversion import check_floating
from ...ops._declare import tensor_op, to_half
from .._arguments import Sizes, check_choice, per_axis
from ._resample import pad


def check_images(name: str, x: Tensor, axes: int) -> None:
    """Refuse all but channels and `axes` more axes, with or without a batch."""
    if x._array.ndim - axes not in (1, 2):
        layout = "C, L" if axes == 1 else "C, H, W"
        raise ShapeError(f"{name}: expected (N, {layout}) or ({layout}), got shape {x.shape}")


def lifted(name: str, x: Tensor, axes: int) -> Tensor:
    """A view as (N, C, H, W)."""
    check_images(name, x, axes)
    x = x if axes == 2 else x.unsqueeze(-2)
    return x if x._array.ndim == 4 else x.unsqueeze(0)


def lowered(out: Tensor, input: Tensor, axes: int) -> Tensor:
    """A result without the axes that `lifted` gave the input."""
    out = out if axes == 2 else out.squeeze(2)
    return out if out._array.ndim == input._array.ndim else out.squeeze(0)


def pair(name: str, argument: str, value: Any, axes: int, neutral: int = 1) -> Pair:
    """An argument for H and W. With one axis, H gets the value that does nothing."""
    if axes == 2 and type(value) is tuple and len(value) == 2 and type(value[0]) is type(value[1]) is int:
        return value
    values = per_axis(name, argument, value, axes)
    return values[0] if axes == 2 else neutral, values[-1]


def _filters(name: str, weight: Tensor, axes: int) -> Tensor:
    if weight._array.ndim != axes + 2:
        raise ShapeError(f"{name}: the weight must have {axes + 2} axes, got shape {weight.shape}")
    return weight if axes == 2 else weight.unsqueeze(2)


def margins_of(
    name: str, padding: Sizes | str, size: Pair, stride: Pair, dilation: Pair, axes: int
) -> tuple[Pair, Pair]:
    """The padding before the image, and after it."""
    if not isinstance(padding, str):
        both = pair(name, "padding", padding, axes, 0)
        return both, both
    check_choice(name, "padding", padding, ("valid", "same"))
    if padding == "valid":
        return (0, 0), (0, 0)
    if stride != (1, 1):
        raise ShapeError(f"{name}: padding='same' needs a stride of 1, got {stride[-axes:]}; pad by numbers")
    rows, columns = [gap * (taps - 1) for gap, taps in zip(dilation, size)]
    return (rows // 2, columns // 2), (rows - rows // 2, columns - columns // 2)


def convolve(
    axes: int, input: Tensor, weight: Tensor, bias: Tensor | None, stride: Sizes, padding: Sizes | str,
    dilation: Sizes, groups: int, padding_mode: str = "zeros",
) -> Tensor:  # fmt: skip
    name = f"conv{axes}d"
    given, x, weight = weight, lifted(name, input, axes), _filters(name, weight, axes)
    if (channels := weight._array.shape[1] * groups) != x._array.shape[1]:  # here, where the shapes are the user's
        raise ShapeError(
            f"{name}: an input of shape {input.shape} does not fit a weight of shape {given.shape} in {groups} "
            f"group(s); the input needs {channels} channels, but dim {input.ndim - axes - 1} is {x.shape[1]}"
        )
    size = weight._array.shape[2:]
    steps, gaps = pair(name, "stride", stride, axes), pair(name, "dilation", dilation, axes)
    before, after = margins_of(name, padding, size, steps, gaps, axes)
    if padding_mode != "zeros":
        x, before, after = pad(x, (before[1], after[1], before[0], after[0]), padding_mode), (0, 0), (0, 0)
    window = window_over(name, x._array.shape, size, steps, before, gaps, padding_after=after)
    return lowered(conv(name, x, weight, bias, window, groups), input, axes)


def transposed_size(length: int, taps: int, stride: int, padding: int, gap: int, extra: int) -> int:
    return (length - 1) * stride - 2 * padding + gap * (taps - 1) + 1 + extra


@tensor_op(autocast=to_half)
def convolve_transposed(
    axes: int, input: Tensor, weight: Tensor, bias: Tensor | None, stride: Sizes, padding: Sizes,
    output_padding: Sizes, groups: int, dilation: Sizes,
) -> Tensor:  # fmt: skip
    name = f"conv_transpose{axes}d"
    x, filters = lifted(name, input, axes), _filters(name, weight, axes)
    check_floating(name, x)
    (_, channels, *places), (_, outputs, *size) = x.shape, filters.shape
    if groups < 1 or channels != len(weight) or channels % groups:
        raise ShapeError(
            f"{name}: an input of shape {input.shape} does not fit a weight of shape {weight.shape} in {groups} "
            f"group(s); the input needs {len(weight)} channels, in dim {input.ndim - axes - 1}, "
            "and the groups must divide them"
        )
    if bias is not None and bias.shape != (outputs * groups,):
        raise ShapeError(f"{name}: the bias must have shape ({outputs * groups},), got {bias.shape}")
    if bias is not None and bias.dtype is not x.dtype:
        raise DTypeError(f"{name}: the input is {x.dtype} but the bias is {bias.dtype}; convert one with .to(dtype)")
    steps, gaps = pair(name, "stride", stride, axes), pair(name, "dilation", dilation, axes)
    margins, extras = pair(name, "padding", padding, axes, 0), pair(name, "output_padding", output_padding, axes, 0)
    if not all(0 <= extra < max(step, gap) for extra, step, gap in zip(extras, steps, gaps)):
        raise ShapeError(f"{name}: output_padding {output_padding} must be less than the stride or the dilation")
    height, width = map(transposed_size, places, size, steps, margins, gaps, extras)
    if min(height, width, *places, *size, *steps, *gaps) < 1 or min(margins) < 0:
        raise ShapeError(
            f"{name}: shape {input.shape} with kernel {weight.shape[2:]}, stride {stride}, padding {padding} and "
            f"dilation {dilation} gives no output; the padding must be small and not negative, and the rest positive"
        )
    window = Window((size[0], size[1]), steps, margins, gaps, (places[0], places[1]))
    out = conv_transposed(x, filters, window, groups, (height, width))
    return lowered(out if bias is None else out + bias.reshape(-1, 1, 1), input, axes)


@tensor_op()
def conv1d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """Cross-correlate (N, C, L) with (O, C / groups, K) filters. `padding` may also be "same" or "valid"."""
    return convolve(1, input, weight, bias, stride, padding, dilation, groups)


@tensor_op()
def conv2d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """Cross-correlate (N, C, H, W) with (O, C / groups, KH, KW) filters. `padding` may also be "same" or "valid"."""
    return convolve(2, input, weight, bias, stride, padding, dilation, groups)


@tensor_op()
def conv_transpose1d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """The transpose of `conv1d`, with (C, O / groups, K) filters."""
    return convolve_transposed(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


@tensor_op()
def conv_transpose2d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """The transpose of `conv2d`, with (C, O / groups, KH, KW) filters."""
    return convolve_transposed(2, input, weight, bias, stride, padding, output_padding, groups, dilation)

"""Convolutions, and the patches that they read."""

from __future__ import annotations

import math

from ..._base.errors import DTypeError, ShapeError
from ..._core import dispatch
from ..._tensor import Tensor
from ...backends._interface import Shape, Window
from ...ops._conv import FoldOp, UnfoldOp, check_filters, conv, conv_transposed, window_over
from ...ops._conversion import check_floating
from ...ops._declare import tensor_op, to_half
from .._arguments import Sizes, check_choice, per_axis, remembered
from ._resample import pad


def check_images(name: str, shape: Shape, axes: int) -> None:
    """Refuse all but channels and `axes` more axes, with or without a batch."""
    if len(shape) - axes not in (1, 2):
        layout = "C, L" if axes == 1 else ", ".join("C" + "DHW"[-axes:])
        raise ShapeError(f"{name}: expected (N, {layout}) or ({layout}), got shape {shape}")


def _check_ranks(name: str, shape: Shape, weight: Shape, axes: int) -> None:
    check_images(name, shape, axes)
    if len(weight) != axes + 2:
        raise ShapeError(f"{name}: the weight must have {axes + 2} axes, got shape {weight}")


def margins_of(name: str, padding: Sizes | str, size: Shape, stride: Shape, dilation: Shape) -> tuple[Shape, Shape]:
    """The padding before the image, and after it."""
    if not isinstance(padding, str):
        both = per_axis(name, "padding", padding, len(size))
        return both, both
    check_choice(name, "padding", padding, ("valid", "same"))
    if padding == "same" and max(stride) > 1:
        raise ShapeError(f"{name}: padding='same' needs a stride of 1, got {stride}; pad by numbers")
    totals = [gap * (taps - 1) if padding == "same" else 0 for gap, taps in zip(dilation, size)]
    return tuple([total // 2 for total in totals]), tuple([total - total // 2 for total in totals])


def pad_amounts(before: Shape, after: Shape) -> Shape:
    """Margins in the order that `pad` takes them."""
    return tuple([amount for both in zip(reversed(before), reversed(after)) for amount in both])


@remembered
def _conv_window(
    axes: int, shape: Shape, weight: Shape, bias: Shape | None, stride: Sizes, padding: Sizes | str, dilation: Sizes,
    groups: int, padding_mode: str,
) -> tuple[Window, Shape]:  # fmt: skip
    """The window, and the amounts by which the input must first be padded, if any."""
    name, size = f"conv{axes}d", weight[2:]
    _check_ranks(name, shape, weight, axes)
    check_filters(name, shape, weight, bias, groups)
    steps, gaps = per_axis(name, "stride", stride, axes), per_axis(name, "dilation", dilation, axes)
    before, after = margins_of(name, padding, size, steps, gaps)
    window = window_over(name, shape, size, steps, before, gaps, padding_after=after)
    if padding_mode == "zeros":
        return window, ()
    return window._replace(padding=(0,) * axes), pad_amounts(before, after)


def convolve(
    axes: int, input: Tensor, weight: Tensor, bias: Tensor | None, stride: Sizes, padding: Sizes | str,
    dilation: Sizes, groups: int, padding_mode: str = "zeros",
) -> Tensor:  # fmt: skip
    shape, biases = input._array.shape, None if bias is None else bias._array.shape
    window, amounts = _conv_window(
        axes, shape, weight._array.shape, biases, stride, padding, dilation, groups, padding_mode
    )
    check_floating(f"conv{axes}d", input)
    x = pad(input, amounts, padding_mode) if amounts else input
    if len(shape) == axes + 1:
        return conv(x.unsqueeze(0), weight, bias, window, groups).squeeze(0)
    return conv(x, weight, bias, window, groups)


def transposed_size(length: int, taps: int, stride: int, padding: int, gap: int, extra: int) -> int:
    return (length - 1) * stride - 2 * padding + gap * (taps - 1) + 1 + extra


@remembered
def _transposed_window(
    axes: int, shape: Shape, weight: Shape, bias: Shape | None, stride: Sizes, padding: Sizes, output_padding: Sizes,
    groups: int, dilation: Sizes,
) -> tuple[Window, Shape]:  # fmt: skip
    """The window, and the lengths of the result that it slides over."""
    name, places, size = f"conv_transpose{axes}d", shape[-axes:], weight[2:]
    _check_ranks(name, shape, weight, axes)
    if groups < 1 or shape[-axes - 1] != weight[0] or weight[0] % groups:
        raise ShapeError(
            f"{name}: an input of shape {shape} does not fit a weight of shape {weight} in {groups} group(s); the "
            f"input needs {weight[0]} channels, in dim {len(shape) - axes - 1}, and the groups must divide them"
        )
    if bias is not None and bias != (weight[1] * groups,):
        raise ShapeError(f"{name}: the bias must have shape ({weight[1] * groups},), got {bias}")
    steps, gaps = per_axis(name, "stride", stride, axes), per_axis(name, "dilation", dilation, axes)
    margins, extras = per_axis(name, "padding", padding, axes), per_axis(name, "output_padding", output_padding, axes)
    if not all(0 <= extra < max(step, gap) for extra, step, gap in zip(extras, steps, gaps)):
        raise ShapeError(f"{name}: output_padding {output_padding} must be less than the stride or the dilation")
    lengths = tuple(map(transposed_size, places, size, steps, margins, gaps, extras))
    if min(*lengths, *places, *size, *steps, *gaps) < 1 or min(margins) < 0:
        raise ShapeError(
            f"{name}: shape {shape} with kernel {size}, stride {stride}, padding {padding} and dilation {dilation} "
            "gives no output; the padding must be small and not negative, and the rest positive"
        )
    return Window(size, steps, margins, gaps, places), lengths


@tensor_op(autocast=to_half)
def convolve_transposed(
    axes: int, input: Tensor, weight: Tensor, bias: Tensor | None, stride: Sizes, padding: Sizes,
    output_padding: Sizes, groups: int, dilation: Sizes,
) -> Tensor:  # fmt: skip
    name, shape, biases = f"conv_transpose{axes}d", input._array.shape, None if bias is None else bias._array.shape
    window, lengths = _transposed_window(
        axes, shape, weight._array.shape, biases, stride, padding, output_padding, groups, dilation
    )
    check_floating(name, input)
    if bias is not None and bias.dtype is not input.dtype:
        raise DTypeError(f"{name}: the input is {input.dtype} but the bias is {bias.dtype}; convert with .to(dtype)")
    batched = len(shape) == axes + 2
    out = conv_transposed(input if batched else input.unsqueeze(0), weight, window, groups, lengths)
    out = out if bias is None else out + bias.reshape(-1, *[1] * axes)
    return out if batched else out.squeeze(0)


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
def conv3d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """The same for (N, C, D, H, W), with (O, C / groups, KD, KH, KW) filters."""
    return convolve(3, input, weight, bias, stride, padding, dilation, groups)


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


@tensor_op()
def conv_transpose3d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """The transpose of `conv3d`, with (C, O / groups, KD, KH, KW) filters."""
    return convolve_transposed(3, input, weight, bias, stride, padding, output_padding, groups, dilation)


def _patch_window(
    name: str, shape: Shape, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Window:
    given = {"kernel_size": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
    return window_over(name, shape, *[per_axis(name, argument, value, 2) for argument, value in given.items()])


@tensor_op()
def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """The patches of (N, C, H, W) as columns: (N, C * KH * KW, patches)."""
    check_images("unfold", input.shape, 2)
    window = _patch_window("unfold", input.shape, kernel_size, dilation, padding, stride)
    patches = dispatch(UnfoldOp(window), input if input.ndim == 4 else input.unsqueeze(0))
    return patches.reshape(*input.shape[:-3], input.shape[-3] * math.prod(window.size), math.prod(window.out))


@tensor_op()
def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The transpose of `unfold`: images of `output_size`, in which patches that overlap are added."""
    check_floating("fold", input)
    size = per_axis("fold", "output_size", output_size, 2)
    window = _patch_window("fold", size, kernel_size, dilation, padding, stride)
    taps, places = math.prod(window.size), math.prod(window.out)
    if input.ndim not in (2, 3) or input.shape[-2] % taps or input.shape[-1] != places:
        raise ShapeError(f"fold: these settings need ([N,] C * {taps}, {places}), got shape {input.shape}")
    patches = input.reshape(math.prod(input.shape[:-2]), input.shape[-2] // taps, *window.size, *window.out)
    out = dispatch(FoldOp(window, size), patches)
    return out if input.ndim == 3 else out.squeeze(0)

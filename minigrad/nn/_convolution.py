"""Convolution and its transpose. Every input is lifted to (N, C, H, W): a 1-D one has H = 1."""

from __future__ import annotations

from typing import Any, ClassVar

from .._errors import DTypeError, ShapeError
from .._tensor import Tensor
from ..backends._interface import Pair, Window
from ..ops._autocast import for_product
from ..ops._reduce import check_floating
from ..ops._windows import conv, conv_transposed, window_over
from ._layer import Device, DType, Sizes, check_choice, per_axis, settings
from ._linear import Affine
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


def _margins(name: str, padding: Sizes | str, size: Pair, stride: Pair, dilation: Pair, axes: int) -> tuple[Pair, Pair]:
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


def _convolve(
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
    before, after = _margins(name, padding, size, steps, gaps, axes)
    if padding_mode != "zeros":
        x, before, after = pad(x, (before[1], after[1], before[0], after[0]), padding_mode), (0, 0), (0, 0)
    window = window_over(name, x._array.shape, size, steps, before, gaps, padding_after=after)
    return lowered(conv(name, x, weight, bias, window, groups), input, axes)


def _transposed_size(length: int, taps: int, stride: int, padding: int, gap: int, extra: int) -> int:
    return (length - 1) * stride - 2 * padding + gap * (taps - 1) + 1 + extra


def _convolve_transposed(
    axes: int, input: Tensor, weight: Tensor, bias: Tensor | None, stride: Sizes, padding: Sizes,
    output_padding: Sizes, groups: int, dilation: Sizes,
) -> Tensor:  # fmt: skip
    name = f"conv_transpose{axes}d"
    input, weight, bias = for_product(input, weight, bias)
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
    height, width = map(_transposed_size, places, size, steps, margins, gaps, extras)
    if min(height, width, *places, *size, *steps, *gaps) < 1 or min(margins) < 0:
        raise ShapeError(
            f"{name}: shape {input.shape} with kernel {weight.shape[2:]}, stride {stride}, padding {padding} and "
            f"dilation {dilation} gives no output; the padding must be small and not negative, and the rest positive"
        )
    window = Window((size[0], size[1]), steps, margins, gaps, (places[0], places[1]))
    out = conv_transposed(x, filters, window, groups, (height, width))
    return lowered(out if bias is None else out + bias.reshape(-1, 1, 1), input, axes)


def conv1d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """Cross-correlate (N, C, L) with (O, C / groups, K) filters. `padding` may also be "same" or "valid"."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """Cross-correlate (N, C, H, W) with (O, C / groups, KH, KW) filters. `padding` may also be "same" or "valid"."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """The transpose of `conv1d`, with (C, O / groups, K) filters."""
    return _convolve_transposed(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """The transpose of `conv2d`, with (C, O / groups, KH, KW) filters."""
    return _convolve_transposed(2, input, weight, bias, stride, padding, output_padding, groups, dilation)


class _Filters(Affine):
    """The settings and parameters of a convolution, plain or transposed."""

    _axes: ClassVar[int]
    transposed: ClassVar[bool] = False

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes | str = 0,
        dilation: Sizes = 1, groups: int = 1, bias: bool = True, padding_mode: str = "zeros", device: Device = None,
        dtype: DType = None,
    ) -> None:  # fmt: skip
        name, axes = type(self).__name__, self._axes
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ShapeError(f"{name}: groups={groups} must divide {in_channels} and {out_channels} channels")
        check_choice(name, "padding_mode", padding_mode, ("zeros", "reflect", "replicate", "circular"))
        size = per_axis(name, "kernel_size", kernel_size, axes)
        rows, columns = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        super().__init__((rows, columns // groups, *size), out_channels if bias else None, device, dtype)
        self.in_channels, self.out_channels, self.kernel_size = in_channels, out_channels, size
        self.stride, self.dilation = per_axis(name, "stride", stride, axes), per_axis(name, "dilation", dilation, axes)
        self.padding: Any = padding if isinstance(padding, str) else per_axis(name, "padding", padding, axes)
        self.output_padding, self.groups, self.padding_mode = (0,) * axes, groups, padding_mode
        _margins(name, padding, (1, 1), pair(name, "stride", stride, axes), (1, 1), axes)
        self.reset_parameters()

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._axes, (1,) * self._axes
        shown = settings(self, "kernel_size", "stride", padding=zeros, dilation=ones, output_padding=zeros, groups=1)
        parts = [self.in_channels, self.out_channels, shown, *["bias=False"] * (self.bias is None)]
        return ", ".join(map(str, [*parts, settings(self, padding_mode="zeros")])).removesuffix(", ")


class _Conv(_Filters):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Subclasses written for PyTorch call this with weights of their own."""
        return _convolve(
            self._axes, input, weight, bias, self.stride, self.padding, self.dilation, self.groups, self.padding_mode
        )

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_Conv):
    """See `functional.conv1d`. A `padding_mode` other than "zeros" is a mode of `functional.pad`."""

    _axes = 1


class Conv2d(_Conv):
    """See `functional.conv2d`. A `padding_mode` other than "zeros" is a mode of `functional.pad`."""

    _axes = 2


class _ConvTranspose(_Filters):
    transposed = True

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes = 0,
        output_padding: Sizes = 0, groups: int = 1, bias: bool = True, dilation: Sizes = 1,
        padding_mode: str = "zeros", device: Device = None, dtype: DType = None,
    ) -> None:  # fmt: skip
        name = type(self).__name__
        check_choice(name, "padding_mode", padding_mode, ["zeros"])
        super().__init__(
            in_channels, out_channels, kernel_size, stride, per_axis(name, "padding", padding, self._axes), dilation,
            groups, bias, padding_mode, device, dtype,
        )  # fmt: skip
        self.output_padding = per_axis(name, "output_padding", output_padding, self._axes)

    def forward(self, input: Tensor, output_size: Any = None) -> Tensor:
        """`output_size` chooses among the sizes that the stride leaves open, in place of `output_padding`."""
        name, axes, extras = type(self).__name__, self._axes, self.output_padding
        if output_size is not None:
            check_images(name, input, axes)
            whole_shape = len(output_size) == input.ndim
            sizes = per_axis(name, "output_size", output_size[-axes:] if whole_shape else output_size, axes)
            geometry = self.kernel_size, self.stride, self.padding, self.dilation, (0,) * axes
            least = tuple(map(_transposed_size, input.shape[-axes:], *geometry))
            extras = tuple([size - smallest for size, smallest in zip(sizes, least)])
            if not all(0 <= extra < step for extra, step in zip(extras, self.stride)):
                raise ShapeError(f"{name}: output_size {sizes} must be {least}, or more by less than {self.stride}")
        return _convolve_transposed(
            axes, input, self.weight, self.bias, self.stride, self.padding, extras, self.groups, self.dilation
        )


class ConvTranspose1d(_ConvTranspose):
    """See `functional.conv_transpose1d`."""

    _axes = 1


class ConvTranspose2d(_ConvTranspose):
    """See `functional.conv_transpose2d`."""

    _axes = 2

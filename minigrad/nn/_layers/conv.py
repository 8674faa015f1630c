"""Convolutions in one and two dimensions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from ..._base.errors import ShapeError
from ..._tensor import Tensor
from .._arguments import Sizes, check_choice, per_axis
from ..functional._conv import check_images, convolve, convolve_transposed, margins_of, pair, transposed_size
from . import Device, DType, settings
from .linear import Affine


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
        margins_of(name, padding, (1, 1), pair(name, "stride", stride, axes), (1, 1), axes)
        self.reset_parameters()

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._axes, (1,) * self._axes
        shown = settings(self, "kernel_size", "stride", padding=zeros, dilation=ones, output_padding=zeros, groups=1)
        bias = ", bias=False" if self.bias is None else ""
        mode = "" if self.padding_mode == "zeros" else f", padding_mode={self.padding_mode}"
        return f"{self.in_channels}, {self.out_channels}, {shown}{bias}{mode}"


class _Conv(_Filters):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Subclasses written for PyTorch call this with weights of their own."""
        return convolve(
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
    _unread: ClassVar[Mapping[str, str]] = {**Affine._unread, "_output_padding": "override forward"}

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
            least = tuple(map(transposed_size, input.shape[-axes:], *geometry))
            extras = tuple([size - smallest for size, smallest in zip(sizes, least)])
            if not all(0 <= extra < step for extra, step in zip(extras, self.stride)):
                raise ShapeError(f"{name}: output_size {sizes} must be {least}, or more by less than {self.stride}")
        return convolve_transposed(
            axes, input, self.weight, self.bias, self.stride, self.padding, extras, self.groups, self.dilation
        )


class ConvTranspose1d(_ConvTranspose):
    """See `functional.conv_transpose1d`."""

    _axes = 1


class ConvTranspose2d(_ConvTranspose):
    """See `functional.conv_transpose2d`."""

    _axes = 2

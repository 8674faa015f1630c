"""Convolutions, and the patches that they read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ..._base.errors import ShapeError
from ..._tensor import Tensor
from .. import functional as F
from .._arguments import Sizes, check_choice, per_axis
from .._module import Module
from ..functional._conv import check_images, convolve, convolve_transposed, margins_of, pad_amounts, transposed_size
from . import Device, DType, settings
from .linear import Affine


class _ConvNd(Affine):
    """The settings and parameters of a convolution, plain or transposed. `kernel_size` has a size for each axis."""

    transposed = False

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sequence[int], stride: Sizes, padding: Sizes | str,
        dilation: Sizes, transposed: bool, output_padding: Sizes, groups: int, bias: bool, padding_mode: str,
        device: Device = None, dtype: DType = None,
    ) -> None:  # fmt: skip
        name, axes = type(self).__name__, len(kernel_size)
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ShapeError(f"{name}: groups={groups} must divide {in_channels} and {out_channels} channels")
        check_choice(name, "padding_mode", padding_mode, ("zeros", "reflect", "replicate", "circular"))
        rows, columns = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        super().__init__((rows, columns // groups, *kernel_size), out_channels if bias else None, device, dtype)
        self.in_channels, self.out_channels, self.kernel_size = in_channels, out_channels, tuple(kernel_size)
        self.stride, self.dilation = per_axis(name, "stride", stride, axes), per_axis(name, "dilation", dilation, axes)
        self.padding: Any = padding if isinstance(padding, str) else per_axis(name, "padding", padding, axes)
        self.transposed, self.output_padding = transposed, per_axis(name, "output_padding", output_padding, axes)
        self.groups, self.padding_mode = groups, padding_mode
        # Subclasses written for PyTorch give this to `pad`.
        margins = margins_of(name, padding, self.kernel_size, self.stride, self.dilation)
        self._reversed_padding_repeated_twice = pad_amounts(*margins)
        self.reset_parameters()

    def extra_repr(self) -> str:
        zeros, ones = (0,) * len(self.kernel_size), (1,) * len(self.kernel_size)
        shown = settings(self, "kernel_size", "stride", padding=zeros, dilation=ones, output_padding=zeros, groups=1)
        bias = ", bias=False" if self.bias is None else ""
        mode = "" if self.padding_mode == "zeros" else f", padding_mode={self.padding_mode}"
        return f"{self.in_channels}, {self.out_channels}, {shown}{bias}{mode}"


class _Conv(_ConvNd):
    _axes: ClassVar[int]

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes | str = 0,
        dilation: Sizes = 1, groups: int = 1, bias: bool = True, padding_mode: str = "zeros", device: Device = None,
        dtype: DType = None,
    ) -> None:  # fmt: skip
        size = per_axis(type(self).__name__, "kernel_size", kernel_size, self._axes)
        super().__init__(
            in_channels, out_channels, size, stride, padding, dilation, False, 0, groups, bias, padding_mode, device,
            dtype,
        )  # fmt: skip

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


class Conv3d(_Conv):
    """See `functional.conv3d`. A `padding_mode` other than "zeros" is a mode of `functional.pad`."""

    _axes = 3


class _ConvTransposeNd(_ConvNd):
    _axes: ClassVar[int]
    transposed = True
    _unread: ClassVar[Mapping[str, str]] = {**Affine._unread, "_output_padding": "override forward"}

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes = 0,
        output_padding: Sizes = 0, groups: int = 1, bias: bool = True, dilation: Sizes = 1,
        padding_mode: str = "zeros", device: Device = None, dtype: DType = None,
    ) -> None:  # fmt: skip
        name = type(self).__name__
        check_choice(name, "padding_mode", padding_mode, ["zeros"])
        size = per_axis(name, "kernel_size", kernel_size, self._axes)
        super().__init__(
            in_channels, out_channels, size, stride, per_axis(name, "padding", padding, self._axes), dilation, True,
            output_padding, groups, bias, padding_mode, device, dtype,
        )  # fmt: skip

    def forward(self, input: Tensor, output_size: Any = None) -> Tensor:
        """`output_size` chooses among the sizes that the stride leaves open, in place of `output_padding`."""
        name, axes, extras = type(self).__name__, self._axes, self.output_padding
        if output_size is not None:
            check_images(name, input.shape, axes)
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


class ConvTranspose1d(_ConvTransposeNd):
    """See `functional.conv_transpose1d`."""

    _axes = 1


class ConvTranspose2d(_ConvTransposeNd):
    """See `functional.conv_transpose2d`."""

    _axes = 2


class ConvTranspose3d(_ConvTransposeNd):
    """See `functional.conv_transpose3d`."""

    _axes = 3


class Unfold(Module):
    """See `functional.unfold`."""

    def __init__(self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> None:
        super().__init__()
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "dilation", "padding", "stride")


class Fold(Module):
    """See `functional.fold`."""

    def __init__(
        self, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__()
        self.output_size, self.kernel_size = output_size, kernel_size
        self.dilation, self.padding, self.stride = dilation, padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return F.fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)

    def extra_repr(self) -> str:
        return settings(self, "output_size", "kernel_size", "dilation", "padding", "stride")

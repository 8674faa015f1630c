"""Pooling layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from ..._tensor import Tensor
from .._arguments import Sizes
from .._module import Module
from ..functional._pooling import (
    OutputSize,
    _adaptive_avg_pool,
    _adaptive_max_pool,
    _avg_pool,
    _geometry,
    _lp_pool,
    _max_pool,
    _max_unpool,
)  # fmt: skip
from . import settings


class _Pooling(Module):
    _axes: ClassVar[int]
    _shown: ClassVar[tuple[str, ...]]  # the settings in `repr`

    def extra_repr(self) -> str:
        return settings(self, *self._shown)


class _MaxPoolNd(_Pooling):
    _shown = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")

    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
        return_indices: bool = False, ceil_mode: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, kernel_size if stride is None else stride, padding
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        geometry = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return _max_pool(self._axes, input, self.return_indices, *geometry)


class MaxPool1d(_MaxPoolNd):
    """See `functional.max_pool1d`."""

    _axes = 1


class MaxPool2d(_MaxPoolNd):
    """See `functional.max_pool2d`."""

    _axes = 2


class MaxPool3d(_MaxPoolNd):
    """See `functional.max_pool3d`."""

    _axes = 3


class _MaxUnpoolNd(_Pooling):
    _shown = ("kernel_size", "stride", "padding")

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        geometry = _geometry(type(self).__name__, self._axes, kernel_size, stride, padding)
        self.kernel_size, self.stride, self.padding = geometry

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return _max_unpool(self._axes, input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool1d(_MaxUnpoolNd):
    """See `functional.max_unpool1d`."""

    _axes = 1


class MaxUnpool2d(_MaxUnpoolNd):
    """See `functional.max_unpool2d`."""

    _axes = 2


class MaxUnpool3d(_MaxUnpoolNd):
    """See `functional.max_unpool3d`."""

    _axes = 3


class _AvgPoolNd(_Pooling):
    _shown = ("kernel_size", "stride", "padding")

    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
        count_include_pad: bool = True, divisor_override: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, kernel_size if stride is None else stride, padding
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Tensor:
        geometry = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return _avg_pool(self._axes, input, *geometry, self.count_include_pad, self.divisor_override)


class AvgPool1d(_AvgPoolNd):
    """See `functional.avg_pool1d`."""

    _axes = 1

    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:  # fmt: skip
        size, steps, margins = _geometry("AvgPool1d", 1, kernel_size, stride, padding)
        super().__init__(size, steps, margins, ceil_mode, count_include_pad)


class AvgPool2d(_AvgPoolNd):
    """See `functional.avg_pool2d`."""

    _axes = 2


class AvgPool3d(_AvgPoolNd):
    """See `functional.avg_pool3d`."""

    _axes = 3


class _LPPoolNd(_Pooling):
    _shown = ("norm_type", "kernel_size", "stride", "ceil_mode")

    def __init__(
        self, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size, self.stride, self.ceil_mode = norm_type, kernel_size, stride, ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        return _lp_pool(self._axes, input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class LPPool1d(_LPPoolNd):
    """See `functional.lp_pool1d`."""

    _axes = 1


class LPPool2d(_LPPoolNd):
    """See `functional.lp_pool2d`."""

    _axes = 2


class LPPool3d(_LPPoolNd):
    """See `functional.lp_pool3d`."""

    _axes = 3


class _AdaptiveAvgPoolNd(_Pooling):
    _shown = ("output_size",)

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return _adaptive_avg_pool(self._axes, input, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """See `functional.adaptive_avg_pool1d`."""

    _axes = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """See `functional.adaptive_avg_pool2d`."""

    _axes = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """See `functional.adaptive_avg_pool3d`."""

    _axes = 3


class _AdaptiveMaxPoolNd(_Pooling):
    _shown = ("output_size",)

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Any:
        return _adaptive_max_pool(self._axes, input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """See `functional.adaptive_max_pool1d`."""

    _axes = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """See `functional.adaptive_max_pool2d`."""

    _axes = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """See `functional.adaptive_max_pool3d`."""

    _axes = 3

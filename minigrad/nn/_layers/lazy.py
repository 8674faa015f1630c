"""Layers that learn the size of their input from the first one, and then become the ordinary layer."""

from __future__ import annotations

from typing import Any, ClassVar

from ..._base.errors import ShapeError
from ..._core import graph_break, is_tensor
from ..._tensor import Tensor
from .._arguments import Sizes
from ..functional._conv import check_images
from ..parameter import UninitializedBuffer, UninitializedParameter, is_lazy
from . import Device, DType, conv, norm
from .linear import Linear


class LazyModuleMixin:
    """A first base for a module with uninitialized parameters, which its `initialize_parameters` must materialize.

    That gets the arguments of the first call. Afterwards the module's class is `cls_to_become`, unless that is None.
    """

    cls_to_become: ClassVar[type | None] = None

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._initialize_hook = self.register_forward_pre_hook(_initialize, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Materialize and fill the parameters that are still uninitialized."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize_parameters")

    def has_uninitialized_params(self: Any) -> bool:
        """Whether a parameter or buffer still has no shape."""
        return any(map(is_lazy, [*self._parameters.values(), *self._buffers.values()]))

    def _save_to_state_dict(self: Any, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)  # type: ignore[misc]
        destination.update({prefix + name: x for name, x in self._own_state() if is_lazy(x)})

    def _load_from_state_dict(self: Any, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, member in self._own_state():
            if is_lazy(member) and is_tensor(value := state_dict.get(prefix + name)):
                member.materialize(value.shape)
        super()._load_from_state_dict(state_dict, prefix, *rest)  # type: ignore[misc]


def _initialize(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    graph_break("the first call of a lazy layer", "call the model once before compiling it")
    module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(f"{type(module).__name__}: initialize_parameters left some of them without a shape")
    vars(module).pop("_initialize_hook").remove()
    module.__class__ = module.cls_to_become or type(module)


class _LazyLayer(LazyModuleMixin):
    """One of ours. It is made with an input size of 0, and its parameters are then replaced."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, x in self._own_state():
            if x.ndim:
                kind = UninitializedParameter if x.requires_grad else UninitializedBuffer
                setattr(self, name, kind(device=x.device, dtype=x.dtype))

    def reset_parameters(self: Any) -> None:
        """Draw the parameters again, once they have shapes."""
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]

    def _materialize(self: Any, **shapes: tuple[int, ...]) -> None:
        lazy = {name: x for name, x in self._own_state() if is_lazy(x)}
        loaded = {name: x.detach().clone() for name, x in self._own_state() if name not in lazy}
        for name, x in lazy.items():
            x.materialize(shapes[name])
        if lazy:
            self.reset_parameters()
            for name, values in loaded.items():  # a state dict may have given only some
                getattr(self, name).detach().copy_(values)


class LazyLinear(_LazyLayer, Linear):
    """`Linear`, with `in_features` from the first input."""

    cls_to_become = Linear

    def __init__(self, out_features: int, bias: bool = True, device: Device = None, dtype: DType = None) -> None:
        super().__init__(0, 0, bias, device, dtype)
        self.out_features = out_features

    def initialize_parameters(self, input: Tensor) -> None:
        """See `LazyModuleMixin`."""
        self._materialize(weight=(self.out_features, input.size(-1)), bias=(self.out_features,))
        self.in_features = self.weight.shape[1]


class _LazyFilters(_LazyLayer):
    def initialize_parameters(self: Any, input: Tensor, *args: Any, **kwargs: Any) -> None:
        """See `LazyModuleMixin`."""
        name, groups = type(self).__name__, self.groups
        check_images(name, input.shape, self._axes)
        sizes = [self.out_channels, input.shape[-self._axes - 1]]
        if any(size % groups for size in sizes):
            raise ShapeError(f"{name}: groups={groups} must divide {sizes[1]} and {sizes[0]} channels")
        rows, columns = sizes[::-1] if self.transposed else sizes
        self._materialize(weight=(rows, columns // groups, *self.kernel_size), bias=(self.out_channels,))
        self.in_channels = len(self.weight) if self.transposed else self.weight.shape[1] * groups


class _LazyConv(_LazyFilters):
    def __init__(
        self, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes | str = 0, dilation: Sizes = 1,
        groups: int = 1, bias: bool = True, padding_mode: str = "zeros", device: Device = None, dtype: DType = None,
    ) -> None:  # fmt: skip
        super().__init__(0, 0, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype)
        self.out_channels = out_channels


class _LazyConvTranspose(_LazyFilters):
    def __init__(
        self, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes = 0, output_padding: Sizes = 0,
        groups: int = 1, bias: bool = True, dilation: Sizes = 1, padding_mode: str = "zeros", device: Device = None,
        dtype: DType = None,
    ) -> None:  # fmt: skip
        geometry = kernel_size, stride, padding, output_padding
        super().__init__(0, 0, *geometry, groups, bias, dilation, padding_mode, device, dtype)
        self.out_channels = out_channels


class _LazyNormBase(_LazyLayer):
    def __init__(
        self, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True, track_running_stats: bool = True,
        device: Device = None, dtype: DType = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(0, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def initialize_parameters(self: Any, input: Tensor) -> None:
        """See `LazyModuleMixin`."""
        self._check_input_dim(input)
        unbatched = isinstance(self, norm._InstanceNorm) and input.ndim == self._ranks[0]
        self.num_features = input.shape[0 if unbatched else 1]
        self._materialize(**dict.fromkeys(["weight", "bias", "running_mean", "running_var"], (self.num_features,)))


class LazyConv1d(_LazyConv, conv.Conv1d):
    """`Conv1d`, with `in_channels` from the first input."""

    cls_to_become = conv.Conv1d


class LazyConv2d(_LazyConv, conv.Conv2d):
    """`Conv2d`, with `in_channels` from the first input."""

    cls_to_become = conv.Conv2d


class LazyConv3d(_LazyConv, conv.Conv3d):
    """`Conv3d`, with `in_channels` from the first input."""

    cls_to_become = conv.Conv3d


class LazyConvTranspose1d(_LazyConvTranspose, conv.ConvTranspose1d):
    """`ConvTranspose1d`, with `in_channels` from the first input."""

    cls_to_become = conv.ConvTranspose1d


class LazyConvTranspose2d(_LazyConvTranspose, conv.ConvTranspose2d):
    """`ConvTranspose2d`, with `in_channels` from the first input."""

    cls_to_become = conv.ConvTranspose2d


class LazyConvTranspose3d(_LazyConvTranspose, conv.ConvTranspose3d):
    """`ConvTranspose3d`, with `in_channels` from the first input."""

    cls_to_become = conv.ConvTranspose3d


class LazyBatchNorm1d(_LazyNormBase, norm.BatchNorm1d):
    """`BatchNorm1d`, with `num_features` from the first input."""

    cls_to_become = norm.BatchNorm1d


class LazyBatchNorm2d(_LazyNormBase, norm.BatchNorm2d):
    """`BatchNorm2d`, with `num_features` from the first input."""

    cls_to_become = norm.BatchNorm2d


class LazyBatchNorm3d(_LazyNormBase, norm.BatchNorm3d):
    """`BatchNorm3d`, with `num_features` from the first input."""

    cls_to_become = norm.BatchNorm3d


class LazyInstanceNorm1d(_LazyNormBase, norm.InstanceNorm1d):
    """`InstanceNorm1d`, with `num_features` from the first input."""

    cls_to_become = norm.InstanceNorm1d


class LazyInstanceNorm2d(_LazyNormBase, norm.InstanceNorm2d):
    """`InstanceNorm2d`, with `num_features` from the first input."""

    cls_to_become = norm.InstanceNorm2d


class LazyInstanceNorm3d(_LazyNormBase, norm.InstanceNorm3d):
    """`InstanceNorm3d`, with `num_features` from the first input."""

    cls_to_become = norm.InstanceNorm3d

"""Old spellings that scripts still use: `Tensor(data)`, the typed constructors and `Variable`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base import devices, dtypes
from .._base.caller import warn
from .._base.devices import DeviceLike
from .._base.errors import DeviceError, type_name
from .._base.lacking import package_name
from .._core import TensorBase, is_tensor
from ..ops._creation import as_tensor, zeros
from .interop import _as_class

if TYPE_CHECKING:
    from . import Tensor


def _from_data_or_sizes(args: tuple[Any, ...], dtype: dtypes.dtype, device: DeviceLike | None) -> Tensor:
    is_shape = len(args) == 1 and isinstance(args[0], tuple) and hasattr(args[0], "numel")
    if is_shape or all(isinstance(size, int | np.integer) for size in args):
        return zeros(*args or [0], dtype=dtype, device=device)
    if len(args) > 1 or isinstance(args[0], float):
        raise TypeError(f"Tensor: expected a sequence of data or integer sizes, got {args}; use minigrad.tensor(data)")
    return as_tensor(args[0], dtype, device)


def construct(cls: type[Tensor], *args: Any, device: DeviceLike | None = None) -> Tensor:
    """`Tensor(data)` is `as_tensor` and `Tensor(2, 3)` is `zeros`, in the default dtype. `Tensor(x)` views `x`."""
    if len(args) == 1 and is_tensor(source := args[0]):
        view = source.to(device)[...]
        new = _as_class(cls, view, requires_grad=False)
        new._array, new._node, new._view = view._array, view._node, view._view
        return new
    return _as_class(cls, _from_data_or_sizes(args, dtypes.get_default_dtype(), device), requires_grad=False)


def new(self: Tensor, *args: Any, device: DeviceLike | None = None) -> Tensor:
    """`Tensor(...)` with this tensor's dtype and device."""
    return _from_data_or_sizes(args, self.dtype, self.device if device is None else device)


class TensorType(type):
    """A dtype and a kind of device, such as `FloatTensor`: a constructor that `isinstance` understands too."""

    dtype: dtypes.dtype
    is_cuda: bool

    def __call__(cls, *args: Any, size: Sequence[int] = (), device: DeviceLike | None = None) -> Tensor:
        kind = "cuda" if cls.is_cuda else "cpu"
        if device is not None and devices.device(device).type != kind:
            raise DeviceError(f"{cls.__name__}: this type is for {kind}, not {device}; use minigrad.tensor")
        return _from_data_or_sizes((*args, *size), cls.dtype, kind if device is None else device)

    def __instancecheck__(cls, instance: Any) -> bool:
        return is_tensor(instance) and (instance.dtype, instance.is_cuda) == (cls.dtype, cls.is_cuda)


_PREFIXES = {
    "Bool": dtypes.bool, "Byte": dtypes.uint8, "Char": dtypes.int8, "Short": dtypes.int16, "Int": dtypes.int32,
    "Long": dtypes.int64, "Half": dtypes.float16, "BFloat16": dtypes.bfloat16, "Float": dtypes.float32,
    "Double": dtypes.float64, "ComplexFloat": dtypes.complex64, "ComplexDouble": dtypes.complex128,
}  # fmt: skip


def _make_type(prefix: str, place: str) -> TensorType:
    dtype, where = _PREFIXES[prefix], "a GPU" if place else "the CPU"
    doc = f"The old type of {dtype} tensors on {where}, for `isinstance`. It makes one from data, or zeros from sizes."
    return TensorType(f"{prefix}Tensor", (), {"__doc__": doc, "dtype": dtype, "is_cuda": bool(place)})


# By names such as "FloatTensor" and "cuda.FloatTensor".
TYPES = {f"{place}{prefix}Tensor": _make_type(prefix, place) for place in ("", "cuda.") for prefix in _PREFIXES}
(
    BoolTensor, ByteTensor, CharTensor, ShortTensor, IntTensor, LongTensor, HalfTensor, BFloat16Tensor, FloatTensor,
    DoubleTensor, *_,
) = (TYPES[f"{prefix}Tensor"] for prefix in _PREFIXES)  # fmt: skip


def tensor_type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """The name of the tensor's type, such as "minigrad.FloatTensor"; or the tensor in a dtype or such a type."""
    if dtype is None:
        return next(f"{package_name()}.{name}" for name, kind in TYPES.items() if isinstance(self, kind))
    if isinstance(dtype, str):
        dtype = TYPES.get(dtype.partition(".")[2], dtype)  # whatever the package is called, so "torch." works too
    if isinstance(dtype, TensorType):
        return self.to(None if self.is_cuda == dtype.is_cuda else "cuda" if dtype.is_cuda else "cpu", dtype.dtype)
    is_tensor_class = isinstance(dtype, type) and issubclass(dtype, TensorBase)
    return self.to(dtypes.get_default_dtype() if is_tensor_class else dtypes.as_dtype(dtype))


class _AnyTensor(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return is_tensor(instance)


class Variable(metaclass=_AnyTensor):
    """`Variable(x, requires_grad)` is `x.detach().requires_grad_(requires_grad)`, and every tensor is an instance."""

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        if volatile:
            warn("Variable: volatile has no effect, as in PyTorch since 0.4; use `with no_grad():`")
        if not is_tensor(data):
            raise TypeError(f"Variable: expected a Tensor, got {type_name(data)}; wrap it with minigrad.tensor")
        return data.detach().requires_grad_(requires_grad)

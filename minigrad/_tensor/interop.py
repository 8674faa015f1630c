"""Tensors as Python numbers, other libraries' arrays and pickles."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base import dtypes
from .._base.errors import DeviceError, GradientError, ShapeError
from .._core import graph_break, modes
from .._core.interpreters import innermost
from .._core.tracers import sample_of
from ..ops._conversion import on_host
from ..ops._creation import from_numpy, tensor

if TYPE_CHECKING:
    from . import Tensor


def item(self: Tensor) -> int | float | bool:
    """The only element, as a Python number. As in PyTorch, the annotation leaves out that it can be complex."""
    if self._array.size != 1:
        raise ShapeError(
            f"item: a tensor of shape {self.shape} is not one number; index it, or reduce it with sum(), any() or all()"
        )
    return on_host(self, "item(), float(), int() or a branch on a tensor").item()


def tolist(self: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    return on_host(self, "tolist()").tolist()


def _check_plain(self: Tensor, purpose: str) -> None:
    """Refuse to show memory that holds only part of what a tensor means inside a transform."""
    if interpreter := innermost([self]):
        interpreter.read(self, purpose)
        raise GradientError(f"{interpreter.name}: {purpose} would lose this tensor's tangent; detach() it first")


def numpy(self: Tensor, *, force: bool = False) -> np.ndarray:
    """A NumPy array over the same memory. With `force`, detach and move to the CPU first if need be."""
    if not force:
        _check_plain(self, "numpy()")
        if self.requires_grad and modes.grad_enabled:
            raise GradientError("numpy: this tensor requires grad; use .detach().numpy()")
        if self.is_cuda:
            raise DeviceError(f"numpy: this tensor is on {self.device}; use .cpu().numpy()")
    return on_host(self, "numpy()").view()  # so that reshaping the array in place leaves the tensor be


def as_array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    """NumPy's conversion protocol."""
    return np.array(numpy(self), dtype=dtype, copy=copy)


def wrap_array(self: Tensor, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Tensor:
    """What makes `np.exp(tensor)` a tensor."""
    return from_numpy(array)


def _shared(self: Tensor) -> Any:
    """The array, for a library that will use its memory."""
    graph_break("exporting a tensor's memory")
    _check_plain(self, "exporting a tensor's memory")
    array = self._array
    if self.requires_grad:
        raise BufferError("export: this tensor requires grad; export its detach()")
    if any(step < 0 for step in array.strides):  # which crash some importers
        raise BufferError(f"export: strides {self.stride()} run backwards; export a clone()")
    return array


def dlpack(self: Tensor, **options: Any) -> Any:
    """DLPack's export protocol: a capsule over the same memory."""
    return self._backend.run(lambda backend: _shared(self).__dlpack__(**options))


def dlpack_device(self: Tensor) -> tuple[int, int]:
    """DLPack's numbers for the kind of device and for the card."""
    return sample_of(self._array).__dlpack_device__()


def cuda_array_interface(self: Tensor) -> dict[str, Any]:
    """What `cupy.asarray` and Numba read. A CPU tensor does not have it."""
    if not self.is_cuda:
        raise AttributeError("__cuda_array_interface__: this tensor is on the CPU; move it with .cuda()")
    if self.dtype is dtypes.bfloat16:  # a reader would take the elements for raw bytes
        raise AttributeError("__cuda_array_interface__: it has no name for bfloat16; use DLPack")
    return _shared(self).__cuda_array_interface__


def cupy_getter(self: Tensor) -> Callable[[], Any]:
    """What `cupy.asarray` calls for a GPU tensor that lacks that interface."""
    if not self.is_cuda:
        raise AttributeError("__cupy_get_ndarray__: this tensor is on the CPU; move it with .cuda()")
    return lambda: _shared(self).view()


def data_ptr(self: Tensor) -> int:
    """The address of the first element."""
    _check_plain(self, "data_ptr()")
    return self._array.data.ptr if self.is_cuda else self._array.ctypes.data


def truth(self: Tensor) -> bool:
    """Whether the only element is not zero."""
    return bool(item(self))


def index(self: Tensor) -> int:
    """The only element of an integer tensor, for use as an index."""
    if self.dtype._differentiable or self._array.size != 1:
        raise TypeError(f"only an integer tensor with one element is an index, not {self.dtype} of shape {self.shape}")
    return int(item(self))


def format(self: Tensor, spec: str) -> str:
    """A 0-d tensor formats as its number."""
    return builtins.format(item(self) if not self.ndim or (spec and self.numel() == 1) else repr(self), spec)


def _attributes(self: Tensor) -> dict[str, Any]:
    return {name: value for name, value in vars(self).items() if name not in ("_frozen_node", "_is_data")}


def _as_class(cls: type[Tensor], values: Any, requires_grad: bool) -> Tensor:
    new, values = object.__new__(values._combined_with(cls) if values._is_sparse else cls), values.detach()
    new._array, new._backend, new._version = values._array, values._backend, values._version
    new._node = new._view = new._grad = None
    return new.requires_grad_(requires_grad)


def _rebuild(cls: type[Tensor], raw: np.ndarray, dtype: dtypes.dtype, device: str, requires_grad: bool) -> Tensor:
    """Pickles name this function, so it keeps its place and its arguments."""
    return _as_class(cls, tensor(raw.view(dtype._numpy), device=device), requires_grad)


def reduce_ex(self: Tensor, protocol: int) -> tuple[Any, ...]:
    """A pickle holds the values, the device and `requires_grad`, but no graph and no `.grad`."""
    values = on_host(self, "pickling a tensor")
    raw = values if self.dtype.is_complex else values.view(f"u{self.dtype.itemsize}")
    return _rebuild, (type(self), raw, self.dtype, str(self.device), self.requires_grad), _attributes(self) or None

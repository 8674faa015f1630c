"""The whole of the memory that a tensor views, and memory that processes share."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base import devices, dtypes
from .._base.errors import DeviceError
from .._core import graph_break
from ..ops._creation import from_numpy
from . import interop

if TYPE_CHECKING:
    from . import Tensor


def _owner(array: Any) -> Any:
    """The last array along the chain of bases, which `as_strided` leads through an object that is none."""
    owner, link = array, array
    while (link := getattr(link, "base", None)) is not None:
        owner = link if hasattr(link, "dtype") else owner
    return owner


class UntypedStorage:
    """Bytes that tensors view. Programs use it to tell which tensors share memory, and safetensors to map a file."""

    def __init__(self, array: Any, device: devices.device) -> None:
        self._array, self.device = array, device

    @staticmethod
    def from_file(filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """The first bytes of a file, mapped into memory. Read them with `asarray`."""
        if shared:
            raise NotImplementedError("from_file: shared=True is not supported; use from_numpy(numpy.memmap(...))")
        return UntypedStorage(np.memmap(filename, np.uint8, "c", shape=nbytes), devices.device("cpu"))

    def __getitem__(self, key: slice) -> UntypedStorage:
        return UntypedStorage(self._array.ravel("K").view(np.uint8)[key], self.device)

    def untyped(self) -> UntypedStorage:
        """The same memory, as bytes."""
        return UntypedStorage(self._array, self.device)

    def data_ptr(self) -> int:
        """The address of the first byte."""
        return self._array.ctypes.data if self.device.type == "cpu" else self._array.data.ptr

    def nbytes(self) -> int:
        """The number of bytes."""
        return self._array.nbytes

    def size(self) -> int:
        """The number of bytes."""
        return self.nbytes()

    def __len__(self) -> int:
        return self.size()


def untyped_storage(self: Tensor) -> UntypedStorage:
    """The memory that this tensor views all or part of."""
    graph_break("asking for a tensor's storage")
    whole = _owner(self._array)
    if self.is_cuda and (start := whole.data.mem.ptr - whole.data.ptr):  # a view that CuPy knows by its pointer alone
        whole = self._backend.restride(whole, start, (whole.data.mem.size,), (1,), np.dtype(np.uint8))
    return UntypedStorage(whole, self.device)


class TypedStorage(UntypedStorage):
    """The older kind, which counts its size in elements."""

    def __init__(self, x: Tensor) -> None:
        super().__init__(untyped_storage(x)._array, x.device)
        self.dtype = x.dtype

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError("storage: its elements cannot be indexed; index the tensor, or use as_strided")

    def size(self) -> int:
        """The number of elements."""
        return self.nbytes() // self.dtype.itemsize


def typed_storage(self: Tensor) -> TypedStorage:
    """`untyped_storage`, with a size in elements."""
    return TypedStorage(self)


def storage_offset(self: Tensor) -> int:
    """How many elements of its storage lie before this tensor's first."""
    return (self.data_ptr() - untyped_storage(self).data_ptr()) // self.element_size() if self.numel() else 0


class _SharedBytes:
    """The base of arrays in an arena: the standard library's mapped memory, which it can hand to another process."""

    def __init__(self, arena: Any) -> None:
        self.arena = arena
        self.__array_interface__ = np.frombuffer(arena.buffer, np.uint8).__array_interface__


def _arena_of(x: Tensor) -> Any:
    base = _owner(x._array).base if x.is_cpu else None
    return base.arena if isinstance(base, _SharedBytes) else None


def _in_arena(arena: Any, shape: Any, dtype: dtypes.dtype, offset: int = 0, strides: Any = None) -> Tensor:
    return from_numpy(np.ndarray(shape, dtype._numpy, np.asarray(_SharedBytes(arena)), offset, strides))


def _received(cls: type[Tensor], requires_grad: bool, *place: Any) -> Tensor:
    _send_by_reference(cls)
    return interop._as_class(cls, _in_arena(*place), requires_grad)


def _reduce_for_process(x: Tensor) -> Any:
    if (arena := _arena_of(x)) is None:
        return x.__reduce_ex__(4)
    place = arena, x._array.shape, x.dtype, storage_offset(x) * x.element_size(), x._array.strides
    return _received, (type(x), x.requires_grad, *place), interop._attributes(x) or None


def _send_by_reference(cls: type[Tensor]) -> None:
    from multiprocessing.reduction import ForkingPickler

    for kind in cls.__mro__:  # a Parameter's views are plain tensors
        if hasattr(kind, "share_memory_"):
            ForkingPickler.register(kind, _reduce_for_process)


def is_shared(self: Tensor) -> bool:
    """Whether other processes that are given this tensor see its writes."""
    return _arena_of(self) is not None


def share_memory_(self: Tensor) -> Tensor:
    """Move the elements to memory that processes share, whether they fork or are sent the tensor.

    Views that were taken earlier keep the old memory.
    """
    from multiprocessing.heap import Arena

    graph_break("share_memory_")
    if self.is_cuda:
        raise DeviceError("share_memory_: processes cannot share a GPU's memory; share a CPU tensor, or use mpiexec")
    _send_by_reference(type(self))
    if not is_shared(self):
        self.data = _in_arena(Arena(max(self.nbytes, 1)), self._array.shape, self.dtype).copy_(self.detach())
    return self

"""The tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from .._base.errors import type_name
from .._core import is_tensor
from .._tensor import Tensor
from .._tensor.interop import _as_class
from ..ops import empty
from ._arguments import ArgumentError

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]


def _leaf(cls: type[Tensor], data: Tensor | None, requires_grad: bool) -> Any:
    if data is not None and not is_tensor(data):
        raise TypeError(f"{cls.__name__}: expected a Tensor, got {type_name(data)}; wrap it with minigrad.tensor")
    return _as_class(cls, empty(0) if data is None else data, requires_grad)


class Parameter(Tensor):
    """A tensor that a module trains. It shares memory with `data`, and ops on it give plain tensors."""

    _is_parameter = True

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Parameter:
        return _leaf(cls, data, requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor that a module keeps but does not train. Assigning one is `register_buffer`."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Buffer:
        buffer = _leaf(cls, data, False)
        buffer.persistent = persistent
        return buffer


# What may be asked of a tensor that has no shape yet. Anything else would quietly work on no elements.
_WITHOUT_SHAPE = {
    "cls_to_become", "data", "detach", "device", "dtype", "grad", "grad_fn", "is_complex", "is_cpu", "is_cuda",
    "is_floating_point", "is_leaf", "is_sparse", "materialize", "persistent", "requires_grad", "requires_grad_", "to",
}  # fmt: skip


class _Uninitialized(Tensor):
    cls_to_become: ClassVar[type[Tensor]]

    def __getattribute__(self, name: str) -> Any:
        if name[0] != "_" and name not in _WITHOUT_SHAPE and hasattr(Tensor, name):
            raise ArgumentError(f"{name}: {self!r} has no shape yet; call its lazy module once, with any input")
        return super().__getattribute__(name)

    def materialize(self, shape: Sequence[int], device: Any = None, dtype: Any = None) -> None:
        """Become an ordinary tensor of this shape, with arbitrary values."""
        self.data = empty(shape, device=self.device if device is None else device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become  # type: ignore[assignment]

    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        """Another without a shape, on a device or in a dtype."""
        return _as_class(type(self), self.detach().to(*args, **kwargs), self.requires_grad)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(_Uninitialized, Parameter):
    """A parameter of a lazy module, which has no shape until `materialize` gives it one."""

    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Any:
        return _leaf(cls, empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(_Uninitialized, Buffer):
    """The same for a buffer."""

    cls_to_become = Tensor

    def __new__(
        cls, requires_grad: bool = False, device: Any = None, dtype: Any = None, persistent: bool = True
    ) -> Any:
        buffer = _leaf(cls, empty(0, device=device, dtype=dtype), requires_grad)
        buffer.persistent = persistent
        return buffer


def is_lazy(param: Any) -> bool:
    """Whether something is an uninitialized parameter or buffer."""
    return isinstance(param, _Uninitialized)

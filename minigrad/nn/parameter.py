"""The tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Any

from .._core import is_tensor
from .._tensor import Tensor
from .._tensor.interop import _as_class
from ..ops import empty

__all__ = ["Buffer", "Parameter"]


def _leaf(cls: type[Tensor], data: Tensor | None, requires_grad: bool) -> Any:
    if data is not None and not is_tensor(data):
        raise TypeError(f"{cls.__name__}: expected a Tensor, got {type(data).__name__}; wrap it with minigrad.tensor")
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

"""The tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Any, Self

from .._graph import is_tensor
from .._tensor import Tensor
from ..ops import empty

__all__ = ["Buffer", "Parameter"]


class _Member(Tensor):
    """A leaf over the memory of another tensor."""

    def __new__(cls, data: Tensor | None) -> Self:
        data = empty(0) if data is None else data
        if not is_tensor(data):
            raise TypeError(f"{cls.__name__}: expected a Tensor, got {type(data).__name__}; wrap it in minigrad.tensor")
        new = object.__new__(cls)
        new._array, new._backend, new._version = data._array, data._backend, data._version
        new._node = new._view = new._grad = None
        return new

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """`__new__` has done everything, as subclasses written for PyTorch expect."""


class Parameter(_Member):
    """A tensor that a module trains. It shares memory with `data`, and ops on it give plain tensors."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        new = super().__new__(cls, data)
        new.requires_grad_(requires_grad)
        return new

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(_Member):
    """A tensor that a module keeps but does not train. Assigning one is `register_buffer`."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        new = super().__new__(cls, data)
        new.persistent = persistent
        return new

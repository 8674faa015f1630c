"""The methods of Tensor for complex numbers."""

from .._core import TensorBase


class ComplexMethods(TensorBase):
    __slots__ = ()

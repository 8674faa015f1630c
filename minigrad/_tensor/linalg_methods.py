"""The methods of Tensor for linear algebra."""

from .._core import TensorBase


class LinalgMethods(TensorBase):
    __slots__ = ()

"""The methods of Tensor for complex numbers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import ops
from .._base import dtypes
from .._base.errors import ShapeError
from .._core import TensorBase
from ..ops._inplace import copy_, in_place
from . import interop

if TYPE_CHECKING:
    from . import Tensor


class ComplexMethods(TensorBase):
    """A base of Tensor."""

    __slots__ = ()

    adjoint = ops.adjoint
    angle = ops.angle
    conj = ops.conj
    conj_physical = ops.conj_physical
    conj_physical_ = in_place(ops.conj_physical)
    is_conj = ops.is_conj
    isreal = ops.isreal
    istft = ops.istft
    resolve_conj = resolve_neg = ops.resolve_conj
    sgn = ops.sgn
    sgn_ = in_place(ops.sgn)
    stft = ops.stft
    vdot = ops.vdot
    _view_as_complex, _view_as_real = ops.view_as_complex, ops.view_as_real  # for `_core`, which lies below the ops

    @property
    def real(self: Any) -> Tensor:
        """A view of the real parts. A real tensor gives itself."""
        return ops.real(self) if self._array.dtype.kind == "c" else self

    @real.setter
    def real(self: Any, value: Tensor | float) -> None:
        copy_(ops.real(self), value)

    @property
    def imag(self: Any) -> Tensor:
        """A view of the imaginary parts."""
        return ops.imag(self)

    @imag.setter
    def imag(self: Any, value: Tensor | float) -> None:
        copy_(ops.imag(self), value)

    @property
    def mH(self: Any) -> Tensor:
        """The conjugate, with the last two axes swapped."""
        return ops.adjoint(self)

    @property
    def H(self: Any) -> Tensor:
        """The conjugate transpose of a matrix."""
        if self.ndim > 2:
            raise ShapeError(f"H: expected a matrix, got shape {self.shape}; use mH for a stack of them")
        return ops.adjoint(self)

    def cfloat(self: Any) -> Tensor:
        """`self.to(minigrad.complex64)`."""
        return self.to(dtypes.complex64)

    def cdouble(self: Any) -> Tensor:
        """`self.to(minigrad.complex128)`."""
        return self.to(dtypes.complex128)

    def __complex__(self: Any) -> complex:
        return complex(interop.item(self))

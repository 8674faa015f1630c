"""The two views between complex numbers and pairs of real ones. All that takes one apart or builds one uses these."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._base import dtypes
from .._base.errors import DTypeError, ShapeError
from .._core import Grads, Inputs, Needs, Op, dispatch
from ..backends._complex import as_pairs, from_pairs, holds_pairs
from ..backends._interface import Array, Backend
from ._conversion import contiguous
from ._declare import tensor_op
from ._rules import linear_jvp

if TYPE_CHECKING:
    from .._tensor import Tensor


class ViewAsReal(Op):
    """Each complex number as a pair."""

    name = "view_as_real"
    is_view = True
    jvp = linear_jvp

    def forward(self, backend: Backend, x: Array) -> Array:
        return as_pairs(x)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (joined(grad),)

    def batch(self, inputs: Inputs, batched: Any) -> Any:
        return dispatch(self, *inputs)


class ViewAsComplex(Op):
    """Each pair as a complex number."""

    name = "view_as_complex"
    is_view = True

    def forward(self, backend: Backend, x: Array) -> Array:
        return from_pairs(backend, x)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (dispatch(_AS_REAL, grad),)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        return joined(tangents[0])  # the tangent of an argument may have other strides

    def batch(self, inputs: Inputs, batched: Any) -> Any:
        return view_as_complex(inputs[0])


_AS_REAL, _AS_COMPLEX = ViewAsReal(), ViewAsComplex()


def joined(pairs: Tensor) -> Tensor:
    """`view_as_complex` for any strides, at the price of a copy."""
    return dispatch(_AS_COMPLEX, pairs if holds_pairs(pairs._array) else contiguous(pairs))


@tensor_op()
def view_as_real(input: Tensor) -> Tensor:
    """A view of a complex tensor with a new last axis for the real and the imaginary part."""
    if not input.dtype.is_complex:
        raise DTypeError(f"view_as_real: expected a complex tensor, got {input.dtype}; convert it with .cfloat()")
    return dispatch(_AS_REAL, input)


@tensor_op()
def view_as_complex(input: Tensor) -> Tensor:
    """A complex view of a tensor whose last axis holds a real and an imaginary part."""
    if input.dtype not in (dtypes.float32, dtypes.float64):
        raise DTypeError(f"view_as_complex: expected float32 or float64, got {input.dtype}; convert it with .float()")
    if input.shape[-1:] != (2,):
        raise ShapeError(f"view_as_complex: the last axis of shape {input.shape} must have size 2")
    if not holds_pairs(input._array):
        raise ShapeError(
            f"view_as_complex: of strides {input.stride()}, the last must be 1 and the others even; "
            "call contiguous() first"
        )
    return dispatch(_AS_COMPLEX, input)

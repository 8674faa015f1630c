"""Complex numbers: their parts, their conjugates, and ways to make them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from .._base import dtypes
from .._base.errors import DTypeError, ShapeError
from .._core import dispatch
from ._arguments import broadcast
from ._conversion import cast
from ._declare import tensor_op
from ._matmul.products import dot
from ._pairs import joined, view_as_real
from ._pointwise.arithmetic import CONJ, sign
from ._pointwise.comparison import where
from ._pointwise.elementwise import common_dtype
from ._shape.join import stack

if TYPE_CHECKING:
    from .._tensor import Tensor


def _check_parts(name: str, a: Tensor, b: Tensor) -> None:
    if a.dtype is not b.dtype or a.dtype not in (dtypes.float32, dtypes.float64):
        raise DTypeError(
            f"{name}: expected two tensors of float32 or two of float64, got {a.dtype} and {b.dtype}; "
            "convert them with .float()"
        )


@tensor_op()
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """`real + imag * 1j`."""
    _check_parts("complex", real, imag)
    shape = broadcast("complex", real.shape, imag.shape)
    return joined(stack([real.expand(shape), imag.expand(shape)], -1))


@tensor_op()
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """`abs * exp(angle * 1j)`."""
    _check_parts("polar", abs, angle)
    return complex(abs * angle.cos(), abs * angle.sin())


@tensor_op()
def real(input: Tensor) -> Tensor:
    """A view of the real parts. A real tensor gives itself."""
    return view_as_real(input)[..., 0] if input.dtype.is_complex else input


@tensor_op()
def imag(input: Tensor) -> Tensor:
    """A view of the imaginary parts."""
    if not input.dtype.is_complex:
        raise DTypeError(f"imag: expected a complex tensor, got {input.dtype}; convert it with .cfloat()")
    return view_as_real(input)[..., 1]


@tensor_op()
def conj(input: Tensor) -> Tensor:
    """The complex conjugate. A real tensor gives itself.

    PyTorch's is a view. This is a copy, so a write to it is refused, since it would not reach the input.
    """
    out = conj_physical(input)
    if out is not input:
        out._version.stands_for_view = True
    return out


@tensor_op()
def conj_physical(input: Tensor) -> Tensor:
    """The complex conjugate, in new memory. A real tensor gives itself."""
    return dispatch(CONJ, input) if input.dtype.is_complex else input


@tensor_op()
def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself, or a copy that may be written if it came from `conj`."""
    return input.clone() if input._version.stands_for_view else input


@tensor_op()
def is_conj(input: Tensor) -> bool:
    """False, since `conj` computes its result at once."""
    return False


@tensor_op()
def adjoint(input: Tensor) -> Tensor:
    """The conjugate, with the last two axes swapped."""
    if input.ndim == 1:
        raise ShapeError(f"adjoint: expected a matrix or a stack of them, got shape {input.shape}; use conj")
    return conj(input.mT if input.ndim else input)


@tensor_op()
def angle(input: Tensor) -> Tensor:
    """The angle from the positive real axis, between -pi and pi. Its gradient at 0 is 0."""
    if input.dtype.is_complex:
        return imag(input).atan2(real(input))
    x = cast(input, common_dtype(input, 1.0))
    return where(x.isnan(), math.nan, sign(x).clamp(max=0).abs() * math.pi)


@tensor_op()
def sgn(input: Tensor) -> Tensor:
    """`input / abs(input)`, and 0 at 0."""
    if not input.dtype.is_complex:
        return sign(input)
    length = input.abs()
    return joined(view_as_real(input) / where(length == 0, math.inf, length).unsqueeze(-1))


@tensor_op()
def isreal(input: Tensor) -> Tensor:
    """Whether each imaginary part is zero."""
    return imag(input) == 0 if input.dtype.is_complex else input.new_ones(input.shape, dtype=dtypes.bool)


@tensor_op()
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot`, with the conjugate of the first vector."""
    return dot(conj(input), other)

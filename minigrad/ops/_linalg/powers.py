"""Powers, exponentials and chains of matrices."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..._base import dtypes
from ..._base.errors import ShapeError
from ..._core import Grads, Inputs, Needs, Op, dispatch, wrap
from ..._core.modes import autocast_mode, set_mode
from ...backends._interface import Array, Backend
from .._declare import tensor_op
from .._rules import any_leading_axes
from .._shape.join import cat
from .matrices import check_shape, identities, identity, matrices, narrowed
from .systems import inv

if TYPE_CHECKING:
    from ..._tensor import Tensor


class MatrixExp(Op):
    """The exponential. It is one op because the number of its products depends on the values."""

    name = "matrix_exp"
    reads = ((0,),)
    batch = any_leading_axes

    def forward(self, backend: Backend, a: Array) -> Array:
        with set_mode("dispatch_modes", ()), autocast_mode():
            return _scale_and_square(wrap(a, backend))._array

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (self.jvp([grad], [inputs[0].mH], None),)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        """The upper right block of the exponential of [[A, tangent], [0, A]]."""
        (a,), (tangent,), n = inputs, tangents, inputs[0].shape[-1]
        size = (tangent.detach().abs().amax((-2, -1), keepdim=True) * n).clamp(min=1)  # or it would add squarings
        blocks = cat([cat([a, tangent / size], -1), cat([a.new_zeros(a.shape), a], -1)], -2)
        return dispatch(self, blocks)[..., :n, n:] * size


@tensor_op(planned=True)
def _of_halved(a: Tensor) -> tuple[Any, Tensor]:
    """Taylor's series of each matrix halved until its norm is at most 1, and how many halvings that took."""
    halvings = a.abs().sum(-2, keepdim=True).amax(-1, keepdim=True).log2().ceil().clamp(min=0).nan_to_num(0, 0)
    x = a * (-halvings).exp2()
    powers = [identity(a), x, x @ x]
    cube, out = powers[2] @ x, None
    for degree in range(17 if a.dtype.to_real() is dtypes.float64 else 11, -1, -1):  # Horner's rule in the cube
        power, factor = powers[degree % 3], 1 / math.factorial(degree)
        out = power * factor if out is None else (out @ cube if degree % 3 == 2 else out).add(power, alpha=factor)
    return out, halvings


def _scale_and_square(a: Tensor) -> Tensor:
    out, halvings = _of_halved(a)
    fewest, most = int(halvings.min()), int(halvings.max())
    for turn in range(most):
        out = out @ out if turn < fewest else (out @ out).where(halvings > turn, out)
    return out


@tensor_op()
def matrix_exp(A: Tensor) -> Tensor:
    """The sum of `matrix_power(A, k) / k!` over all k. It waits for a GPU."""
    a = matrices("matrix_exp", A)
    return narrowed(dispatch(MatrixExp(), a) if a.numel() else a.clone(), A)


@tensor_op()
def matrix_power(input: Tensor, n: int) -> Tensor:
    """The product of `n` copies of each matrix, or for a negative `n` of its inverse."""
    check_shape("matrix_power", input)
    if not (n := operator.index(n)):
        return identities(input, input.shape[-1])
    out = base = inv(input) if n < 0 else input
    for bit in f"{abs(n):b}"[1:]:
        out = out @ out @ base if bit == "1" else out @ out
    return out.clone() if out is input else out


@tensor_op()
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of two or more matrices, in the order that costs least. The first and last may be vectors."""
    shapes = [x.shape for x in tensors]
    if len(shapes) < 2 or {len(shapes[0]), len(shapes[-1])} - {1, 2} or any(len(shape) != 2 for shape in shapes[1:-1]):
        raise ShapeError(f"multi_dot: expected two or more matrices, with vectors only at the ends, got {shapes}")
    sides = [math.prod(shapes[0][:-1]), *[shape[0] for shape in shapes[1:]], math.prod(shapes[-1][1:])]
    cheapest = {(i, i + 1): (0, 0) for i in range(len(shapes))}  # of each run of factors: its cost, and where to cut
    for length in range(2, len(sides)):
        for i, j in enumerate(range(length, len(sides))):
            cheapest[i, j] = min(
                (cheapest[i, k][0] + cheapest[k, j][0] + sides[i] * sides[k] * sides[j], k) for k in range(i + 1, j)
            )
    return _chain(tensors, cheapest, 0, len(shapes))


def _chain(tensors: Sequence[Tensor], cheapest: dict[tuple[int, int], tuple[int, int]], i: int, j: int) -> Tensor:
    cut = cheapest[i, j][1]
    return _chain(tensors, cheapest, i, cut) @ _chain(tensors, cheapest, cut, j) if cut else tensors[i]


@tensor_op()
def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The powers of each element from 0 to N - 1, along a new last axis. By default the matrices are square."""
    x = x if x.ndim else x.view(1)
    if (columns := x.shape[-1] if N is None else N) < 2:
        raise ShapeError(f"vander: N must be greater than 1, got {columns}")
    powers = x.unsqueeze(-1).expand(*x.shape, columns - 1).cumprod(-1)
    return cat([powers.new_ones(*x.shape, 1), powers], -1)

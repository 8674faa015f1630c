"""Products that are composites of `matmul` and `mul`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._errors import ShapeError
from .._graph import is_tensor
from ._arguments import axis_of, broadcast, integers
from ._einsum import contract
from ._join import stack
from ._matmul import bmm, mm

if TYPE_CHECKING:
    from .._tensor import Tensor


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of the products of each element of one vector with each of another."""
    if (input.ndim, vec2.ndim) != (1, 1):
        raise ShapeError(f"outer: expected two vectors, got shapes {input.shape} and {vec2.shape}; flatten() them")
    return input[:, None] * vec2


def _added(name: str, x: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    if broadcast(name, x.shape, product.shape) != product.shape:
        raise ShapeError(f"{name}: shape {x.shape} must broadcast to the product's, {product.shape}")
    if not x.dtype.is_floating_point:
        beta, alpha = int(beta), int(alpha)
    if beta == 0:  # not even NaN comes through
        x, beta = x.masked_fill(x.new_ones(()).bool(), 0), 1
    return (product if alpha == 1 else product * alpha).add(x.to(product.dtype), alpha=beta)


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * mm(mat1, mat2)`."""
    return _added("addmm", input, mm(mat1, mat2), beta, alpha)


def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`."""
    return _added("baddbmm", input, bmm(batch1, batch2), beta, alpha)


def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """The sum of products over paired axes: the last `dims` of `a` and the first of `b`, or a list for each."""
    dims = dims.tolist() if is_tensor(dims) else dims
    if isinstance(dims, int) and not 0 <= dims <= min(a.ndim, b.ndim):
        raise ShapeError(f"tensordot: cannot pair {dims} axes of shapes {a.shape} and {b.shape}")
    lists = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    left, right = (
        [axis_of("tensordot", dim, x.shape) for dim in integers("tensordot", [named])]
        for x, named in zip((a, b), lists, strict=True)
    )
    if not len(left) == len(right) == len(set(left)) == len(set(right)):
        raise ShapeError(f"tensordot: dims {dims} must name equally many axes of {a.shape} and {b.shape}, each once")
    for i, j in zip(left, right):
        if a.shape[i] != b.shape[j] and 1 not in (a.shape[i], b.shape[j]):
            raise ShapeError(f"tensordot: dim {i} of shape {a.shape} and dim {j} of shape {b.shape} must be equal")
    of_a = list(range(a.ndim))
    of_b = [left[right.index(j)] if j in right else a.ndim + j for j in range(b.ndim)]
    return contract([(a, of_a), (b, of_b)], [label for label in of_a + of_b if label not in left])


def inner(input: Tensor, other: Tensor) -> Tensor:
    """The sum of products over the last axis of each. A 0-d operand just multiplies."""
    if not input.ndim or not other.ndim:
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise ShapeError(f"inner: shapes {input.shape} and {other.shape} must end in the same size")
    return tensordot(input, other, ([-1], [-1]))


def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product of the 3-vectors along `dim`, or along the first axis of size 3."""
    shape = broadcast("cross", input.shape, other.shape)
    axis = axis_of("cross", (shape.index(3) if 3 in shape else -1) if dim is None else dim, shape)
    if not shape or input.ndim != other.ndim or not input.shape[axis] == other.shape[axis] == 3:
        raise ShapeError(f"cross: shapes {input.shape} and {other.shape} need equal ranks, and size 3 in dim {axis}")
    a, b = input.unbind(axis), other.unbind(axis)
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axis)

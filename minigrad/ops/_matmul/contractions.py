"""`einsum`, and the other products that are composites of `matmul` and `mul`."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Any

from ..._base import dtypes
from ..._base.errors import ShapeError, type_name
from ..._core import is_tensor
from .._arguments import axis_of, broadcast, integers
from .._declare import tensor_op
from .._shape.join import stack
from .products import bmm, mm

if TYPE_CHECKING:
    from ..._tensor import Tensor

Labelled = tuple["Tensor", list[Any]]  # a tensor, and a label for each of its axes

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_SMALL = 1 << 22  # the operands' sizes, multiplied
_WIDE = dtypes.float32, dtypes.float64
_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def einsum(*args: Any) -> Tensor:
    """Products summed over labelled axes, as in `einsum("bij,bjk->bik", a, b)`.

    A label repeated within an operand takes a diagonal, and "..." stands for axes that broadcast. With no "->" the
    result has those axes, then the labels that occur once, in alphabetical order.
    """
    equation, operands = _read_arguments(args)
    # Larger products are better saved than run again in backward.
    is_small = len(operands) > 1 and math.prod([x._array.size for x in operands]) <= _SMALL
    return (_planned_einsum if is_small else _einsum)(equation, *operands)


def _einsum(equation: str, *operands: Tensor) -> Tensor:
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    parts = inputs.split(",")
    if len(parts) != len(operands):
        raise ShapeError(f"einsum: {equation!r} describes {len(parts)} operands, but there are {len(operands)}")
    terms: list[Labelled] = []
    sizes: dict[Any, int] = {}
    for x, part in zip(operands, parts):
        labels = _labels(part, x.ndim - len(part.replace("...", "")))
        if len(labels) != x.ndim:
            raise ShapeError(f"einsum: {part!r} must have a label for each axis of shape {x.shape}")
        for label, size in zip(labels, x.shape):
            known = sizes.setdefault(label, size)
            if size != x.shape[labels.index(label)] or (size != known and 1 not in (size, known)):
                raise ShapeError(
                    f"einsum: {label if isinstance(label, str) else '...'!r} has different sizes in {equation!r} of "
                    f"shapes {', '.join(str(y.shape) for y in operands)}"
                )
            sizes[label] = size if known == 1 else known
        terms.append(_without_repeats(x, labels))
    if not arrow:
        result = "..." + "".join(letter for letter in _LETTERS if inputs.count(letter) == 1)
    output = _labels(result, sum(isinstance(label, int) for label in sizes))
    if len(set(output) & sizes.keys()) != len(output):
        raise ShapeError(f"einsum: each label of the result in {equation!r} must occur once there, and in an operand")
    return contract(terms, output)


@tensor_op(planned=True)
def _planned_einsum(equation: str, *operands: Tensor) -> Tensor:
    return _einsum(equation, *operands).contiguous()  # as a replay's result is, so that a trace gives the same strides


def _read_arguments(args: tuple[Any, ...]) -> tuple[str, Any]:
    """The equation and operands, also from the form `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    if len(args) < 2:
        raise TypeError("einsum: expected an equation and at least one operand")
    if isinstance(args[0], str):
        equation, operands = args[0], args[1] if len(args) == 2 and isinstance(args[1], list | tuple) else args[1:]
    else:
        lists = [*args[1::2], args[-1]]
        if not all(n is ... or 0 <= n < len(_LETTERS) for numbers in lists for n in numbers):
            raise ValueError(f"einsum: labels that are numbers must be from 0 to {len(_LETTERS) - 1}")
        *inputs, last = ("".join("..." if n is ... else _LETTERS[n] for n in numbers) for numbers in lists)
        equation, operands = ",".join(inputs) + f"->{last}" * (len(args) % 2), args[:-1:2]
    if not all(map(is_tensor, operands)):
        raise TypeError(
            f"einsum: the operands must be Tensors, got {', '.join(map(type_name, operands))}; use minigrad.tensor"
        )
    return equation, operands


def _labels(subscripts: str, spare: int) -> list[Any]:
    """The letters, with an ellipsis as `spare` negative numbers, so that its axes line up from the right."""
    match = _SUBSCRIPTS.fullmatch(subscripts)
    if not match:
        raise ShapeError(f"einsum: {subscripts!r} may hold only letters and one '...'")
    return [*match[1], *range(-spare if match[2] else 0, 0), *match[3]]


def _without_repeats(x: Tensor, labels: list[Any]) -> Labelled:
    for label in dict.fromkeys(labels):
        while len(axes := [axis for axis, other in enumerate(labels) if other == label]) > 1:
            x = x.diagonal(0, *axes[:2])
            labels = [other for axis, other in enumerate(labels) if axis not in axes[:2]] + [label]
    return x, labels


def contract(terms: list[Labelled], output: list[Any]) -> Tensor:
    """The product of the terms, summed over the labels that `output` lacks. It takes them from left to right.

    No label may repeat within a term. An axis of size 1 broadcasts against the others of its label.
    """
    x, labels = terms[0]
    for i, (y, theirs) in enumerate(terms[1:], 2):
        x, labels = _multiply((x, labels), (y, theirs), set(output).union(*[later for _, later in terms[i:]]))
    x, labels = _summed(x, labels, set(output))
    return x.permute([labels.index(label) for label in output])


def _summed(x: Tensor, labels: list[Any], kept: set[Any], dtype: dtypes.dtype | None = None) -> Labelled:
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    if axes:
        x = x.sum(axes, dtype=dtype)
    return x, [label for label in labels if label in kept]


def _multiply(first: Labelled, second: Labelled, kept: set[Any]) -> Labelled:
    """Two terms as one, by a single batched matrix product."""
    sizes_a, sizes_b = (dict(zip(labels, x.shape)) for x, labels in (first, second))
    paired = [label for label in sizes_a if label not in kept and sizes_a[label] == sizes_b.get(label)]
    (a, of_a), (b, of_b) = (_summed(x, labels, kept.union(paired), x.dtype) for x, labels in (first, second))
    batch = [label for label in of_a if label in of_b and label in kept]
    rows, columns = [label for label in of_a if label not in of_b], [label for label in of_b if label not in of_a]

    def matrices(x: Tensor, labels: list[Any], down: list[Any], across: list[Any]) -> Tensor:
        x = x.permute([labels.index(label) for label in batch + down + across])
        start, end = len(batch), len(batch) + len(down)
        return x.reshape(*x.shape[:start], math.prod(x.shape[start:end]), math.prod(x.shape[end:]))

    a, b = matrices(a, of_a, rows, paired), matrices(b, of_b, paired, columns)
    if paired and not (rows or columns) and a.shape[:-2] == b.shape[:-2] and a.dtype is b.dtype in _WIDE:
        out = (a * b.mT).sum(-1, keepdim=True)  # a product for each pair of vectors would be mostly overhead
    else:
        out = a @ b if paired else a * b
    shape = [*out.shape[:-2], *[sizes_a[label] for label in rows], *[sizes_b[label] for label in columns]]
    return out.reshape(shape), batch + rows + columns


@tensor_op()
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of the products of each element of one vector with each of another."""
    if (input.ndim, vec2.ndim) != (1, 1):
        raise ShapeError(f"outer: expected two vectors, got shapes {input.shape} and {vec2.shape}; flatten() them")
    return input[:, None] * vec2


def _added(name: str, x: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    if broadcast(name, x.shape, product.shape) != product.shape:
        raise ShapeError(f"{name}: shape {x.shape} must broadcast to the product's, {product.shape}")
    if not x.dtype._differentiable:
        beta, alpha = int(beta), int(alpha)
    if beta == 0:  # not even NaN comes through
        x, beta = x.masked_fill(x.new_ones(()).bool(), 0), 1
    return (product if alpha == 1 else product * alpha).add(x.to(product.dtype), alpha=beta)


@tensor_op()
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * mm(mat1, mat2)`."""
    return _added("addmm", input, mm(mat1, mat2), beta, alpha)


@tensor_op()
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`."""
    return _added("baddbmm", input, bmm(batch1, batch2), beta, alpha)


@tensor_op()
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


@tensor_op()
def inner(input: Tensor, other: Tensor) -> Tensor:
    """The sum of products over the last axis of each. A 0-d operand just multiplies."""
    if not input.ndim or not other.ndim:
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise ShapeError(f"inner: shapes {input.shape} and {other.shape} must end in the same size")
    return tensordot(input, other, ([-1], [-1]))


@tensor_op()
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product of the 3-vectors along `dim`, or along the first axis of size 3."""
    shape = broadcast("cross", input.shape, other.shape)
    axis = axis_of("cross", (shape.index(3) if 3 in shape else -1) if dim is None else dim, shape)
    if not shape or input.ndim != other.ndim or not input.shape[axis] == other.shape[axis] == 3:
        raise ShapeError(f"cross: shapes {input.shape} and {other.shape} need equal ranks, and size 3 in dim {axis}")
    a, b = input.unbind(axis), other.unbind(axis)
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axis)

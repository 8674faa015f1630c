"""Matrix products, and the affine map of a Linear layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..._base import dtypes
from ..._base.errors import DTypeError, ShapeError, mismatch, type_name
from ..._core import Batched, Grads, Inputs, Needs, Op, dispatch, is_tensor
from ..._core.modes import autocast_mode
from ...backends import _kernels as kernels
from ...backends._interface import Array, Backend, Shape
from .._arguments import broadcast
from .._declare import tensor_op, to_half
from .._fused import Fused
from .._rules import all_aligned, total
from .._shape.views import reshape

if TYPE_CHECKING:
    from ..._tensor import Tensor


class MatMul(Op):
    """The product of two stacks of matrices, each perhaps transposed first."""

    name = "matmul"
    reads = ((1,), (0,))
    # A gradient laid out as its permuted operand is needs no copy when the permutation is undone.
    operand_layouts: Sequence[Shape | None] = (None, None)

    def __init__(
        self, transpose_a: bool, transpose_b: bool, like_numpy: bool = False, layout: Shape | None = None
    ) -> None:
        self.transpose_a, self.transpose_b, self.like_numpy, self.layout = transpose_a, transpose_b, like_numpy, layout
        self.keeps_layout = layout is not None

    def forward(self, backend: Backend, a: Array, b: Array) -> Array:
        a = a.swapaxes(-1, -2) if self.transpose_a else a
        b = b.swapaxes(-1, -2) if self.transpose_b else b
        return backend.matmul(a, b, self.like_numpy, self.layout)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        (a, b), ta, tb = inputs, self.transpose_a, self.transpose_b
        grad_a = grad_b = None
        factors: tuple[Tensor, Tensor, bool, bool]
        is_complex = grad._array.dtype.kind == "c"
        if needs[0]:
            other = b.conj() if is_complex else b
            factors = (other, grad, tb, True) if ta else (grad, other, False, not tb)
            grad_a = _gradient(*factors, a, self.operand_layouts[0])
        if needs[1]:
            other = a.conj() if is_complex else a
            factors = (grad, other, True, ta) if tb else (other, grad, not ta, False)
            grad_b = _gradient(*factors, b, self.operand_layouts[1])
        return grad_a, grad_b

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        (a, b), (of_a, of_b) = inputs, tangents
        return total(
            None if of_a is None else dispatch(self, of_a, b), None if of_b is None else dispatch(self, a, of_b)
        )

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        (a, b), ta, tb = inputs, self.transpose_a, self.transpose_b
        if not batched[1] and b.ndim == 2:  # one tall product, whose gradient needs no sum over the batch
            rows = a.mT if ta else a
            return dispatch(MatMul(False, tb), rows.flatten(0, -2), b).unflatten(0, rows.shape[:-1])
        if not batched[0] and a.ndim == 2 and b.shape[-2 if tb else -1] == 1:  # and so is a matrix times vectors
            return dispatch(MatMul(False, not ta), b.flatten(-2).flatten(0, -2), a).unflatten(0, b.shape[:-2])[
                ..., None
            ]
        return dispatch(MatMul(ta, tb), *all_aligned(inputs, batched))

    def promote(self, inputs: Inputs) -> Inputs:
        a, b = (x.dtype for x in inputs)
        if a is dtypes.bool or (a is not b and {a, b} != {dtypes.int8, dtypes.uint8}):
            raise DTypeError(
                f"matmul: expected one numeric dtype, got {a} and {b}, of shapes {inputs[0].shape} and "
                f"{inputs[1].shape}; convert with .to(dtype)"
            )
        return inputs


_BY_TRANSPOSES = [[MatMul(first, second) for second in (False, True)] for first in (False, True)]


def _end_to_end(x: Tensor, batch: Shape, axes: Sequence[int]) -> Tensor:
    """A stack of matrices, with those along some of its batch axes joined into taller ones."""
    first = len(batch) - len(axes)
    return x[(None,) * (len(batch) + 2 - x.ndim)].movedim(axes, range(first, len(batch))).flatten(first, -2)


def _gradient(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, operand: Any, layout: Shape | None) -> Tensor:
    """The product that is the gradient of an operand, but perhaps for a sum over the batch."""
    left, right = a._array.shape, b._array.shape
    if len(left) + len(right) > 4 and not left[:-2] == right[:-2] == operand.shape[:-2]:
        shape, batch = operand.shape, broadcast("matmul", left[:-2], right[:-2])
        own = (1,) * (len(batch) + 2 - len(shape)) + shape[:-2]
        shared = [axis for axis, (n, m) in enumerate(zip(own, batch)) if n == 1 < m]
        # A gradient for each sample could be far larger than both factors. Then the samples join the inner axis.
        if shared and math.prod(batch) * shape[-2] * shape[-1] > a._array.size + b._array.size:
            a, b = (
                _end_to_end(a if transpose_a else a.mT, batch, shared),
                _end_to_end(b.mT if transpose_b else b, batch, shared),
            )
            return reshape(dispatch(_FIRST_TURNED, a, b), shape)
    op = MatMul(transpose_a, transpose_b, False, layout) if layout else _BY_TRANSPOSES[transpose_a][transpose_b]
    return dispatch(op, a, b)


@tensor_op(autocast=to_half)
def matmul(input: Tensor, other: Tensor, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """The matrix product over the last two axes. The axes before them broadcast, and strides may be anything.

    A 1-D operand is a row on the left and a column on the right, and its transpose flag is ignored.
    Unlike PyTorch's, the product of 8-bit integers is int32, and of int16 is int64.
    """
    if not (is_tensor(input) and is_tensor(other)):
        raise TypeError(f"matmul: expected two Tensors, got {type_name(input)} and {type_name(other)}")
    if input._is_sparse or other._is_sparse:
        sparse: Any = input if input._is_sparse else other
        return sparse._matmul(input, other, transpose_a, transpose_b)
    left, right = input._array.shape, other._array.shape
    if len(left) == 2 == len(right) and left[not transpose_a] == right[bool(transpose_b)]:
        return _product(input, other, transpose_a, transpose_b)
    ta, tb = transpose_a and len(left) > 1, transpose_b and len(right) > 1
    if not left or not right:
        raise ShapeError(f"matmul: shapes {left} and {right} must each have an axis; use * for a 0-d tensor")
    inner, other_inner = left[-2 if ta else -1], right[-1 if tb or len(right) == 1 else -2]
    if inner != other_inner:
        raise ShapeError(
            f"matmul: shapes {left}{' transposed' * ta} and {right}{' transposed' * tb} cannot be multiplied: "
            f"the inner sizes {inner} and {other_inner} must be equal, at dim {len(left) - 1 - ta} of the first and "
            f"dim {max(len(right) - 2 + tb, 0)} of the second; transpose or reshape an operand"
        )
    if len(right) > 2 and left[:-2] != right[:-2]:
        for dim in range(-3, -1 - min(len(left), len(right)), -1):
            if left[dim] != right[dim] and 1 not in (left[dim], right[dim]):
                raise ShapeError(
                    f"matmul: the batch axes of shapes {left} and {right} do not broadcast: sizes {left[dim]} and "
                    f"{right[dim]} meet at dim {dim}, where they must be equal or 1"
                )
    a = input if len(left) > 1 else reshape(input, 1, inner)
    b = other if len(right) > 1 else reshape(other, inner, 1)
    if len(left) > 2 >= len(right) and not ta:  # one tall product, whose gradient needs no sum over the batch
        out = _product(reshape(a, math.prod(left[:-1]), inner), b, ta, tb)
        return reshape(out, left[:-1] + out.shape[1 : len(right)])
    out = _product(a, b, ta, tb)
    if len(left) == 1:
        out = out.squeeze(-2)
    return out.squeeze(-1) if len(right) == 1 else out


def _in_a_model(x: Tensor) -> bool:
    """Whether a tensor is a parameter or a recorded result, or a view of one."""
    base = x._view.base if x._view else x
    return base._is_parameter or (base._node is not None and base._node.op is not None)


def _product(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Tensor:
    # A product of the user's own data rounds as NumPy's does. One in a model has no NumPy counterpart to match, and
    # stays on our threads: once woken, BLAS's would spin on the cores that the rest of the step needs.
    op = MatMul(bool(transpose_a), bool(transpose_b), not (_in_a_model(a) or _in_a_model(b)))
    op.operand_layouts = _layout(a._array), _layout(b._array)
    return dispatch(op, a, b)


def _layout(array: Array) -> Shape | None:
    return None if array.flags.c_contiguous else array.strides


def _strict(name: str, a: Tensor, b: Tensor, ranks: tuple[int, int], form: str) -> Tensor:
    if (a.ndim, b.ndim) != ranks or a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        wanted = (*a.shape[:-2], *a.shape[-1:], None)[: ranks[1]]
        found = f", in which {mismatch(b.shape, wanted)}" * (a.ndim == ranks[0])
        raise ShapeError(f"{name}: expected shapes {form}, got {a.shape} and {b.shape}{found}; matmul broadcasts")
    return matmul(a, b)


@tensor_op()
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """[N, H, C] @ [N, C, W], with no broadcasting."""
    return _strict("bmm", input, mat2, (3, 3), "[N, H, C] and [N, C, W]")


@tensor_op()
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    return _strict("mm", input, mat2, (2, 2), "[H, C] and [C, W]")


@tensor_op()
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    return _strict("mv", input, vec, (2, 1), "[H, C] and [C]")


@tensor_op()
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    with autocast_mode():  # as in PyTorch, it keeps its precision
        return _strict("dot", input, tensor, (1, 1), "[C] and [C]")


_PLAIN, _FIRST_TURNED, _SECOND_TURNED = MatMul(False, False), MatMul(True, False), MatMul(False, True)


def _rows(x: Tensor) -> Tensor:
    shape = x._array.shape
    return x if len(shape) == 2 else x.reshape(math.prod(shape[:-1]), shape[-1])


class LinearOp(Fused):
    """(x, weight, bias)."""

    kernel, backward_kernel = kernels.linear, kernels.linear_backward
    reads = ((1,), (0,), ())
    first_order_only = False  # the decomposition would compute the product again

    def decompose(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        out = dispatch(_SECOND_TURNED, _rows(x), weight)
        out = out if bias is None else out + bias
        return out if x.ndim == 2 else out.reshape(*x.shape[:-1], len(weight))

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        x, weight = inputs[0] if needs[1] else None, inputs[1] if needs[0] else None
        if self.backward_is_plain():
            return self.backward(grad, x, weight, static=(needs[2],))
        rows = _rows(grad)
        grad_x = None if weight is None else dispatch(_PLAIN, rows, weight)
        if grad_x is not None and rows is not grad:
            grad_x = grad_x.reshape(inputs[0].shape)
        return grad_x, None if x is None else dispatch(_FIRST_TURNED, rows, _rows(x)), grad

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        if not any(batched[1:]):
            return dispatch(self, *inputs)
        (x, weight, bias), shape = inputs, inputs[0].shape[batched[0] : -1]
        rows = x.reshape(*x.shape[: batched[0]], math.prod(shape), x.shape[-1])
        out = dispatch(_SECOND_TURNED, rows, weight)
        out = out if bias is None else out + bias.unsqueeze(-2)
        return out.reshape(len(out), *shape, out.shape[-1])


_LINEAR = LinearOp()


@tensor_op(autocast=to_half)
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    shape, weights = input._array.shape, weight._array.shape
    if not shape or len(weights) not in (1, 2) or shape[-1] != weights[-1]:
        raise ShapeError(
            f"linear: an input of shape {shape} does not fit a weight of shape {weights}; "
            f"the input's last size must be the layer's in_features, but {mismatch(shape, (..., *weights[-1:]))}"
            if len(weights) in (1, 2)
            else f"linear: the weight of shape {weights} must have one or two axes"
        )
    if len(weights) == 1 or input._is_sparse or (bias is not None and bias._array.shape != weights[:1]):
        out = matmul(input, weight, transpose_b=True)
        return out if bias is None else out + bias
    return dispatch(_LINEAR, input, weight, bias)

"""The primitives that show the same memory under new strides, and their public functions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._dtypes import dtype
from .._errors import ShapeError
from .._graph import Batched, Grads, Inputs, Needs, Op, apply
from ..backends._interface import Array, Backend, Shape
from ._arguments import axis_of, integers
from ._convert import contiguous, detach
from ._creation import filled
from ._rules import aligned, any_leading_axes, linear_jvp

if TYPE_CHECKING:
    from .._tensor import Tensor


class Permute(Op):
    """The axes in another order."""

    name = "transpose"
    is_view = True
    jvp = linear_jvp

    def __init__(self, order: Sequence[int]) -> None:
        self.order = order

    def forward(self, backend: Backend, x: Array) -> Array:
        return x.transpose(self.order)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (apply(Permute(sorted(range(len(self.order)), key=self.order.__getitem__)), grad),)

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        return apply(Permute([0, *[axis + 1 for axis in self.order]]), *inputs)


def permute(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    """A view whose axis i is axis `dims[i]` of the input."""
    shape = input._array.shape
    named = integers("permute", order if dims is None else [dims])
    axes = [axis_of("permute", dim, shape) for dim in named]
    if sorted(axes) != list(range(len(shape))):
        raise ShapeError(f"permute: {named} must name each of the {len(shape)} axes of shape {shape} once")
    return apply(Permute(axes), input)


def transpose(input: Tensor, dim0: int | Sequence[int] | None = None, dim1: int | None = None) -> Tensor:
    """A view with two axes swapped, `transpose(x, 0, 1)`, or with all in a new order, `transpose(x, (0, 2, 1))`.

    With no dims, the order is reversed.
    """
    shape = input._array.shape
    order = list(range(len(shape)))
    if dim1 is None:
        if isinstance(dim0, int):
            raise TypeError(f"transpose: give two dims or a whole permutation, not just {dim0}")
        return apply(Permute(order[::-1]), input) if dim0 is None else permute(input, dim0)
    i, j = axis_of("transpose", dim0, shape), axis_of("transpose", dim1, shape)  # type: ignore[arg-type]
    if shape:
        order[i], order[j] = j, i
    return apply(Permute(order), input)


class Reshape(Op):
    """The same elements in row-major order, under a shape that the strides can express."""

    name = "reshape"
    is_view = True

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def forward(self, backend: Backend, x: Array) -> Array:
        return x.reshape(self.shape)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        shape = tuple(inputs[0].shape)
        return (apply(Reshape(shape), grad) if grad._array.flags.c_contiguous else reshape(grad, shape),)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        return reshape(tangents[0], self.shape)  # the tangent of an argument may have other strides

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        return apply(Reshape((len(inputs[0]), *self.shape)), *inputs)


def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None, copy: bool | None = None) -> Tensor:
    """The same elements in row-major order under a new shape, in which one size may be -1.

    It is a view where the strides allow, and else a copy. `copy=False` refuses to copy, and `copy=True` always does.
    """
    array, asked = input._array, integers("reshape", sizes if shape is None else [shape])
    new = asked
    if -1 in new and (known := -math.prod(new)) > 0:
        at = new.index(-1)
        new = (*new[:at], array.size // known, *new[at + 1 :])
    if math.prod(new) != array.size or (new and min(new) < 0):
        raise ShapeError(
            f"reshape: shape {asked} is invalid for the {array.size} elements of shape {array.shape}; "
            "the sizes must multiply to that, and one may be -1 if the others decide it"
        )
    if copy:
        input = input.clone().contiguous()
    elif not array.flags.c_contiguous:
        try:
            array.reshape(new, copy=False)
        except ValueError:
            if copy is not None:
                raise ShapeError(
                    f"view: shape {array.shape} with strides {input.stride()} cannot be seen as {new} without "
                    "a copy; use reshape(), or call contiguous() first"
                ) from None
            input = contiguous(input)
    return apply(Reshape(new), input)


class Reinterpret(Op):
    """The same bytes as another dtype."""

    name = "view"
    is_view = True
    differentiable = 0
    batch = any_leading_axes

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype

    def forward(self, backend: Backend, x: Array) -> Array:
        return x.view(self.dtype)


def view(input: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """`reshape` that never copies. Given a dtype, the same bytes read as that dtype, cut off from the graph."""
    if len(sizes) == 1 and type(sizes[0]) is dtype:
        try:
            return detach(apply(Reinterpret(sizes[0]._numpy), input))
        except ValueError:
            raise ShapeError(
                f"view: {input.dtype} of shape {input.shape} and strides {input.stride()} cannot be seen as "
                f"{sizes[0]}; the last axis must be contiguous and hold a whole number of the new elements"
            ) from None
    return reshape(input, *sizes, shape=size, copy=False)


class Expand(Op):
    """Broadcasting, by strides of zero."""

    name = "expand"
    is_view = True
    jvp = linear_jvp

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def forward(self, backend: Backend, x: Array) -> Array:
        return backend.broadcast(x, self.shape)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (grad,)  # the engine sums it back

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        return apply(Expand((len(inputs[0]), *self.shape)), aligned(inputs[0], len(self.shape)))


def expand(input: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """A view that repeats axes of size 1 and adds leading ones. A size of -1 keeps the axis as it is."""
    old, asked = input._array.shape, integers("expand", sizes if size is None else [size])
    added = len(asked) - len(old)
    new = asked[:added] + tuple([was if n == -1 else n for was, n in zip(old, asked[added:])])
    if added < 0 or (new and min(new) < 0) or any(was not in (1, n) for was, n in zip(old, new[added:])):
        raise ShapeError(f"expand: cannot expand shape {old} to {asked}; only axes of size 1 grow, and new ones lead")
    return apply(Expand(new), input)


class Slice(Op):
    """Basic indexing: integers, slices and None."""

    name = "slice"
    is_view = True
    jvp = linear_jvp

    def __init__(self, key: Sequence[Any]) -> None:
        self.key = key

    def forward(self, backend: Backend, x: Array) -> Array:
        return x[(*self.key, ...)]  # without the ellipsis NumPy copies a single element out

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        shape = inputs[0].shape
        if grad._array.size == math.prod(shape) and not any(type(part) is slice and part.step for part in self.key):
            return (reshape(grad, shape),)  # it only added or dropped axes of size 1
        whole = filled(shape, 0, grad.dtype, grad._backend)
        apply(self, whole).copy_(grad)
        return (whole,)

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        return apply(Slice((slice(None), *self.key)), *inputs)


def along(axis: int, index: slice | int) -> Slice:
    """The op for `x[:, ..., :, index]`, with `index` at `axis`."""
    return Slice((slice(None),) * axis + (index,))

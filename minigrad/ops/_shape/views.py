"""The primitives that show the same memory under new strides, and their public functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._base import dtypes
from ..._base.errors import ShapeError
from ..._core import Batched, Grads, Inputs, Needs, Op, dispatch
from ...backends._interface import Array, Backend, Shape
from .._arguments import Dims, axes_of, axis_of, integers
from .._conversion import clone, contiguous, contiguous_format, detach, widened
from .._creation import filled
from .._declare import tensor_op
from .._rules import aligned, any_leading_axes, linear_jvp, next_axis

if TYPE_CHECKING:
    from ..._tensor import Tensor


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
        return (dispatch(Permute(sorted(range(len(self.order)), key=self.order.__getitem__)), grad),)

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        return dispatch(Permute([0, *[axis + 1 for axis in self.order]]), *inputs)


# A model asks for the same few views again and again, and checking a request takes longer than the view.
_remembered = functools.lru_cache(1024)


@_remembered
def _permutation(shape: Shape, dims: Shape) -> Permute:
    axes = [axis_of("permute", dim, shape) for dim in dims]
    if sorted(axes) != list(range(len(shape))):
        raise ShapeError(f"permute: {dims} must name each of the {len(shape)} axes of shape {shape} once")
    return Permute(axes)


@_remembered
def _swap(shape: Shape, dim0: int, dim1: int) -> Permute:
    order, i, j = list(range(len(shape))), axis_of("transpose", dim0, shape), axis_of("transpose", dim1, shape)
    if shape:
        order[i], order[j] = j, i
    return Permute(order)


@tensor_op()
def permute(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    """A view whose axis i is axis `dims[i]` of the input."""
    return dispatch(_permutation(input._array.shape, integers("permute", order if dims is None else [dims])), input)


@tensor_op()
def transpose(input: Tensor, dim0: int | Sequence[int] | None = None, dim1: int | None = None) -> Tensor:
    """A view with two axes swapped, `transpose(x, 0, 1)`, or with all in a new order, `transpose(x, (0, 2, 1))`.

    With no dims, the order is reversed.
    """
    shape = input._array.shape
    if dim1 is None:
        if isinstance(dim0, int):
            raise TypeError(f"transpose: give two dims or a whole permutation, not just {dim0}")
        return dispatch(Permute([*range(len(shape))][::-1]), input) if dim0 is None else permute(input, dim0)
    if type(dim0) is not int or type(dim1) is not int:
        dim0, dim1 = axis_of("transpose", dim0, shape), axis_of("transpose", dim1, shape)  # type: ignore[arg-type]
    return dispatch(_swap(shape, dim0, dim1), input)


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
        return (dispatch(Reshape(shape), grad) if grad._array.flags.c_contiguous else reshape(grad, shape),)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        return reshape(tangents[0], self.shape)  # the tangent of an argument may have other strides

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        return dispatch(Reshape((len(inputs[0]), *self.shape)), *inputs)


@tensor_op()
def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None, copy: bool | None = None) -> Tensor:
    """The same elements in row-major order under a new shape, in which one size may be -1.

    It is a view where the strides allow, and else a copy. `copy=False` refuses to copy, and `copy=True` always does.
    """
    return _reshaped(input, integers("reshape", sizes if shape is None else [shape]), copy)


@_remembered
def _reshaping(shape: Shape, asked: Shape) -> Reshape:
    new, size = asked, math.prod(shape)
    if -1 in new and (known := -math.prod(new)) > 0:
        at = new.index(-1)
        new = (*new[:at], size // known, *new[at + 1 :])
    if math.prod(new) != size or (new and min(new) < 0):
        raise ShapeError(
            f"reshape: shape {asked} is invalid for the {size} elements of shape {shape}; "
            "the sizes must multiply to that, and one may be -1 if the others decide it"
        )
    return Reshape(new)


def _reshaped(input: Tensor, asked: Shape, copy: bool | None) -> Tensor:
    array = input._array
    op = _reshaping(array.shape, asked)
    if copy:
        input = clone(input, memory_format=contiguous_format)
    elif not array.flags.c_contiguous:
        try:
            array.reshape(op.shape, copy=False)
        except ValueError:
            if copy is not None:
                raise ShapeError(
                    f"view: shape {array.shape} with strides {input.stride()} cannot be seen as {op.shape} without "
                    "a copy; use reshape(), or call contiguous() first"
                ) from None
            input = contiguous(input)
    return dispatch(op, input)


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


def view(input: Tensor, *sizes: Any, size: Sequence[int] | None = None, dtype: Any = None) -> Tensor:
    """`reshape` that never copies. Given a dtype, the same bytes read as that dtype, cut off from the graph."""
    sizes = sizes if dtype is None else (*sizes, dtype)
    if len(sizes) == 1 and type(sizes[0]) is dtypes.dtype:
        try:
            return detach(dispatch(Reinterpret(sizes[0]._numpy), input))
        except ValueError:
            raise ShapeError(
                f"view: {input.dtype} of shape {input.shape} and strides {input.stride()} cannot be seen as "
                f"{sizes[0]}; the last axis must be contiguous and hold a whole number of the new elements"
            ) from None
    return _reshaped(input, integers("reshape", sizes if size is None else [size]), False)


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
        return dispatch(Expand((len(inputs[0]), *self.shape)), aligned(inputs[0], len(self.shape)))


@_remembered
def _expansion(old: Shape, asked: Shape) -> Expand:
    added = len(asked) - len(old)
    new = asked[:added] + tuple([was if n == -1 else n for was, n in zip(old, asked[added:])])
    if added < 0 or (new and min(new) < 0) or any(was not in (1, n) for was, n in zip(old, new[added:])):
        raise ShapeError(f"expand: cannot expand shape {old} to {asked}; only axes of size 1 grow, and new ones lead")
    return Expand(new)


def expand(input: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """A view that repeats axes of size 1 and adds leading ones. A size of -1 keeps the axis as it is."""
    return dispatch(_expansion(input._array.shape, integers("expand", sizes if size is None else [size])), input)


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
        if grad._array.size == math.prod(shape):  # it only added or dropped axes of size 1, and reversed others
            kept = [part for part in self.key if part is None or type(part) is slice]
            if -1 in (steps := [-1 if part and (part.step or 1) < 0 else 1 for part in kept]):
                grad = dispatch(Slice([slice(None, None, step) for step in steps]), grad)
            return (reshape(grad, shape),)
        whole = filled(shape, 0, grad.dtype, grad._backend)
        dispatch(self, whole).copy_(grad)
        return (whole,)

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        return dispatch(Slice((slice(None), *self.key)), *inputs)


def along(axis: int, index: slice | int) -> Slice:
    """The op for `x[:, ..., :, index]`, with `index` at `axis`."""
    return Slice((slice(None),) * axis + (index,))


@tensor_op()
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new axis of size 1 at `dim`."""
    shape = input._array.shape
    axis = axis_of("unsqueeze", dim, shape, extra=1)
    return dispatch(Reshape((*shape[:axis], 1, *shape[axis:])), input)


@tensor_op()
def squeeze(input: Tensor, dim: Dims = None) -> Tensor:
    """A view without the axes of size 1: all of them, or those among `dim`."""
    shape = input._array.shape
    if type(dim) is int and shape:
        axis = axis_of("squeeze", dim, shape)
        return dispatch(Reshape(shape[:axis] + shape[axis + 1 :] if shape[axis] == 1 else shape), input)
    axes = axes_of("squeeze", dim, shape, empty_is_all=False)
    return dispatch(Reshape(tuple(n for axis, n in enumerate(shape) if n != 1 or axis not in axes)), input)


@tensor_op()
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """The axes from `start_dim` to `end_dim`, merged into one."""
    shape = input._array.shape
    first, last = axis_of("flatten", start_dim, shape), axis_of("flatten", end_dim, shape)
    if first > last:
        raise ShapeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim} in shape {shape}")
    return _reshaped(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]), None)


@_remembered
def _move(shape: Shape, source: Shape, destination: Shape) -> Permute:
    old, new = ([axis_of("movedim", dim, shape) for dim in dims] for dims in (source, destination))
    if not len(old) == len(new) == len(set(old)) == len(set(new)):
        raise ShapeError(f"movedim: {source} and {destination} must name equally many axes of shape {shape}, each once")
    order = [axis for axis in range(len(shape)) if axis not in old]
    for place, axis in sorted(zip(new, old)):
        order.insert(place, axis)
    return Permute(order if shape else [])


@tensor_op()
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """A view with the `source` axes at `destination`, and the others in their old order."""
    moves = integers("movedim", [source]), integers("movedim", [destination])
    return dispatch(_move(input._array.shape, *moves), input)


@tensor_op()
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """A view of `input` broadcast to a shape."""
    return expand(input, size)


@tensor_op()
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` elements along `dim`, from `start` on."""
    shape = input._array.shape
    axis = axis_of("narrow", dim, shape)
    start, length = integers("narrow", [start, length])
    if not shape or length < 0 or start < -shape[axis] or start + (start < 0) * shape[axis] + length > shape[axis]:
        raise ShapeError(f"narrow: {length} elements from {start} on do not lie within dim {dim} of shape {shape}")
    start += (start < 0) * shape[axis]
    return dispatch(along(axis, slice(start, start + length)), input)


class Windows(Op):
    """Runs of `size` elements, `step` apart along an axis, each along a new last axis."""

    name = "windows"
    is_view = True
    jvp, batch = linear_jvp, next_axis

    def __init__(self, axis: int, size: int, step: int) -> None:
        self.axis, self.size, self.step = axis, size, step

    def forward(self, backend: Backend, x: Array) -> Array:
        shape, strides = [*x.shape, self.size], [*x.strides, x.strides[self.axis]]
        shape[self.axis] = (x.shape[self.axis] - self.size) // self.step + 1
        strides[self.axis] *= self.step if shape[self.axis] > 1 else 1
        return backend.restride(x, 0, tuple(shape), tuple(strides), x.dtype)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        axis, size, step, count = self.axis, self.size, self.step, grad.shape[self.axis]
        whole = widened(filled(inputs[0].shape, 0, grad.dtype, grad._backend))
        # Overlapping windows cannot be added at once. So take one window at a time, or `step` places of them all.
        if count * step < size:
            for index in range(count):
                narrow(whole, axis, index * step, size).add_(movedim(grad.select(axis, index), -1, axis))
            return (whole,)
        for start in range(0, size, step):
            width = min(step, size - start)
            covered = narrow(whole, axis, start, (count - 1) * step + width)
            dispatch(Windows(axis, width, step), covered).add_(narrow(grad, -1, start, width))
        return (whole,)


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of windows of `size` elements, `step` apart along an axis, each along a new last axis."""
    x, axis = input if input.ndim else unsqueeze(input, 0), axis_of("unfold", dimension, input.shape)
    size, step = integers("unfold", [size, step])
    if not 0 <= size <= x.shape[axis] or step < 1:
        raise ShapeError(f"unfold: windows of {size}, {step} apart, do not fit dim {dimension} of shape {input.shape}")
    windows = dispatch(Windows(axis, size, step), x)
    return windows if input.ndim else windows[0]

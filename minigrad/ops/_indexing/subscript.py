"""Reading and writing with square brackets, by PyTorch's rule: integers and slices apply first, then arrays."""

from __future__ import annotations

import bisect
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._base import dtypes
from ..._base.dtypes import INTEGER
from ..._base.errors import DTypeError, ShapeError
from ..._base.lacking import package_name
from ..._core import Batched, Grads, Inputs, Needs, Op, dispatch, graph_break, is_tensor, modes, node_of, wrap
from ..._core.dispatch_modes import active_modes
from ..._core.interpreters import Picked, innermost
from ..._core.tracers import active_interpreters
from ..._core.views import View
from ...backends import _axis_kernels as kernels
from ...backends._interface import Array, Backend, Shape
from .._arguments import axis_of, broadcast
from .._conversion import cast, move
from .._creation import as_number, count, filled, number_for, tensor
from .._declare import tensor_op
from .._fused import Fused
from .._inplace import check_fits, copy_
from .._rules import aligned, all_aligned, linear_jvp
from .._shape.join import stack
from .._shape.views import Permute, Reshape, Slice

if TYPE_CHECKING:
    from ..._tensor import Tensor

_ALL = slice(None)
_FIXED = {int, type(None)}
_BASIC = {*_FIXED, slice}
_INT64 = np.dtype(np.int64)
_new = object.__new__


class Take(Op):
    """(x, *indices): consecutive axes of `x`, from `axis` on, indexed by integer tensors that broadcast."""

    name = "index"
    jvp = linear_jvp

    def __init__(self, axis: int, indices: int) -> None:
        self.axis, self.indices = axis, indices
        self.reads = (range(1, 1 + indices),)

    def forward(self, backend: Backend, x: Array, *indices: Array) -> Array:
        return backend.take(x, self.axis, indices)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        zeros = filled(inputs[0].shape, 0, grad.dtype, grad._backend)
        return (dispatch(Put(self.axis, self.indices, accumulate=True), zeros, grad, *inputs[1:]),)

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        x, axis = inputs[0], self.axis
        if not any(batched[1:]):
            return dispatch(Take(axis + 1, self.indices), *inputs)
        indices = all_aligned(inputs[1:], batched[1:])
        if batched[0]:
            x, indices = _index_samples(x, axis, indices)
        return dispatch(Take(axis, len(indices)), x, *indices).movedim(axis, 0).contiguous()


def _index_samples(x: Tensor, axis: int, indices: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Make the batch of `x` one more indexed axis, so that each sample meets its own indices."""
    samples = aligned(count(len(x), x._backend), max(index.ndim for index in indices) - 1)
    return x.movedim(0, axis), [samples, *indices]


class Put(Op):
    """(target, values, *indices): write or add values, of the target's dtype, at the places that `Take` reads."""

    name = "index_put_"
    writes = 1

    def __init__(self, axis: int, indices: int, accumulate: bool) -> None:
        self.axis, self.indices, self.accumulate = axis, indices, accumulate
        self.reads = (range(2, 2 + indices),) * 2

    def forward(self, backend: Backend, target: Array, values: Array, *indices: Array) -> None:
        backend.put(target, self.axis, indices, values, self.accumulate)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        indices, backend = inputs[2:], grad._backend
        taken = dispatch(Take(self.axis, self.indices), grad, *indices) if needs[1] else None
        if self.accumulate:
            return grad, taken
        if taken is not None:  # of several writes to one place, only the one that stayed has a gradient
            shape, end = broadcast(self.name, *[index.shape for index in indices]), self.axis + self.indices
            turn = count(math.prod(shape), backend).reshape(shape)
            last = filled(grad.shape[self.axis : end], 0, turn.dtype, backend)
            dispatch(Put(0, self.indices, accumulate=False), last, turn, *indices)
            stayed = dispatch(Take(0, self.indices), last, *indices) == turn
            taken = taken.where(stayed.reshape(shape + (1,) * (grad.ndim - end)), 0)
        return dispatch(self, grad.clone(), grad.new_zeros(()), *indices) if needs[0] else None, taken

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        target, values = tangents[:2]
        return dispatch(self, target, target.new_zeros(()) if values is None else values, *inputs[2:])

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        target, values, *indices = inputs
        picked = max(index.ndim - has_axis for index, has_axis in zip(indices, batched[2:]))
        values = aligned(values if batched[1] else values[None], target.ndim - 1 - self.indices + picked)
        if not any(batched[2:]):
            return dispatch(Put(self.axis + 1, self.indices, self.accumulate), target, values, *indices)
        target, indices = _index_samples(target, self.axis, all_aligned(indices, batched[2:]))
        return dispatch(Put(self.axis, len(indices), self.accumulate), target, values.movedim(0, self.axis), *indices)


class Nonzero(Op):
    """The indices of the elements that are not zero: a tensor for each axis."""

    name = "nonzero"
    differentiable = 0

    def forward(self, backend: Backend, x: Array) -> tuple[Array, ...]:
        return tuple(backend.xp.nonzero(x))

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        raise ShapeError(
            "vmap: nonzero, or a mask as an index, would give each sample a shape of its own; "
            "use where() or masked_fill()"
        )


@tensor_op()
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the elements that are not zero: a row for each element, or a tensor for each axis."""
    graph_break("a shape that depends on data (nonzero, a mask as an index)", "use where() or masked_fill()")
    indices = dispatch(Nonzero(), input.bool() if input.ndim else input.bool().reshape(1))
    return indices if as_tuple else stack(indices, 1)[:, : input.ndim]


def _read_item(item: Any) -> Any:
    """One part of a key as None, an ellipsis, a slice, an int, or a tensor of integers or bool."""
    is_array = hasattr(item, "__array__") and not (is_tensor(item) or isinstance(item, np.generic))  # a Series too
    if is_array or isinstance(item, (list, tuple, range, bool, np.bool_)):
        item = tensor(item, device="cpu")
        truncates = item.dtype.is_floating_point and package_name() == "torch"  # as PyTorch does to what is no tensor
        item = item.long() if truncates or not (item.numel() or item.dtype is dtypes.bool) else item
    if not is_tensor(item):
        if item is None or item is ... or type(item) is slice:
            return item
        if hasattr(item, "__index__"):
            return operator.index(item)
    elif item.dtype is dtypes.uint8:
        if package_name() == "torch":  # the program was written for PyTorch, so it means what it does there
            return item.bool()
        raise IndexError("index: uint8 could mean a mask or positions; convert with .bool() or .long()")
    elif not item.dtype._differentiable:
        one_number = not (item.ndim or item.dtype is dtypes.bool or (active_interpreters and innermost([item])))
        return int(item) if one_number else item
    got = item.dtype if is_tensor(item) else type(item).__name__
    raise IndexError(f"index: expected integers, slices, None, ... or tensors of integers or bool, got {got}")


def _is_mask(item: Any) -> bool:
    return is_tensor(item) and item.dtype is dtypes.bool


def _plain_key(shape: Shape, key: Any) -> Slice | None:
    """The op for a valid key of plain integers, slices of those, None and `...`: a quicker `_read_key` for most."""
    items, axis = key if type(key) is tuple else (key,), 0
    for place, item in enumerate(items):
        if (kind := type(item)) is slice:
            if type(item.start) not in _FIXED or type(item.stop) not in _FIXED or type(item.step) not in _FIXED:
                return None
            axis += 1
        elif kind is int and axis < len(shape) and -shape[axis] <= item < shape[axis]:
            axis += 1
        elif item is ... and _BASIC.issuperset(map(type, rest := items[place + 1 :])):
            spare = len(shape) - axis - len(rest) + rest.count(None)
            return _plain_key(shape, items[:place] + (_ALL,) * spare + rest)
        elif item is not None:
            return None
    return Slice(items) if axis <= len(shape) else None


def _plain_indices(x: Tensor, key: Any) -> Sequence[Tensor]:
    """The key, if it is only int64 tensors of one shape for the leading axes, as in `x[rows]` or `x[rows, labels]`."""
    items = key if type(key) is tuple else (key,)
    for item in items:
        if not is_tensor(item) or item._backend is not x._backend or item._array.dtype != _INT64:
            return ()
        if not item._array.ndim or item._array.shape != items[0]._array.shape:
            return ()
    return items if len(items) <= x._array.ndim else ()


def _read_key(x: Tensor, key: Any) -> tuple[Slice, dict[int, Tensor]]:
    """The basic part of a key, and its tensors by the first axis that each indexes after that part."""
    shape = x._array.shape
    if type(key) is list:
        if any(item is None or item is ... or type(item) is slice for item in key):
            key = tuple(key)
        elif len(key) <= len(shape) and any(isinstance(i, Sequence | np.ndarray) or is_tensor(i) for i in key):
            if package_name() != "torch":
                raise IndexError(
                    "index: a list of sequences or tensors means an index for each axis in PyTorch but one index in "
                    "NumPy; write x[tuple(key)] for the first, or join them with minigrad.tensor or stack for the "
                    "second"
                )
            key = tuple(key)
    items = [
        item if type(item) in (int, slice) else _read_item(item) for item in (key if isinstance(key, tuple) else [key])
    ]
    used = sum([0 if item is None or item is ... else item.ndim if _is_mask(item) else 1 for item in items])
    if used > len(shape):
        raise IndexError(f"index: {used} indices are too many for shape {shape}")
    basic: list[Any] = []
    tensors, axis, dropped, spare = {}, 0, 0, len(shape) - used
    for item in items:
        parts: Sequence[Any] = [item]
        if type(item) is int:
            if not -shape[axis] <= item < shape[axis]:
                raise IndexError(f"index: {item} is out of range for dim {axis} of shape {shape}")
            dropped += 1
        elif type(item) is slice:
            if not {type(item.start), type(item.stop), type(item.step)} <= _FIXED:
                # The op outlives this call, and a bound that is a tensor may be written before backward.
                parts = [slice(*[n if n is None else operator.index(n) for n in (item.start, item.stop, item.step)])]
        elif item is ...:
            parts, spare = [_ALL] * spare, 0
        elif is_tensor(item):
            tensors[len(basic) - dropped] = move(item, x._backend)
            parts = ([_ALL] * item.ndim or [None]) if _is_mask(item) else [_ALL]
            if _is_mask(item) and item.shape != shape[axis : axis + item.ndim]:
                raise IndexError(f"index: a mask of shape {item.shape} does not match shape {shape} from dim {axis} on")
        basic += parts
        axis += len(parts) - parts.count(None)
    return Slice(basic), tensors


def _gather_axes(x: Tensor, tensors: dict[int, Tensor]) -> tuple[Tensor, int, list[Tensor], Shape]:
    """A view in which the indexed axes are consecutive, the first of them, their indices, and the shape picked."""
    by_axis: dict[int, Tensor] = {}
    for axis, item in tensors.items():
        by_axis.update(enumerate(nonzero(item, as_tuple=True) if _is_mask(item) else [item], axis))
    axes, indices = list(by_axis), list(by_axis.values())
    first = axes[0]
    if axes[-1] - first >= len(axes):
        others = [axis for axis in range(x.ndim) if axis not in by_axis]
        # Arrays that lie apart go to the front. A 0-d index, which only vmap leaves here, counts as an integer.
        places = {bisect.bisect(others, axis) for axis in axes if by_axis[axis].ndim}
        first = places.pop() if len(places) == 1 else 0
        x = dispatch(Permute(others[:first] + axes + others[first:]), x)
    try:
        picked = broadcast("index", *[index._array.shape for index in indices])
    except ValueError as error:
        raise IndexError(*error.args) from None
    shape = x._array.shape
    return x, first, indices, (*shape[:first], *picked, *shape[first + len(axes) :])


class _RowsView(View):
    """A view of a row or a run of rows that makes its op only if asked: a data set's samples hardly ever are."""

    __slots__ = ("key",)
    key: int | slice

    def __getattr__(self, name: str) -> Any:
        if name != "steps":
            raise AttributeError(name)
        self.steps = None, Slice((self.key,))
        return self.steps


def getitem(input: Tensor, key: Any) -> Tensor:
    """`input[key]`: a view, unless the key holds tensors, arrays or lists."""
    array, kind = input._array, type(key)
    if kind is np.int64:
        key, kind = int(key), int
    if array.ndim and (
        -(length := array.shape[0]) <= key < length
        if kind is int
        else kind is slice and type(key.start) is type(key.stop) is int and key.step is None
    ):
        source = input._view
        if active_modes or active_interpreters or (node_of(input) if source else input._node):
            return dispatch(Slice((key,)), input)
        # With nothing to record or intercept, this is what `dispatch` would do, in a third of the time.
        out = wrap(array[key, ...], input._backend, version := input._version)
        if source:
            out._view = View(input, Slice((key,)))
        else:
            out._view = view = _new(_RowsView)
            view.base, view.memory, view.key = input, array, key
            view.tracked, view.count, view.parent = True, version.count, None
        return out
    if plain := _plain_key(array.shape, key):
        return dispatch(plain, input)
    if indices := _plain_indices(input, key):
        return dispatch(Take(0, len(indices)), input, *indices)
    covers = _is_mask(key) and key.ndim and key._array.shape == array.shape[: key.ndim]
    if covers and array.flags.c_contiguous and key._backend is input._backend:  # then one index serves for all axes
        return dispatch(Take(0, 1), input.flatten(0, key.ndim - 1), *nonzero(key.flatten(), as_tuple=True))
    basic, tensors = _read_key(input, key)
    if not tensors:
        return dispatch(basic, input)
    x = input if all(part is _ALL for part in basic.key) else dispatch(basic, input)
    x, axis, indices, _ = _gather_axes(x, tensors)
    out = dispatch(Take(axis, len(indices)), x, *indices)
    if active_interpreters and not any(index.ndim for index in indices) and (interpreter := innermost(indices)):
        interpreter.picked[out._version] = Picked(input._version, input._version.count)
    return out


def setitem(input: Tensor, key: Any, value: Any) -> None:
    """`input[key] = value`. Where an index repeats, the last value stays."""
    if plain := _plain_key(input._array.shape, key):
        target, tensors = dispatch(plain, input), {}
    elif indices := _plain_indices(input, key):
        target, tensors = input, dict(enumerate(indices))
    else:
        basic, tensors = _read_key(input, key)
        target = dispatch(basic, input)
    if isinstance(value, list | tuple | np.ndarray):
        value = tensor(value, dtype=input.dtype, device=input.device)
    if is_tensor(value):
        for interpreter in modes.transforms if active_interpreters else ():
            if (copy := interpreter.picked.get(value._version)) and copy.source is input._version:  # as in `x[i] += 1`
                interpreter.picked[value._version] = copy._replace(assigned=value._version.count)
        value = cast(move(value, input._backend), input.dtype)
    elif not tensors:
        copy_(target, number_for("index_put_", as_number("index_put_", value), input.dtype))
        return
    else:
        value = filled((), number_for("index_put_", as_number("index_put_", value), input.dtype), input.dtype,
                       input._backend)  # fmt: skip
    if not tensors:
        copy_(target, _fitted(value, target._array.shape))
        return
    (axis, mask), *others = tensors.items()
    if not others and not value.ndim and _is_mask(mask) and mask.ndim:  # needs no count of the mask, so no wait
        target.masked_fill_(mask.reshape(mask.shape + (1,) * (target.ndim - axis - mask.ndim)), value)
        return
    target, axis, indices, picked = _gather_axes(target, tensors)
    dispatch(Put(axis, len(indices), accumulate=False), target, _fitted(value, picked), *indices)


def _fitted(value: Tensor, shape: Shape) -> Tensor:
    if value._array.shape in (shape, ()):
        return value
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = value.squeeze(0)
    check_fits("index_put_", value.shape, shape)
    return value


def coordinates(name: str, x: Tensor, dim: int, index: Tensor) -> list[Tensor]:
    """An index for each axis of `x`: `index` itself along `dim`, and each element's own place along the others."""
    shape, picked = x._array.shape, index._array.shape
    axis = axis_of(name, dim, shape)
    if index.dtype._kind != INTEGER:
        raise DTypeError(f"{name}: the index must hold integers, got {index.dtype}; convert it with .long()")
    longer = [i for i, (n, m) in enumerate(zip(picked, shape)) if n > m and i != axis]
    if longer or len(picked) != len(shape):
        raise ShapeError(
            f"{name}: an index of shape {index.shape} must have as many axes as shape {x.shape}, "
            f"and be no longer except in dim {dim}" + "".join(f"; its dim {i} is too long" for i in longer)
        )
    return [
        index if i == axis else dispatch(Reshape((n, *[1] * (len(shape) - 1 - i))), count(n, x._backend))
        for i, n in enumerate(picked)
    ]


class Gather(Fused):
    """(x, index): `Take` at the `coordinates` of an index."""

    axis: int
    kernel, backward_kernel = kernels.gather, kernels.gather_backward
    floats, reads, first_order_only = 1, ((1,),), False

    def has_kernel(self, backend: Backend, inputs: Inputs) -> bool:
        x, index, axis = inputs[0]._array, inputs[1]._array, self.axis
        alike = x.shape[:axis] == index.shape[:axis] and x.shape[axis + 1 :] == index.shape[axis + 1 :]
        # `Take` reads a strided tensor where it lies, and moves whole rows for an expanded index.
        is_dense = x.flags.c_contiguous and index.flags.c_contiguous and x.ndim == index.ndim
        return bool(alike and is_dense and index.size and index.dtype == _INT64) and super().has_kernel(backend, inputs)

    def decompose(self, x: Tensor, index: Tensor) -> Tensor:
        return dispatch(Take(0, x.ndim), x, *coordinates("gather", x, self.axis, index))

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        shape, index = inputs[0].shape, inputs[1]
        if self.backward_is_plain():
            return (self.backward(grad, index, static=(self.axis, shape[self.axis])),)
        zeros = filled(shape, 0, grad.dtype, grad._backend)
        places = coordinates("gather", zeros, self.axis, index)
        return (dispatch(Put(0, len(shape), accumulate=True), zeros, grad, *places),)


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """`minigrad.gather` without its check for negative indices, for ops that made the indices themselves."""
    if input._array.ndim and index._array.ndim:
        return dispatch(Gather(axis_of("gather", dim, input._array.shape)), input, index)
    out = gather(input if input.ndim else input.reshape(1), dim, index if index.ndim else index.reshape(1))
    return out if index.ndim else out.reshape(())

"""Selecting and scattering by tensors of indices or masks. Unlike square brackets, most refuse a negative index."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..._base import dtypes
from ..._base.errors import DTypeError, ShapeError, mismatch
from ..._core import Op, dispatch, is_tensor
from ..._core.dispatch_modes import active_modes
from ..._core.tracers import untraced
from ...backends._interface import Array, Backend
from .._arguments import axis_of, broadcast, kept_shape, length_of
from .._creation import as_number, filled, number_for
from .._declare import tensor_op
from .._pointwise.arithmetic import maximum
from .._pointwise.elementwise import Operand
from .._rules import any_leading_axes
from .._shape.join import cat
from . import subscript
from .subscript import Put, Take

if TYPE_CHECKING:
    from ..._tensor import Tensor


class Require(Op):
    """See `Backend.require`."""

    name = "require"
    has_effects = True
    differentiable = 0
    batch = any_leading_axes

    def __init__(self, error: Exception) -> None:
        self.error = error

    def forward(self, backend: Backend, holds: Array) -> None:
        backend.require(holds, self.error)


def require(condition: Tensor, error: Exception) -> None:
    """Raise `error` unless the condition holds everywhere, with no wait: a GPU raises it at its next read."""
    dispatch(Require(error), condition)


def check_index(name: str, index: Tensor) -> None:
    """Refuse anything but a tensor of integers."""
    if not is_tensor(index) or (index.dtype._kind != dtypes.INTEGER and index.numel()):
        got = index.dtype if is_tensor(index) else type(index).__name__
        raise DTypeError(f"{name}: expected a tensor of integers, got {got}; use minigrad.tensor or .long()")


@contextlib.contextmanager
def _in_range(name: str, x: Tensor, dim: int, index: Tensor) -> Iterator[Tensor]:
    """`index` with its negative elements moved out of range, so that using it fails with no wait for a GPU."""
    check_index(name, index)
    length = length_of(name, dim, x.shape)
    index = index.long()
    # An expanded index stays so, which lets a backend move whole rows. A trace must not depend on strides.
    expanded = 0 in index._array.strides and not active_modes
    distinct = index[tuple([slice(None if step else 1) for step in index._array.strides])] if expanded else index
    # Dropping the sign bit of -1 is quicker than a choice, but older ONNX has no op for it.
    places = distinct.where(distinct >= 0, length) if active_modes else maximum(distinct, -1) & ((1 << 63) - 1)
    try:
        yield places.expand(index.shape) if expanded else places
    except IndexError:
        index = untraced(index)
        wrong = index[(index < 0) | (index >= length)]
        if not wrong.numel():
            raise
        raise IndexError(
            f"{name}: index {int(wrong[0])} is out of range for dim {dim} of shape {x.shape}; use 0 to {length - 1}"
        ) from None


def _with_axis(x: Tensor) -> Tensor:
    return x if x.ndim else x.view(1)


def check_source(name: str, target: Tensor, source: Tensor) -> None:
    """Refuse values of another dtype than their target."""
    if source.dtype is not target.dtype:
        raise DTypeError(f"{name}: cannot write {source.dtype} into {target.dtype}; convert with .to(dtype)")


@tensor_op(planned=True)
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """`out[i][j] = input[index[i][j]][j]` for dim 0, and likewise for the others."""
    with _in_range("gather", input, dim, index) as places:
        return subscript.gather(input, dim, places) if index.numel() else input.flatten()[places]


@tensor_op(planned=True)
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather` in which the other axes broadcast. With no dim, both tensors are flattened."""
    if dim is None:
        return gather(input.flatten(), 0, indices.flatten())
    axis = axis_of("take_along_dim", dim, input.shape)
    if input.ndim != indices.ndim:
        raise ShapeError(f"take_along_dim: shapes {input.shape} and {indices.shape} must have equally many axes")
    shapes = [kept_shape(x.shape, [axis]) for x in (input, indices)]
    shape = [-1 if i == axis else n for i, n in enumerate(broadcast("take_along_dim", *shapes))]
    return subscript.gather(input.expand(shape), dim, indices.expand(shape))


@tensor_op()
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at places counted in row-major order."""
    check_index("take", index)
    return dispatch(Take(0, 1), input.flatten(), index.long())


def _as_vector(name: str, index: Tensor) -> Tensor:
    check_index(name, index)
    if index.ndim > 1:
        raise ShapeError(f"{name}: the index must be a vector, not of shape {index.shape}; flatten() it")
    return _with_axis(index).long()


@tensor_op()
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` that a vector of indices names."""
    with _in_range("index_select", input, dim, _as_vector("index_select", index)) as places:
        out = dispatch(Take(axis_of("index_select", dim, input.shape), 1), _with_axis(input), places)
    return out if input.ndim else out.reshape(())


@tensor_op()
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where `mask` holds. The two broadcast. It waits for a GPU."""
    if mask.dtype is not dtypes.bool:
        raise DTypeError(f"masked_select: the mask must be bool, got {mask.dtype}; compare it, or call .bool()")
    shape = broadcast("masked_select", input.shape, mask.shape)
    return input.expand(shape)[mask.expand(shape)]


@tensor_op()
def argwhere(input: Tensor) -> Tensor:
    """A row of indices for each element that is not zero. It waits for a GPU."""
    return input.nonzero()


def _scatter(name: str, target: Tensor, dim: int, index: Tensor, source: Operand, reduce: str | None) -> Tensor:
    x = _with_axis(target)
    with _in_range(name, x, dim, index) as places:
        if not places.numel():
            return target
        places = _with_axis(places)
        coordinates = subscript.coordinates(name, x, dim, places)
        if is_tensor(source):
            check_source(name, target, source := _with_axis(source))
            if source.ndim != places.ndim or any(n < m for n, m in zip(source.shape, places.shape)):
                raise ShapeError(f"{name}: src of shape {source.shape} must cover the index of shape {index.shape}")
            values = source if source.shape == places.shape else source[tuple(map(slice, places.shape))]
        else:
            values = filled((), number_for(name, as_number(name, source), x.dtype), x.dtype, x._backend)
        if reduce == "multiply":
            places, values = _running_products(dim, places, values.expand(places.shape))
            values, coordinates[dim] = values * subscript.gather(x, dim, places), places
        dispatch(Put(0, x.ndim, accumulate=reduce == "add"), x, values, *coordinates)
    return target


def _running_products(dim: int, places: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The places in order along `dim`, each with the product of its values so far. The last one written stays."""
    places, order = places.movedim(dim, 0).sort(0)
    values, reach = subscript.gather(values.movedim(dim, 0), 0, order), 1
    while reach < len(places):
        earlier = values[:-reach].where(places[reach:] == places[:-reach], values.new_ones(()))
        values, reach = cat([values[:reach], values[reach:] * earlier]), reach * 2
    return places.movedim(0, dim), values.movedim(0, dim)


def scatter_(
    input: Tensor, dim: int, index: Tensor, src: Operand | None = None, *, value: float | None = None,
    reduce: str | None = None,
) -> Tensor:  # fmt: skip
    """`input[index[i][j]][j] = src[i][j]` for dim 0, and likewise for the others. `src` may be one number."""
    source = value if src is None else src
    if source is None or (src is not None and value is not None):
        raise TypeError("scatter: give one of src and value")
    if reduce not in (None, "add", "multiply"):
        raise ValueError(f"scatter: reduce must be None, 'add' or 'multiply', got {reduce!r}")
    return _scatter("scatter", input, dim, index, source, reduce)


@tensor_op(planned=True)
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Operand | None = None, *, value: float | None = None,
    reduce: str | None = None,
) -> Tensor:  # fmt: skip
    """`scatter_` into a copy."""
    return scatter_(input.clone(), dim, index, src, value=value, reduce=reduce)


def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`input[index[i][j]][j] += src[i][j]` for dim 0, and likewise for the others. Repeated indices add up."""
    return _scatter("scatter_add", input, dim, index, src, "add")


@tensor_op(planned=True)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_add_` into a copy."""
    return scatter_add_(input.clone(), dim, index, src)


def _write_slices(name: str, target: Tensor, dim: int, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    x, index = _with_axis(target), _as_vector(name, index)
    axis = axis_of(name, dim, x.shape)
    check_source(name, target, source)
    if _with_axis(source).shape != (expected := (*x.shape[:axis], len(index), *x.shape[axis + 1 :])):
        raise ShapeError(
            f"{name}: the source must have shape {expected}, a slice for each index, not {source.shape}, "
            f"where {mismatch(source.shape, expected)}"
        )
    with _in_range(name, x, dim, index) as places:
        dispatch(Put(axis, 1, accumulate), x, _with_axis(source), places)
    return target


def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """Add `alpha` times slice i of `source` to slice `index[i]` along `dim`. Repeated indices add up."""
    source = source if alpha == 1 else source * source.new_full((), alpha)
    return _write_slices("index_add", input, dim, index, source, accumulate=True)


@tensor_op(planned=True)
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """`index_add_` into a copy."""
    return index_add_(input.clone(), dim, index, source, alpha=alpha)


def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Write slice i of `source` to slice `index[i]` along `dim`."""
    return _write_slices("index_copy", input, dim, index, source, accumulate=False)


@tensor_op(planned=True)
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`index_copy_` into a copy."""
    return index_copy_(input.clone(), dim, index, source)


def index_fill_(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """Set the slices along `dim` that a vector of indices names to one number."""
    if is_tensor(value) and value.ndim:
        raise ShapeError(f"index_fill: the value must be one number, not of shape {value.shape}; use index_copy")
    before = (slice(None),) * axis_of("index_fill", dim, input.shape)
    _with_axis(input)[*before, _as_vector("index_fill", index)] = value
    return input


@tensor_op()
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """`index_fill_` into a copy."""
    return index_fill_(input.clone(), dim, index, value)


def index_put_(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`input[indices] = values`. With `accumulate` the values are added, and repeated indices add up."""
    check_source("index_put_", input, values)
    if not accumulate:
        input[tuple(indices)] = values
        return input
    places = [part for i in indices for part in (i.nonzero(as_tuple=True) if i.dtype is dtypes.bool else [i])]
    picked = input.detach()[tuple(indices)].shape  # reading first checks the indices as square brackets do
    values, *places = (x.to(input.device) for x in (values.expand(picked), *places))
    return dispatch(Put(0, len(places), accumulate=True), input, values, *places)


@tensor_op()
def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`index_put_` into a copy."""
    return index_put_(input.clone(), indices, values, accumulate)

"""Rearranging, repeating and joining: composites of the views and `cat`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..._base.errors import DTypeError, ShapeError
from ..._core import dispatch, is_tensor
from .._arguments import Dims, axes_of, axis_of, broadcast, integers, sizes
from .._conversion import clone, contiguous_format, preserve_format
from .._creation import count
from .._declare import tensor_op
from .._indexing.scatter import check_index, require
from .._indexing.subscript import Take
from .._sort import searchsorted
from .join import Cat, Split, cat, cut
from .views import Expand, Permute, Reshape, Slice, along

if TYPE_CHECKING:
    from ..._tensor import Tensor


def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`view` with the shape of `other`."""
    return input.view(other._array.shape)


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape` with the shape of `other`."""
    return input.reshape(other._array.shape)


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand` with the shape of `other`."""
    return input.expand(other._array.shape)


@tensor_op()
def ravel(input: Tensor) -> Tensor:
    """The elements along one contiguous axis."""
    return input.contiguous().view(-1)


@tensor_op()
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix. With fewer axes, the same values."""
    if (ndim := input._array.ndim) > 2:
        raise ShapeError(f"t: shape {input.shape} has more than two axes; use transpose(dim0, dim1) or .mT")
    return dispatch(Permute([1, 0][2 - ndim :]), input)


@tensor_op()
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """A view with two axes swapped."""
    return input.transpose(axis0, axis1)


@tensor_op()
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of one slice along `dim`, without that axis."""
    return input[(slice(None),) * axis_of("select", dim, input._array.shape) + integers("select", [index])]


@tensor_op()
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """A view with one axis split into several, of which one size may be -1."""
    shape, parts = input._array.shape, integers("unflatten", [sizes])
    axis = axis_of("unflatten", dim, shape)
    if shape and parts.count(-1) == 1 and (known := -math.prod(parts)) > 0:
        parts = tuple(shape[axis] // known if n == -1 else n for n in parts)
    if not shape or min(parts, default=-1) < 0 or math.prod(parts) != shape[axis]:
        raise ShapeError(f"unflatten: sizes {tuple(sizes)} must multiply to the size of dim {dim} of shape {shape}")
    return input.view(*shape[:axis], *parts, *shape[axis + 1 :])


@functools.lru_cache(256)
def _repetition(shape: tuple[int, ...], counts: tuple[int, ...]) -> tuple[Reshape, Expand, Reshape]:
    """The views before and after the copy: each axis gets one in front of it, which grows and then merges with it."""
    pairs = list(zip(counts, (1,) * (len(counts) - len(shape)) + shape))
    apart, spread = tuple([n for _, size in pairs for n in (1, size)]), tuple([n for pair in pairs for n in pair])
    return Reshape(apart), Expand(spread), Reshape(tuple(map(math.prod, pairs)))


@tensor_op(planned="linear")
def repeat(input: Tensor, *times: Any, repeats: Sequence[int] | None = None) -> Tensor:
    """Copies of the whole tensor, so many along each axis. Extra counts add leading axes."""
    counts = sizes("repeat", times if repeats is None else [repeats])
    if len(counts) < len(shape := input._array.shape):
        raise ShapeError(f"repeat: {counts} needs a count for each axis of shape {shape}; or use tile")
    apart, spread, joined = _repetition(shape, counts)
    return dispatch(joined, clone(dispatch(spread, dispatch(apart, input)), memory_format=contiguous_format))


@tensor_op()
def tile(input: Tensor, *times: Any, dims: Sequence[int] | None = None) -> Tensor:
    """`repeat`, in which missing leading counts are 1."""
    counts = sizes("tile", times if dims is None else [dims])
    return repeat(input, (1,) * (input.ndim - len(counts)) + counts)


@tensor_op()
def repeat_interleave(
    input: Tensor, repeats: Tensor | int | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Each slice along `dim`, or each element, so many times in a row. With one argument, `i` comes `input[i]` times.

    A tensor of counts waits for a GPU unless `output_size` gives their sum.
    """
    name = "repeat_interleave"
    if repeats is None:
        input, repeats = count(input.numel(), input._backend).to(input.dtype), input
    x = input.flatten() if dim is None else atleast_1d(input)
    shape, axis = x.shape, axis_of(name, dim or 0, x.shape)
    if is_tensor(repeats):
        check_index(name, repeats)
        if repeats.shape not in ((), (1,), (shape[axis],)):
            raise ShapeError(f"{name}: expected one count or {shape[axis]} of them, got shape {repeats.shape}")
        counts = repeats.expand(shape[axis])
        total = int(counts.sum()) if output_size is None else output_size
        valid = (counts >= 0).all() & (counts.sum() == total)
        require(valid, ShapeError(f"{name}: the counts cannot be negative, and must sum to any output_size"))
        return dispatch(Take(axis, 1), x, searchsorted(counts.cumsum(0), count(total, x._backend), right=True))
    (times,) = sizes(name, [repeats])
    if output_size not in (None, total := shape[axis] * times):
        raise ShapeError(f"{name}: output_size is {output_size}, but the result has {total} slices")
    return _spread(x, axis, times)


@tensor_op(planned="linear")
def _spread(x: Tensor, axis: int, times: int) -> Tensor:
    before, length, after = x._array.shape[:axis], x._array.shape[axis], x._array.shape[axis + 1 :]
    spread = x.unsqueeze(axis + 1).expand(*before, length, times, *after)
    return spread.reshape(*before, length * times, *after, copy=True)


@functools.lru_cache(256)
def _reversal(shape: tuple[int, ...], dims: tuple[int, ...]) -> Slice:
    chosen = axes_of("flip", dims, shape, empty_is_all=False)
    return Slice([slice(None, None, -1 if axis in chosen else 1) for axis in range(len(shape))])


@tensor_op()
def flip(input: Tensor, *axes: Any, dims: Dims = None) -> Tensor:
    """A copy with the elements in reverse order along `dims`."""
    backwards = dispatch(_reversal(input._array.shape, integers("flip", axes or [dims])), input)
    return clone(backwards, memory_format=contiguous_format if input._array.flags.c_contiguous else preserve_format)


@tensor_op()
def fliplr(input: Tensor) -> Tensor:
    """`flip` along dim 1."""
    if input.ndim < 2:
        raise ShapeError(f"fliplr: expected at least two axes, got shape {input.shape}")
    return flip(input, 1)


@tensor_op()
def flipud(input: Tensor) -> Tensor:
    """`flip` along dim 0."""
    if not input.ndim:
        raise ShapeError("flipud: a 0-d tensor has no axis to flip")
    return flip(input, 0)


@tensor_op(planned="linear")
def roll(input: Tensor, shifts: int | Sequence[int], dims: Dims = None) -> Tensor:
    """The elements moved on along `dims`, or in row-major order. Those that fall off the end come back at the start."""
    steps, axes = integers("roll", [shifts]), integers("roll", [() if dims is None else dims])
    if len(steps) != max(len(axes), 1):
        raise ShapeError(f"roll: shifts {steps} and dims {axes} must be equally many")
    x = input if axes and input._array.ndim else input.flatten()
    for step, dim in zip(steps, axes or [0]):
        axis = axis_of("roll", dim, x._array.shape)
        moved = step % max(length := x._array.shape[axis], 1)
        head, tail = dispatch(cut(Split, axis, (length - moved, moved)), x)
        x = dispatch(Cat(axis, (moved, length - moved)), tail, head)
    return x if x._array.ndim == input._array.ndim else x.reshape(input.shape)


@tensor_op()
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned by `k` quarters, from the first of two axes toward the second."""
    if input.ndim < 2 or len(axes_of("rot90", dims, input.shape)) != 2 or not dims:
        raise ShapeError(f"rot90: dims {dims} must name two axes of shape {input.shape}")
    flipped = flip(input, ((), dims[1], dims, dims[0])[k % 4])
    return flipped.transpose(*dims) if k % 2 else flipped


def broadcast_shapes(*shapes: Sequence[int] | int) -> tuple[int, ...]:
    """The shape that all of `shapes` broadcast to."""
    return broadcast("broadcast_shapes", *[sizes("broadcast_shapes", [shape]) for shape in shapes])


@tensor_op()
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors, broadcast to one shape."""
    shape = broadcast("broadcast_tensors", *[x.shape for x in tensors])
    return tuple(x.expand(shape) for x in tensors)


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """For each vector, a view of it along its own axis of their grid. With "xy" the first two axes are swapped."""
    vectors = tensors[0] if len(tensors) == 1 and not is_tensor(tensors[0]) else tensors
    if indexing not in (None, "ij", "xy"):
        raise ValueError(f"meshgrid: indexing must be 'ij' or 'xy', got {indexing!r}")
    if not vectors or any(x.ndim > 1 for x in vectors):
        raise ShapeError(f"meshgrid: expected one or more vectors, got shapes {[x.shape for x in vectors]}")
    if len({x.dtype for x in vectors}) > 1:
        raise DTypeError(f"meshgrid: expected one dtype, got {[x.dtype for x in vectors]}; convert with .to(dtype)")
    grids = broadcast_tensors(*[x.reshape(x.numel(), *[1] * (len(vectors) - 1 - i)) for i, x in enumerate(vectors)])
    return tuple(grid.transpose(0, 1) for grid in grids) if indexing == "xy" and len(grids) > 1 else grids


def _at_least(ndim: int, tensors: Sequence[Any]) -> Any:
    if len(tensors) == 1 and is_tensor(x := tensors[0]):
        if ndim == 3 > x.ndim:
            return _at_least(2, [x])[..., None]
        return x[(None,) * (ndim - x.ndim)] if x.ndim < ndim else x
    return tuple(_at_least(ndim, [x]) for x in (tensors[0] if len(tensors) == 1 else tensors))


def atleast_1d(*tensors: Any) -> Any:
    """Each tensor, with an axis added if it has none."""
    return _at_least(1, tensors)


def atleast_2d(*tensors: Any) -> Any:
    """Each tensor, with leading axes added until it has two."""
    return _at_least(2, tensors)


def atleast_3d(*tensors: Any) -> Any:
    """Each tensor as `atleast_2d` gives it, with a last axis added if it then has two."""
    return _at_least(3, tensors)


@tensor_op()
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Tensors joined along dim 2, after `atleast_3d`."""
    return cat(atleast_3d(list(tensors)), 2)


@tensor_op()
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Vectors joined end to end, and anything larger along dim 1."""
    parts = atleast_1d(list(tensors))
    return cat(parts, 1 if parts and parts[0].ndim > 1 else 0)


@tensor_op()
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Tensors joined along dim 0, with each vector as a row."""
    return cat(atleast_2d(list(tensors)))


@tensor_op()
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Tensors joined along dim 1, with each vector as a column."""
    return cat([x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in tensors], 1)


@tensor_op()
def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of pieces along `dim`: cut at the given places, or just so many of nearly equal length."""
    axis = axis_of("tensor_split", dim, input.shape)
    cuts = indices_or_sections.tolist() if is_tensor(indices_or_sections) else indices_or_sections
    if not input.ndim or (not isinstance(cuts, Sequence) and cuts < 1):
        raise ShapeError(f"tensor_split: cannot cut shape {input.shape} into {cuts} pieces")
    if not isinstance(cuts, Sequence):
        length, longer = divmod(input.shape[axis], cuts)
        cuts = [i * length + min(i, longer) for i in range(1, cuts)]
    return tuple(dispatch(along(axis, slice(*ends)), input) for ends in itertools.pairwise([0, *cuts, None]))


def _split_evenly(name: str, x: Tensor, cuts: int | Sequence[int], axis: int, least: int) -> tuple[Tensor, ...]:
    if x.ndim < least:
        raise ShapeError(f"{name}: expected at least {least} axes, got shape {x.shape}")
    if not isinstance(cuts, Sequence) and (cuts < 1 or x.shape[axis] % cuts):
        raise ShapeError(f"{name}: dim {axis} of shape {x.shape} has no {cuts} equal pieces; use tensor_split")
    return tensor_split(x, cuts, axis)


@tensor_op()
def hsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` along dim 1, or along a vector. A number of pieces must divide it evenly."""
    return _split_evenly("hsplit", input, indices_or_sections, int(input.ndim > 1), 1)


@tensor_op()
def vsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`hsplit`, but along dim 0."""
    return _split_evenly("vsplit", input, indices_or_sections, 0, 2)


@tensor_op()
def dsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`hsplit`, but along dim 2."""
    return _split_evenly("dsplit", input, indices_or_sections, 2, 3)

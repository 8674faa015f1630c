"""The `jvp` and `batch` rules that many ops share, and what the others are built from."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._core import Batched, Inputs, Op, dispatch

if TYPE_CHECKING:
    from .._tensor import Tensor


def linear_jvp(op: Op, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
    """The `jvp` of an op that is linear in its first input, and has no derivative by the others."""
    return dispatch(op, tangents[0], *inputs[1:])


def total(*terms: Tensor | None) -> Any:
    """The sum of the terms that are not None, or None."""
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def any_leading_axes(op: Op, inputs: Inputs, batched: Batched) -> Any:
    """The `batch` of an op that treats all leading axes alike."""
    return dispatch(op, *all_batched(inputs, batched))


def next_axis(op: Any, inputs: Inputs, batched: Batched) -> Any:
    """The `batch` of an op that works along its `axis`."""
    shifted = copy.copy(op)
    shifted.axis += 1
    return dispatch(shifted, *inputs)


def into_first_axis(op: Op, inputs: Inputs, batched: Batched) -> Any:
    """The `batch` of an op whose inputs and results all begin with an axis of samples already."""
    return folded(lambda *merged: dispatch(op, *merged), inputs, batched)


def folded(function: Callable[..., Any], inputs: Inputs, batched: Batched) -> Any:
    """Call a function with the batch merged into the first axis of each input, and split it from each result's."""
    inputs = [x if x.dtype.is_floating_point else x.contiguous() for x in all_batched(inputs, batched)]  # for kernels
    out, sizes = function(*[x.flatten(0, 1) for x in inputs]), inputs[0].shape[:2]
    return tuple([x.unflatten(0, sizes) for x in out]) if type(out) is tuple else out.unflatten(0, sizes)


def as_groups(x: Tensor) -> Tensor:
    """A batch of (N, C, ...) as one (N, batch * C, ...)."""
    return x.transpose(0, 1).flatten(1, 2)


def from_groups(x: Tensor, size: int) -> Tensor:
    """Undo `as_groups`."""
    return x.unflatten(1, (size, -1)).transpose(0, 1).contiguous()


def batch_size(inputs: Inputs, batched: Batched) -> int:
    """How many samples there are."""
    return len(inputs[list(batched).index(True)])


def all_batched(inputs: Inputs, batched: Batched) -> list[Tensor]:
    """The inputs, with those that all samples share repeated by a view."""
    size = batch_size(inputs, batched)
    return [x if has_axis else x.expand(size, *x.shape) for x, has_axis in zip(inputs, batched)]


def aligned(x: Tensor, rank: int) -> Tensor:
    """A batch whose samples are given `rank` axes, so that it broadcasts as they would."""
    shape = x._array.shape
    return x if len(shape) > rank else x.reshape(shape[0], *[1] * (rank + 1 - len(shape)), *shape[1:])


def all_aligned(inputs: Inputs, batched: Batched) -> list[Any]:
    """Operands that broadcast, with the batch in front of every axis of any of them."""
    rank = max([getattr(x, "ndim", 0) - has_axis for x, has_axis in zip(inputs, batched)])
    return [aligned(x, rank) if has_axis else x for x, has_axis in zip(inputs, batched)]

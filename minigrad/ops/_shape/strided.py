"""`as_strided`: any view of the memory that a tensor lies in. That memory is the base of the tensor's views."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..._base.errors import ShapeError
from ..._core import Grads, Inputs, Needs, Op, dispatch, graph_break, node_of
from ..._core.tracers import sample_of, untraced
from ..._core.views import replay
from ...backends._interface import Array, Backend, Shape
from .._arguments import integers, sizes
from .._creation import count, filled
from .._declare import tensor_op
from .._indexing.subscript import Put
from .._pairs import view_as_real
from .._rules import any_leading_axes, linear_jvp

if TYPE_CHECKING:
    from ..._tensor import Tensor


class Strided(Op):
    """The last axis, seen under a shape, strides and an offset that count its elements."""

    name = "as_strided"
    is_view = True
    jvp, batch = linear_jvp, any_leading_axes

    def __init__(self, shape: Shape, strides: Shape, offset: int) -> None:
        self.shape, self.strides, self.offset = shape, strides, offset

    def forward(self, backend: Backend, x: Array) -> Array:
        *outer, step = x.strides
        strides = (*outer, *[stride * step for stride in self.strides])
        return backend.restride(x, self.offset * step, x.shape[:-1] + self.shape, strides, x.dtype)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        shape, backend = inputs[0].shape, grad._backend
        places = dispatch(self, count(shape[-1], backend))
        return (dispatch(Put(len(shape) - 1, 1, accumulate=True), filled(shape, 0, grad.dtype, backend), grad, places),)


def _in_memory_order(x: Tensor) -> Tensor | None:
    """A vector over the elements as they lie in memory, unless they leave gaps or overlap."""
    ordered = x.permute(sorted(range(x.ndim), key=x._array.strides.__getitem__, reverse=True))
    return ordered.view(-1) if ordered.is_contiguous() else None


def _base(x: Tensor) -> tuple[Tensor, int]:
    """The tensor that `x` is a view of, or else `x`, and how many elements into it `x` starts."""
    node_of(x)  # which drops a base that has other memory by now
    if x._view is None or not x.numel():
        return x, 0
    graph_break("the place of a view in its base", "call as_strided on a contiguous() tensor, with no storage_offset")
    backend, whole = x._backend, sample_of(x._view.base._array)
    return x._view.base, (backend.address(replay(x._view.steps, backend, whole)) - backend.address(whole)) // x.itemsize


@tensor_op()
def as_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    """A view of the memory of `input`, or of the tensor that it is a view of. By default it starts where `input` does.

    Elements may overlap, and then their gradients add up, but the view cannot be written to.
    """
    shape, strides = sizes("as_strided", [size]), integers("as_strided", [stride])
    if len(shape) != len(strides) or min(strides, default=0) < 0:
        raise ShapeError(f"as_strided: expected a stride for each size in {shape}, none negative; got {strides}")
    span = 1 + sum([(n - 1) * step for n, step in zip(shape, strides)]) if math.prod(shape) else 0
    memory, start = _in_memory_order(input), 0
    if storage_offset is not None:
        start = integers("as_strided", [storage_offset])[0] - untraced(input).storage_offset()
    if memory is None or not 0 <= start <= len(memory) - span:
        base, offset = _base(input)
        base = view_as_real(base) if base.dtype.is_complex and not input.dtype.is_complex else base
        memory, start = _in_memory_order(base) if base.dtype is input.dtype else None, start + offset
    if memory is None:
        raise ShapeError(
            f"as_strided: shape {input.shape} with strides {input.stride()} has gaps or overlaps, and is no view of a "
            f"{input.dtype} tensor without them; call as_strided before detach(), or use contiguous()"
        )
    if span and not 0 <= start <= len(memory) - span:
        raise ShapeError(
            f"as_strided: shape {shape} with strides {strides} from element {start} on needs {start + span} elements, "
            f"and the memory has {len(memory)}"
        )
    return dispatch(Strided(shape, strides, start), memory)

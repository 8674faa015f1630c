"""`resize_`: another shape for a tensor, in place. `out=` does this to a target of the wrong shape."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._base.errors import GradientError, ShapeError
from .._core import graph_break, wrap
from ._arguments import sizes

if TYPE_CHECKING:
    from .._tensor import Tensor


def resize_(input: Tensor, *shape: Any, size: Sequence[int] | None = None) -> Tensor:
    """Give a tensor another shape. It then holds, row by row, what lies in memory from its first element on.

    If that memory is too short it moves, and the new elements are arbitrary.
    """
    wanted = sizes("resize_", shape if size is None else [size])
    if wanted == input.shape:
        return input
    if input.requires_grad:
        raise GradientError("resize_: a tensor that requires grad cannot be resized; use reshape, or detach() it")
    graph_break("resize_, or an out= of another shape", "give the tensor its shape beforehand")
    length = math.prod(wanted)
    # As after any in-place view, the tensor becomes a view of what it was. So it can grow back into that memory.
    if input._view and not is_part_of_another(input):
        before = input._view.base
    else:
        before = wrap(input._array, input._backend, input._version)
        before._view, vars(before)["resized"] = input._view, weakref.ref(input)
    try:
        resized = before.as_strided([length], [1]).view(wanted)
    except ShapeError:
        old = before.permute(sorted(range(before.ndim), key=before.stride, reverse=True)).flatten()[:length]
        flat = input.new_empty(length)
        flat[: len(old)] = old
        input.data = flat.view(wanted)
    else:
        input.data, input._view = resized, resized._view
    return input


def is_part_of_another(x: Tensor) -> bool:
    """Whether a tensor is a view, other than of what it was before a `resize_`."""
    if x._view is None:
        return False
    resized = vars(x._view.base).get("resized")
    return not (resized and resized() is x)


def resize_as_(input: Tensor, the_template: Tensor) -> Tensor:
    """`resize_` to the shape of another tensor."""
    return resize_(input, the_template.shape)

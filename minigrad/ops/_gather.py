"""Reading and writing along one axis by a tensor of indices: composites of `Take` and `Put`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._dtypes import INTEGER
from .._errors import DTypeError, ShapeError
from .._graph import apply
from ._arguments import axis_of
from ._creation import count
from ._indexing import Take

if TYPE_CHECKING:
    from .._tensor import Tensor


def coordinates(name: str, x: Tensor, dim: int, index: Tensor) -> list[Tensor]:
    """An index for each axis of `x`: `index` itself along `dim`, and each element's own place along the others."""
    axis = axis_of(name, dim, x.shape)
    if index.dtype._kind != INTEGER:
        raise DTypeError(f"{name}: the index must hold integers, got {index.dtype}; convert it with .long()")
    if index.ndim != x.ndim or any(n > m for i, (n, m) in enumerate(zip(index.shape, x.shape)) if i != axis):
        longer = [i for i, (n, m) in enumerate(zip(index.shape, x.shape)) if n > m and i != dim % x.ndim]
        raise ShapeError(
            f"{name}: an index of shape {index.shape} must have as many axes as shape {x.shape}, "
            f"and be no longer except in dim {dim}" + "".join(f"; its dim {i} is too long" for i in longer)
        )
    return [
        index if i == axis else count(n, x._backend).reshape(n, *[1] * (x.ndim - 1 - i))
        for i, n in enumerate(index.shape)
    ]


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """`minigrad.gather` without its check for negative indices, for ops that made the indices themselves."""
    x = input if input.ndim else input.reshape(1)
    places = coordinates("gather", x, dim, index if index.ndim else index.reshape(1))
    out = apply(Take(0, x.ndim), x, *places)
    return out if index.ndim else out.reshape(())

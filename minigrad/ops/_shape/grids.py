"""Tensors that are built from all pairings of elements or of indices."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from ..._base import dtypes
from ..._base.errors import ShapeError
from .._arguments import integers, sizes
from .._creation import TensorOptions, as_number, count, finished, linspace, read_options, zeros
from .._declare import tensor_op
from .._indexing.scatter import check_index
from .arrange import atleast_2d, meshgrid, repeat_interleave
from .join import cat, stack

if TYPE_CHECKING:
    from ..._tensor import Tensor


@tensor_op()
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a copy of `other` for each element of `input`, scaled by it."""
    rank = max(input.ndim, other.ndim)
    outer, inner = ((1,) * (rank - x.ndim) + x.shape for x in (input, other))
    a = input.reshape([n for size in outer for n in (size, 1)])
    b = other.reshape([n for size in inner for n in (1, size)])
    return (a * b).reshape([m * n for m, n in zip(outer, inner)])


@tensor_op()
def block_diag(*tensors: Tensor) -> Tensor:
    """The matrix with these matrices along its diagonal, and zeros elsewhere. A vector counts as a row."""
    if any(x.ndim > 2 for x in tensors):
        raise ShapeError(f"block_diag: expected at most two axes in each, got shapes {[x.shape for x in tensors]}")
    blocks = atleast_2d(list(tensors)) or [zeros(1, 0)]
    starts = [0, *itertools.accumulate(x.shape[1] for x in blocks)]
    return cat([
        cat([x.new_zeros(len(x), start), x, x.new_zeros(len(x), starts[-1] - end)], 1)
        for x, start, end in zip(blocks, starts, starts[1:])
    ])  # fmt: skip


@tensor_op()
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to pick one element of every vector. One vector is returned as it is."""
    if not tensors or any(x.ndim != 1 for x in tensors):
        raise ShapeError(f"cartesian_prod: expected one or more vectors, got shapes {[x.shape for x in tensors]}")
    return stack(meshgrid(tensors), -1).flatten(0, -2) if len(tensors) > 1 else tensors[0]


def _runs(starts: Tensor, lengths: Tensor, total: int) -> tuple[Tensor, Tensor]:
    """Runs of consecutive numbers, end to end: which run each number is in, and the numbers."""
    runs = repeat_interleave(lengths, output_size=total)
    return runs, count(total, starts._backend) + (starts + lengths - lengths.cumsum(0))[runs]


@tensor_op()
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to pick `r` elements of a vector, in their order."""
    if input.ndim != 1 or r < 0:
        raise ShapeError(f"combinations: expected a vector and r >= 0, got shape {input.shape} and {r}")
    n, gap = len(input), int(not with_replacement)
    if not r or not n or r * gap > n:
        return input[:0, None].expand(0, r).clone() if r else input[:0].clone()
    places, starts = input.new_zeros(1, 0, dtype=dtypes.int64), count(1, input._backend)
    for k in range(1, r + 1):
        end = n - (r - k) * gap  # leave room for the picks to come
        runs, last = _runs(starts, end - starts, math.comb(n + k - 1 - (r - 1) * gap, k))
        places, starts = cat([places[runs], last[:, None]], 1), last + gap
    return input[places]


def _triangle_indices(name: str, row: int, col: int, offset: int, options: TensorOptions) -> Tensor:
    dtype, backend = read_options(name, options, dtypes.int64)
    (row, col), upper = sizes(name, [row, col]), name == "triu_indices"
    shift = integers(name, [offset])[0] + (not upper)
    edges, lower = (count(row, backend) + shift).clamp(0, col), int((np.arange(row) + shift).clip(0, col).sum())
    found = _runs(edges, col - edges, row * col - lower) if upper else _runs(edges * 0, edges, lower)
    return finished(stack(found).to(dtype), options)


def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[TensorOptions]) -> Tensor:
    """The rows and the columns of the elements that `triu` keeps."""
    return _triangle_indices("triu_indices", row, col, offset, options)


def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[TensorOptions]) -> Tensor:
    """The rows and the columns of the elements that `tril` keeps."""
    return _triangle_indices("tril_indices", row, col, offset, options)


@tensor_op()
def unravel_index(indices: Tensor, shape: Any) -> tuple[Tensor, ...]:
    """For places counted in row-major order, the index along each axis of a shape."""
    check_index("unravel_index", indices)
    found, rest = [], indices.long()
    for size in reversed(sizes("unravel_index", [shape])):
        found.append(rest % size)
        rest = rest // size
    return tuple(reversed(found))


def logspace(start: Any, end: Any, steps: int, base: float = 10.0, **options: Unpack[TensorOptions]) -> Tensor:
    """`base` to the power of each of `linspace(start, end, steps)`."""
    exact = dtypes.of_number(as_number("logspace", start) + as_number("logspace", end) + 0.0)
    dtype, backend = read_options("logspace", options, exact)
    powers = linspace(start, end, steps, dtype=dtypes.promote_types(exact, dtypes.float64), device=backend.device)
    return finished((base**powers).to(dtype), options)

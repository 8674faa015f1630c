"""Declares the kernels that scan or index along one axis, as `_kernels` does the others."""

from __future__ import annotations

from ._interface import Array
from ._registry import Allocator, Kernel


@Kernel
def running_total(a: Allocator, x: Array, axis: int, product: bool, backwards: bool) -> Array:
    """`Backend.scan`, from either end."""
    return a.new(*x.shape)


@Kernel
def cumprod_backward(a: Allocator, grad: Array, x: Array, out: Array, axis: int) -> Array:
    """It never divides, and carries its sums in float64."""
    return a.new(*x.shape)


@Kernel
def running_places(a: Allocator, x: Array, axis: int, largest: bool) -> Array:
    """Where the extreme so far last was. NaN wins."""
    return a.new_indices(*x.shape)


@Kernel
def gather(a: Allocator, x: Array, index: Array, axis: int) -> Array:
    """The shapes differ only along `axis`. An index may count from the end."""
    return a.new(*index.shape)


@Kernel
def gather_backward(a: Allocator, grad: Array, index: Array, axis: int, length: int) -> Array:
    return a.new(*grad.shape[:axis], length, *grad.shape[axis + 1 :])


@Kernel
def scatter_extreme(a: Allocator, x: Array, values: Array, index: Array, axis: int, largest: bool) -> Array:
    """The extreme of each element of `x` and the values for its place. The shapes differ only along `axis`."""
    return a.new(*x.shape)


@Kernel
def search_rows(a: Allocator, rows: Array, values: Array, right: bool) -> Array:
    """`searchsorted`, in one vector or in a row for each row of the values."""
    return a.new_indices(*values.shape)

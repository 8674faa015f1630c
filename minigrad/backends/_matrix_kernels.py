"""The kernels for what NumPy's linear algebra lacks, declared as those of `_kernels` are."""

from __future__ import annotations

from ._interface import Array
from ._kernels import Two
from ._registry import Allocator, Kernel


@Kernel
def solve_triangular(a: Allocator, matrices: Array, b: Array, upper: bool, unit: bool) -> Array:
    """(..., n, n) and (..., n, k) to the X of `matrices @ X = b`. With `unit`, the diagonal is taken to be ones."""
    return a.new(*b.shape)


@Kernel
def lu_factor(a: Allocator, matrices: Array) -> Two:
    """The packed factors and the pivots, as LAPACK's getrf gives them."""
    return a.new(*matrices.shape), a.new_indices(*matrices.shape[:-2], min(matrices.shape[-2:]))


@Kernel
def lu_solve(a: Allocator, packed: Array, pivots: Array, b: Array, transposed: bool) -> Array:
    """The X of `A @ X = b`, or of `A.mT @ X = b`, from the factors of A. A backend with `lu_factor` has this too."""
    return a.new(*b.shape)


@Kernel
def swap_rows(a: Allocator, x: Array, pivots: Array, undo: bool) -> Array:
    """Each matrix with row i and row `pivots[i] - 1` exchanged for each i in turn: with `undo`, from the last."""
    return a.new(*x.shape)


@Kernel
def sparse_matmul(a: Allocator, values: Array, x: Array, rows: Array, columns: Array, height: int) -> Array:
    """A sparse matrix times `x`. Its entries may repeat and come in any order, and their places are int64."""
    return a.new(height, x.shape[1])


@Kernel
def sampled_matmul(a: Allocator, x: Array, y: Array, rows: Array, columns: Array) -> Array:
    """The entries of `x @ y.T` at some places."""
    return a.new(len(rows))

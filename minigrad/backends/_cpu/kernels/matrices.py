"""Triangular systems, LU factors and sparse products."""

from __future__ import annotations

from ... import _matrix_kernels as kernels
from ..._interface import Array
from ..._kernels import Two
from .context import CpuContext, implements


@implements(kernels.solve_triangular)
def _solve_triangular(c: CpuContext, out: Array, matrices: Array, b: Array, upper: bool, unit: bool) -> None:
    c.assign(out, b)
    c.solve_triangular(matrices, out, upper, unit)


@implements(kernels.lu_factor)
def _lu_factor(c: CpuContext, results: Two, matrices: Array) -> None:
    c.assign(results[0], matrices)
    c.lu_factor(*results)


@implements(kernels.lu_solve)
def _lu_solve(c: CpuContext, out: Array, packed: Array, pivots: Array, b: Array, transposed: bool) -> None:
    c.assign(out, b)
    if not transposed:
        c.swap_rows(out, c.dense(pivots), False)
    triangles = packed.swapaxes(-1, -2) if transposed else packed
    c.solve_triangular(triangles, out, False, not transposed)
    c.solve_triangular(triangles, out, True, transposed)
    if transposed:
        c.swap_rows(out, c.dense(pivots), True)


@implements(kernels.swap_rows)
def _swap_rows(c: CpuContext, out: Array, x: Array, pivots: Array, undo: bool) -> None:
    c.assign(out, x)
    c.swap_rows(out, c.dense(pivots), undo)


@implements(kernels.sparse_matmul)
def _sparse_matmul(
    c: CpuContext, out: Array, values: Array, x: Array, rows: Array, columns: Array, height: int
) -> None:
    c.sparse_matmul(c.dense(values), c.dense(x), c.dense(rows), c.dense(columns), out)


@implements(kernels.sampled_matmul)
def _sampled_matmul(c: CpuContext, out: Array, x: Array, y: Array, rows: Array, columns: Array) -> None:
    c.sampled_matmul(c.dense(x), c.dense(y), c.dense(rows), c.dense(columns), out)

"""Sparse products."""

from __future__ import annotations

from ... import _matrix_kernels as kernels
from ..._determinism import varies
from ..._interface import Array
from .context import CudaContext, implements, row_threads

_RUN = 8  # as in sparse.cu


@implements(kernels.sparse_matmul)
def _sparse_matmul(
    c: CudaContext, out: Array, values: Array, x: Array, rows: Array, columns: Array, height: int
) -> None:
    varies("a sparse product")
    sums, count = out if out.dtype == c.wide else c.new_wide(*out.shape), len(values)
    c.backend.assign(sums, 0)
    threads = -(-count // _RUN) * x.shape[1]
    c.library("sparse.cu").sparse_matmul(threads, sums, values, x, rows, columns, count, height, *x.shape)
    if sums is not out:
        c.backend.assign(out, sums)


@implements(kernels.sampled_matmul)
def _sampled_matmul(c: CudaContext, out: Array, x: Array, y: Array, rows: Array, columns: Array) -> None:
    threads, launch = row_threads(x.shape[1]), c.library("sparse.cu").sampled_matmul
    launch(len(out) * threads, out, x, y, rows, columns, len(out), len(x), *y.shape, threads=threads)

"""The linear layer. A small one takes one launch in each direction."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from ... import _kernels as kernels
from ..._interface import Array, Shape
from ..._kernels import Three
from .. import tiles
from ..launch import THREADS
from ..layouts import Layout, layout_of, merged_stride, strides_over
from ..products import multiply
from ..reduce import reduce
from .context import CudaContext, implements

if TYPE_CHECKING:
    from ..backend import CudaBackend


@implements(kernels.linear)
def _linear(c: CudaContext, out: Array, x: Array, weight: Array, bias: Array | None) -> None:
    multiply(c.backend, _rows(c, out), _rows(c, x), weight.T, bias)


@implements(kernels.linear_backward)
def _linear_backward(c: CudaContext, grads: Three, grad: Array, x: Array, weight: Array, of_bias: bool) -> None:
    grad, x, either = _rows(c, grad), None if x is None else _rows(c, x), weight if x is None else x
    if either is not None and tiles.is_small(grad.size * either.shape[-1], c.dtype):
        layouts = [None if array is None else layout_of(array) for array in (grad, x, weight)]
        launcher, count, arguments, partial = _plan_backward(c.backend, *layouts, of_bias)
        launcher(count, *grads, grad, x, weight, *arguments, tiles.partials(launcher, partial))
        return
    grad_x, grad_weight, grad_bias = grads
    if weight is not None:
        multiply(c.backend, _rows(c, grad_x), grad, weight)
    if x is not None:
        multiply(c.backend, grad_weight, grad.T, x)
    if of_bias:
        reduce(c.backend, "sum", grad, (0,), False, c.dtype, out=grad_bias)


def _rows(c: CudaContext, x: Array) -> Array:
    """One matrix of all the rows. It is a copy only if no single stride leads from row to row."""
    if x.ndim == 2:
        return x
    if not x._c_contiguous and merged_stride(x.shape[:-1], x.strides[:-1]) is None:
        x = c.backend.copy(x)
    return x.reshape((-1, x.shape[-1]))


@functools.lru_cache(4096)
def _plan_backward(
    backend: CudaBackend, grad: Layout, x: Layout | None, weight: Layout | None, of_bias: bool
) -> tuple[Any, ...]:
    rows, outputs = grad[0]
    inputs, wanted = x[0][1] if x else 0, weight[0][1] if weight else 0
    sizes = (1, rows, wanted, outputs), (1, outputs, inputs + of_bias, rows)
    tile = max(tiles.choose(backend, *size) for size in sizes)
    first, second = (tiles.cut(backend, tile, *size) for size in sizes)
    strides: list[Shape] = [strides_over(layout, layout[0]) if layout else (0, 0) for layout in (grad, x, weight)]
    launcher = backend.library("products.cu", S=grad[2], **tile._asdict()).linear_backward
    threads, scratch = (first.jobs + second.jobs) * THREADS, first.partial + second.partial
    return launcher, threads, (*strides, inputs, first, second), scratch

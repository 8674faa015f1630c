"""The linear layer. A small one takes one launch in each direction."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from ..._interface import Array, Shape
from .. import tiles
from ..launch import THREADS
from ..layouts import Layout, layout_of, merged_stride, strides_over
from ..products import multiply
from ..reduce import reduce
from .context import Family

if TYPE_CHECKING:
    from ..backend import CudaBackend


class Linear(Family):
    """See `_kernels.Kernels`."""

    def linear(self, x: Array, weight: Array, bias: Array | None) -> Array:
        out = self._new((*x.shape[:-1], weight.shape[0]))
        multiply(self._backend, self._rows(out), self._rows(x), weight.T, bias)
        return out

    def linear_backward(self, grad: Array, x: Array | None, weight: Array | None, of_bias: bool) -> tuple[Any, ...]:
        backend, shape, grad = self._backend, grad.shape, self._rows(grad)
        grad_x = None if weight is None else self._new((*shape[:-1], weight.shape[1]))
        grad_weight = None if x is None else self._new((shape[-1], x.shape[-1]))
        x, either = None if x is None else self._rows(x), weight if x is None else x
        if either is not None and tiles.is_small(grad.size * either.shape[-1], self._dtype):
            grad_bias = self._new(shape[-1:]) if of_bias else None
            layouts = [None if array is None else layout_of(array) for array in (grad, x, weight)]
            launcher, count, arguments, partial = _plan_backward(backend, *layouts, of_bias)
            results = grad_x, grad_weight, grad_bias
            launcher(count, *results, grad, x, weight, *arguments, tiles.partials(launcher, partial))
            return results
        if weight is not None:
            multiply(backend, self._rows(grad_x), grad, weight)
        if x is not None:
            multiply(backend, grad_weight, grad.T, x)
        return grad_x, grad_weight, reduce(backend, "sum", grad, (0,), False, self._dtype) if of_bias else None

    def _rows(self, x: Array) -> Array:
        """One matrix of all the rows. It is a copy only if no single stride leads from row to row."""
        if x.ndim == 2:
            return x
        if not x._c_contiguous and merged_stride(x.shape[:-1], x.strides[:-1]) is None:
            x = self._backend.copy(x)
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

"""Matrix products of every dtype. Those of integers are exact."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._base.errors import DTypeError
from .._interface import Array, Shape
from . import tiles
from .cublas import distinct
from .elementwise import write
from .launch import FLOAT64, INT32, INT64, is_float
from .layouts import Layout, layout_of, strides_over, walk
from .reduce import reduce

if TYPE_CHECKING:
    from .backend import CudaBackend

_INT8 = np.dtype(np.int8)
_TILE = 16  # tensor cores want int8 sizes and addresses in multiples of this
# The longest inner axes of one GEMM. int8 sums stay within 2**30, so it does not matter whether the hardware wraps
# or saturates; int16 sums stay within 2**52, where float64 holds every integer.
_INT8_RUN, _INT16_RUN = 1 << 16, 1 << 22


def matmul(backend: CudaBackend, a: Array, b: Array) -> Array:
    """See `Backend.matmul`."""
    left, right = a.shape, b.shape
    batch = left[:-2] if left[:-2] == right[:-2] else np.broadcast_shapes(left[:-2], right[:-2])
    shape = (*batch, left[-2], right[-1])
    if a.dtype != b.dtype and not a.itemsize == b.itemsize == 1:
        raise DTypeError(f"matmul: expected one dtype, got {a.dtype} and {b.dtype}; convert with .to(dtype)")
    dtype = a.dtype if is_float(a.dtype) else INT32 if a.itemsize in (1, 4) else INT64
    if not a.size or not b.size:
        return backend.xp.zeros(shape, dtype)
    if is_float(dtype):
        out = backend.empty(shape, dtype)
        multiply(backend, out, a, b)
        return out
    if a.itemsize == 1:
        return _of_bytes(backend, a, b, shape)
    if a.itemsize == 2:
        a, b = (backend.copy(distinct(x), FLOAT64, "K") for x in (a, b))
        return _in_runs(backend, a, b, shape, _INT16_RUN, FLOAT64, INT64)
    return _of_words(backend, a, b, shape)


def multiply(backend: CudaBackend, out: Array, a: Array, b: Array, addend: Array | None = None) -> None:
    """Store the float `a @ b + addend` in the contiguous `out`. The addend is a row, or `out` if that is one matrix."""
    if tiles.is_small(out.size * a.shape[-1], out.dtype):
        launcher, of_a, of_b, stack, product = _plan_small(backend, out.shape, layout_of(a), layout_of(b))
        of_addend = (0, 0) if addend is None else (out.shape[-1], 1) if addend is out else (0, _step(addend))
        tiles.run(launcher, product, out, a, b, addend, of_a, of_b, of_addend, stack)
        return
    if addend is not None and addend is not out:
        backend.assign(out, addend)
    backend.cublas.gemm(out, a, b, add=addend is not None)


def _step(row: Array) -> int:
    return row.strides[0] // row.itemsize


@functools.lru_cache(4096)
def _plan_small(backend: CudaBackend, shape: Shape, a: Layout, b: Layout) -> tuple[Any, ...]:
    *batch, rows, columns = shape
    depth = a[0][-1]
    of_a, of_b = strides_over(a, (*batch, rows, depth)), strides_over(b, (*batch, depth, columns))
    stack = walk(tuple(batch), [of_a[:-2], of_b[:-2]])
    tile = tiles.choose(backend, stack.size, rows, columns, depth)
    launcher = backend.library("products.cu", S=a[2], RANK=stack.room, **tile._asdict()).product
    return launcher, of_a[-2:], of_b[-2:], stack, tiles.cut(backend, tile, stack.size, rows, columns, depth)


def _in_runs(
    backend: CudaBackend, a: Array, b: Array, shape: Shape, run: int, of_gemm: np.dtype, dtype: np.dtype
) -> Array:
    """The wrapping sum, in `dtype`, of exact products over runs of the inner axis."""
    total = None
    for start in range(0, a.shape[-1], run):
        part = backend.empty(shape, of_gemm)
        backend.cublas.gemm(part, a[..., start : start + run], b[..., start : start + run, :])
        if total is None:
            total = part if of_gemm == dtype else backend.copy(part, dtype)
        else:
            write(backend, total, "(Bits)a + (Bits)b", (total, part), INT64)
    return total


def _of_bytes(backend: CudaBackend, a: Array, b: Array, shape: Shape) -> Array:
    """Tensor cores take only int8, so uint8 goes in as x - 128, and what that took away is added back."""
    rows, columns = _tiled(backend, distinct(a)), _tiled(backend, distinct(b).swapaxes(-1, -2))
    padded = (*shape[:-2], rows.shape[-2], columns.shape[-2])
    out = _in_runs(backend, rows, columns.swapaxes(-1, -2), padded, _INT8_RUN, INT32, INT32)
    if padded != shape:
        out = backend.copy(out[..., : shape[-2], : shape[-1]])
    a_shifted, b_shifted = a.dtype != _INT8, b.dtype != _INT8
    if a_shifted or b_shifted:  # a b = (a - p)(b - q) + p b + q a - p q
        b_sums = reduce(backend, "sum", distinct(b), (b.ndim - 2,), True, INT64) if a_shifted else 0
        a_sums = reduce(backend, "sum", distinct(a), (a.ndim - 1,), True, INT64) if b_shifted else 0
        both = 128 * 128 * a.shape[-1] if a_shifted and b_shifted else 0
        write(backend, out, "a + 128 * (b + c) - d", (out, b_sums, a_sums, both), INT64)
    return out


def _tiled(backend: CudaBackend, x: Array) -> Array:
    """8-bit matrices as int8, with the last axis adjacent in memory, and padded with zeros to whole tiles."""
    *batch, rows, inner = x.shape
    shape = (*batch, rows + -rows % _TILE, inner + -inner % _TILE)
    *steps, last = strides_over(layout_of(x), x.shape)
    aligned = last == 1 and steps[-1] >= inner and not any(n % _TILE or n < 0 for n in (x.data.ptr, *steps))
    if x.dtype == _INT8 and shape == x.shape and aligned:
        return x
    out = backend.empty(shape, _INT8) if shape == x.shape else backend.xp.zeros(shape, _INT8)
    write(backend, out[..., :rows, :inner], "a" if x.dtype == _INT8 else "a - 128", (x,), x.dtype)
    return out


def _of_words(backend: CudaBackend, a: Array, b: Array, shape: Shape) -> Array:
    inner = a.shape[-1]
    *of_a, a_stride = strides_over(layout_of(a), (*shape[:-1], inner))
    *of_b, b_stride, b_across = strides_over(layout_of(b), (*shape[:-2], inner, shape[-1]))
    path, out = walk(shape, [(*of_a, 0), (*of_b, 0, b_across)]), backend.empty(shape, a.dtype)
    library = backend.library("integers.cu", S=a.dtype, RANK=path.room)
    library.product(out.size, out, a, b, path, inner, a_stride, b_stride)
    return out

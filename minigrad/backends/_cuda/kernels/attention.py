"""Attention, with masks and dropout, in memory linear in the length."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ... import _kernels as kernels
from ..._interface import Array, Shape
from ..._kernels import Three
from ..launch import THREADS, Library
from ..layouts import Layout, layout_of, strides_over
from .context import CudaContext, implements

if TYPE_CHECKING:
    from ..backend import CudaBackend


class AttentionSizes(NamedTuple):
    """The struct of this name in attention.cu."""

    batch: int
    heads: int
    queries: int
    keys: int
    width: int
    values: int
    causal: int
    group: int


class _AttentionPlan(NamedTuple):
    library: Library
    sizes: AttentionSizes
    strides: list[Shape]  # of q, k, v and the mask
    side: int  # of a tile

    def threads(self, rows: int, columns: int) -> int:
        """A block for each tile of each head's matrix of this size."""
        return self.sizes.batch * self.sizes.heads * -(-rows // self.side) * -(-columns // self.side) * THREADS


@implements(kernels.attention)
def _attention(c: CudaContext, out: Array, q: Array, k: Array, v: Array, scale: float, causal: bool) -> None:
    _masked(c, out, q, k, v, None, 0, scale, causal, 0)


@implements(kernels.attention_backward)
def _attention_backward(
    c: CudaContext, grads: Three, grad: Array, q: Array, k: Array, v: Array, scale: float, causal: bool
) -> None:
    _masked_backward(c, grads, grad, q, k, v, None, 0, scale, causal, 0)


@implements(kernels.masked_attention)
def _masked(
    c: CudaContext, out: Array, q: Array, k: Array, v: Array, mask: Array, key: int, scale: float, causal: bool,
    p: float,
) -> None:  # fmt: skip
    plan, shared = _prepare(c, q, k, v, mask, key, scale, causal, p)
    plan.library.attention(plan.threads(plan.sizes.queries, plan.sizes.values), *shared, out, _strides(out))


@implements(kernels.masked_attention_backward)
def _masked_backward(
    c: CudaContext, grads: Three, grad: Array, q: Array, k: Array, v: Array, mask: Array, key: int, scale: float,
    causal: bool, p: float,
) -> None:  # fmt: skip
    plan, shared = _prepare(c, q, k, v, mask, key, scale, causal, p)
    n, grad = plan.sizes, _with_adjacent_rows(c, grad)
    shared += grad, _strides(grad), c.new_wide(n.batch, n.heads, n.queries, 3)
    plan.library.attention_statistics(plan.threads(n.queries, 1), *shared)
    count = plan.threads(n.keys, max(n.width, n.values)) + plan.threads(n.queries, n.width)
    by_head = [x if x.shape[1] == n.heads else c.new(n.batch, n.heads, *x.shape[2:]) for x in grads]
    plan.library.attention_backward(count, *shared, *by_head, *map(_strides, by_head))
    for total, parts in zip(grads, by_head):
        if parts is not total:
            grouped = parts.reshape(n.batch, -1, n.group, *parts.shape[2:])
            c.backend.assign(total, c.backend.reduce("sum", grouped, (2,), False))


def _prepare(
    c: CudaContext, q: Array, k: Array, v: Array, mask: Array | None, key: int, scale: float, causal: bool, p: float
) -> tuple[_AttentionPlan, tuple[Any, ...]]:
    """The plan, and the arguments that all the kernels start with."""
    q, k, v = (_with_adjacent_rows(c, x) for x in (q, k, v))
    of_mask = None if mask is None else layout_of(mask)
    plan = _plan(c.backend, layout_of(q), layout_of(k), layout_of(v), of_mask, causal, p > 0)
    return plan, (q, k, v, mask, *plan.strides, plan.sizes, scale, p, 1 / (1 - p), key)


def _with_adjacent_rows(c: CudaContext, x: Array) -> Array:
    return x if x.strides[3] == x.itemsize or x.shape[3] == 1 else c.backend.copy(x)


_cached_strides = functools.lru_cache(1024)(strides_over)


def _strides(x: Array) -> Shape:
    return _cached_strides(layout_of(x), x.shape)


def thread_side(backend: CudaBackend, sizes: AttentionSizes, itemsize: int) -> int:
    """The side of a thread's square of a tile. Large tiles need enough work to fill the GPU, and fit only floats."""
    blocks = sizes.batch * sizes.heads * (min(sizes.queries, sizes.keys) // 64)
    return 4 if blocks >= backend.processors and itemsize < 8 else 2


@functools.lru_cache(1024)
def _plan(
    backend: CudaBackend, q: Layout, k: Layout, v: Layout, mask: Layout | None, causal: bool, dropout: bool
) -> _AttentionPlan:
    (batch, heads, queries, width), _, dtype = q
    sizes = AttentionSizes(batch, heads, queries, k[0][2], width, v[0][3], int(causal), heads // k[0][1])
    strides = [strides_over(x, x[0]) for x in (q, k, v)]
    strides.append(strides_over(mask, (*q[0][:3], sizes.keys)) if mask else (0,) * 4)
    side, kind = thread_side(backend, sizes, dtype.itemsize), 0 if not mask else 1 if mask[2] == np.bool_ else 2
    library = backend.library(
        "attention.cu", S=dtype, M=mask[2] if mask else dtype, MASK=kind, DROPOUT=dropout, ROWS=side, COLUMNS=side
    )
    return _AttentionPlan(library, sizes, strides, 16 * side)

"""Scaled dot-product attention, and its multi-head form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._base.dtypes import bool as boolean
from ..._base.errors import DTypeError, ShapeError, mismatch
from ..._tensor import Tensor
from ...ops import cat, matmul
from ...ops._arguments import broadcast
from ...ops._attention import attention, attention_weights, past
from ...ops._conversion import check_floating
from ...ops._declare import tensor_op, to_half
from ...ops._matmul.products import linear
from ._activation import check_probability, dropout
from ._resample import pad


def _check_mask(name: str, mask: Tensor) -> None:
    if mask.dtype is not boolean and not mask.dtype.is_floating_point:
        raise DTypeError(f"{name}: a mask must be bool or floating-point, got {mask.dtype}; convert it with .bool()")


def _additive(name: str, mask: Tensor, like: Tensor) -> Tensor:
    """A layer's mask as the numbers that it adds to the scores. In a bool one, True hides a key."""
    _check_mask(name, mask)
    return like.new_zeros(()).masked_fill(mask, -math.inf) if mask.dtype is boolean else mask


def _misfits(**operands: tuple[Sequence[int], Sequence[Any]]) -> str:
    """For an error, where each operand's shape departs from its pattern."""
    return "".join(f"; in the {name}, {found}" for name, pair in operands.items() if (found := mismatch(*pair)))


def _with_four_axes(x: Tensor, batch: tuple[int, ...]) -> Tensor:
    """A stack of matrices whose axes before the heads broadcast to those of `batch`, with these made one."""
    if len(batch) > 2:
        return x.expand(*batch[:-1], -1 if x.ndim > 2 else 1, -1, -1).flatten(0, -4)
    return x if x._array.ndim == 4 else x[(None,) * (4 - x.ndim)]


@tensor_op(autocast=to_half, uncast="attn_mask")
def scaled_dot_product_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, dropout_p: float = 0.0,
    is_causal: bool = False, scale: float | None = None, enable_gqa: bool = False,
) -> Tensor:  # fmt: skip
    """`softmax(query @ key.mT * scale + attn_mask) @ value`. In a bool mask, True lets a key be seen.

    `scale` defaults to 1 / sqrt(features). With `enable_gqa`, several heads of queries share one of keys and values.
    """
    name = "scaled_dot_product_attention"
    q, k, v = query._array.shape, key._array.shape, value._array.shape
    if min(len(q), len(k), len(v)) < 2 + enable_gqa or q[-1] != k[-1] or k[-2] != v[-2]:
        found = _misfits(key=(k, (..., None, *q[-1:])), value=(v, (..., *k[-2:-1], None)))
        raise ShapeError(f"{name}: expected (..., T, D), (..., S, D) and (..., S, E), got {q}, {k} and {v}{found}")
    check_floating(name, query)
    if not query._array.dtype == key._array.dtype == value._array.dtype:
        raise DTypeError(f"{name}: expected one dtype, got {query.dtype}, {key.dtype} and {value.dtype}; use .to()")
    if enable_gqa and not q[-3] == k[-3] == v[-3]:
        if q[-3] % k[-3] or q[-3] % v[-3]:
            raise ShapeError(f"{name}: the {k[-3]} heads of keys and {v[-3]} of values must divide the query's {q[-3]}")
        if k[-3] != v[-3]:
            key, value = key.repeat_interleave(q[-3] // k[-3], -3), value.repeat_interleave(q[-3] // v[-3], -3)
        k, v = (*k[:-3], q[-3], *k[-2:]), (*v[:-3], q[-3], *v[-2:])  # as the heads of queries see them
    scale = 1 / math.sqrt(q[-1] or 1) if scale is None else scale
    check_probability(name, dropout_p)
    batch, operands = q[:-2], [query, key, value]
    if not batch == k[:-2] == v[:-2]:
        batch = broadcast(name, q[:-2], k[:-2], v[:-2])
        operands = [x.expand(*batch[:-1], -1 if enable_gqa else batch[-1], -1, -1) for x in operands]
    if attn_mask is not None:
        _check_mask(name, attn_mask)
        if broadcast("attention", scores := (*batch, q[-2], k[-2]), attn_mask.shape) != scores:
            raise ShapeError(f"attention: a mask of shape {attn_mask.shape} must broadcast to the scores' {scores}")
        attn_mask = _with_four_axes(attn_mask[(None,) * (2 - attn_mask.ndim)], batch)
    query, key, value = operands if len(batch) == 2 else [_with_four_axes(x, batch) for x in operands]
    out = attention(query, key, value, scale, is_causal, attn_mask, dropout_p)
    return out if len(batch) == 2 else out.reshape(*batch, q[-2], v[-1])


def _merged_masks(
    attn_mask: Tensor | None, key_padding_mask: Tensor | None, q: Tensor, keys: int, batched: bool
) -> Tensor | None:
    """One additive mask that broadcasts to (N, heads, T, S)."""
    name, (batch, heads, queries, _), merged = "MultiheadAttention", q.shape, None
    if attn_mask is not None:
        shared, each = (queries, keys), (batch * heads, queries, keys)
        if attn_mask.shape not in (shared, each):
            found = _misfits(mask=(attn_mask.shape, each if attn_mask.ndim > 2 else shared))
            raise ShapeError(f"{name}: attn_mask must have shape {shared} or {each}, got {attn_mask.shape}{found}")
        merged = _additive(name, attn_mask, q)
        merged = merged if merged.ndim == 2 else merged.reshape(batch, heads, queries, keys)
    if key_padding_mask is not None:
        if key_padding_mask.shape != (wanted := (batch, keys) if batched else (keys,)):
            found = _misfits(mask=(key_padding_mask.shape, wanted))
            raise ShapeError(f"{name}: key_padding_mask must have shape {wanted}, got {key_padding_mask.shape}{found}")
        padding = _additive(name, key_padding_mask, q).reshape(batch, 1, 1, keys)
        merged = padding if merged is None else merged + padding
    return merged


@tensor_op()
def multi_head_attention_forward(
    query: Tensor, key: Tensor, value: Tensor, embed_dim_to_check: int, num_heads: int, in_proj_weight: Any,
    in_proj_bias: Tensor | None, bias_k: Tensor | None, bias_v: Tensor | None, add_zero_attn: bool, dropout_p: float,
    out_proj_weight: Tensor, out_proj_bias: Tensor | None, training: bool = True,
    key_padding_mask: Tensor | None = None, need_weights: bool = True, attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False, q_proj_weight: Any = None, k_proj_weight: Any = None,
    v_proj_weight: Any = None, static_k: Tensor | None = None, static_v: Tensor | None = None,
    average_attn_weights: bool = True, is_causal: bool = False, *, _batch_first: bool = False,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    """What `MultiheadAttention` computes. `static_k` and `static_v`, (N * heads, S, D), replace the projected ones."""
    width, batched, batch_axis = embed_dim_to_check, query.ndim == 3, 0 if _batch_first else 1
    fits = query.ndim in (2, 3) and query.ndim == key.ndim and key.shape[:-1] == value.shape[:-1]
    fits = fits and (not batched or query.shape[batch_axis] == key.shape[batch_axis])
    if not fits or query.shape[-1] != width or width % num_heads:
        layout = "(N, length, features)" if _batch_first else "(length, N, features)"
        keys = [size if batched and dim == batch_axis else None for dim, size in enumerate(query.shape)]
        found = _misfits(
            query=(query.shape, (..., width)), key=(key.shape, keys), value=(value.shape, (*key.shape[:-1], None))
        )
        raise ShapeError(
            f"MultiheadAttention: expected {layout} with one N, or no N, a query of {width} features for {num_heads} "
            f"heads, and a value for each key; got {query.shape}, {key.shape} and {value.shape}{found}"
        )
    if query is key is value and not use_separate_proj_weight:
        projected = list(linear(query, in_proj_weight, in_proj_bias).chunk(3, -1))
    else:
        maps = (q_proj_weight, k_proj_weight, v_proj_weight) if use_separate_proj_weight else in_proj_weight.chunk(3)
        biases = [None] * 3 if in_proj_bias is None else in_proj_bias.chunk(3)
        projected = list(map(linear, (query, key, value), maps, biases))
    q, k, v = [
        (x if batched else x.unsqueeze(batch_axis)).unflatten(2, (num_heads, width // num_heads))
        .permute(batch_axis, 2, 1 - batch_axis, 3)
        for x in projected
    ]  # fmt: skip
    k, v = [x if static is None else static.unflatten(0, q.shape[:2]) for x, static in ((k, static_k), (v, static_v))]

    mask = _merged_masks(attn_mask, key_padding_mask, q, k.shape[2], batched)
    # Learnt and zero keys join at the end, where no mask hides them.
    extras = [(bias_k, bias_v)] if bias_k is not None and bias_v is not None else []
    extras += [(q.new_zeros(width), q.new_zeros(width))] if add_zero_attn else []
    if is_causal and attn_mask is not None:  # a promise that the mask is the causal one, which the kernel does without
        is_causal = key_padding_mask is None and not extras and not need_weights
        mask = None if is_causal else mask
    elif is_causal and extras:
        is_causal, mask = False, (q.new_zeros(()) if mask is None else mask).where(past(q, k), -math.inf)
    for extra in extras:
        k, v = [cat([x, e.reshape(num_heads, 1, -1).expand(len(q), -1, -1, -1)], 2) for x, e in zip((k, v), extra)]
        mask = None if mask is None else pad(mask, (0, 1))

    dropout_p, weights = dropout_p if training else 0, None
    if need_weights:
        weights = dropout(attention_weights(q, k, mask, q.shape[3] ** -0.5, is_causal), dropout_p).to(q.dtype)
        mixed = matmul(weights, v)
        weights = weights.mean(1) if average_attn_weights else weights
        weights = weights if batched else weights.squeeze(0)
    else:
        mixed = scaled_dot_product_attention(q, k, v, mask, dropout_p, is_causal)
    merged = mixed.permute((0, 2, 1, 3) if _batch_first else (2, 0, 1, 3)).reshape(query.shape)
    return linear(merged, out_proj_weight, out_proj_bias), weights

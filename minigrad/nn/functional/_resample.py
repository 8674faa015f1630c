"""Padding and resizing."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from ..._base.dtypes import float32, float64
from ..._base.errors import ShapeError
from ..._core import dispatch, modes
from ..._tensor import Tensor
from ...ops import cat
from ...ops._arguments import integers
from ...ops._conversion import check_floating, widened
from ...ops._creation import count
from ...ops._declare import tensor_op
from ...ops._indexing.subscript import Take
from ...ops._range import divided_sum
from .._arguments import ArgumentError, Sizes, check_choice, per_axis


def _read(x: Tensor, axis: int, places: Tensor) -> Tensor:
    return dispatch(Take(axis, 1), x, places)


def _along(factors: Tensor, x: Tensor, axis: int) -> Tensor:
    """`factors`, made to broadcast against what `_read` gives."""
    return factors.reshape(factors.shape + (1,) * (x.ndim - 1 - axis))


def _pad_axis(x: Tensor, axis: int, before: int, after: int, mode: str, value: float) -> Tensor:
    if mode in ("constant", "circular") and min(before, after) < 0:  # these crop first; others may read what they crop
        x = x.narrow(axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
        before, after = max(before, 0), max(after, 0)
    if not (before or after):
        return x.clone()
    shape, length = x.shape, x.shape[axis]
    if mode == "constant":
        first, last = (x.new_full((*shape[:axis], size, *shape[axis + 1 :]), value) for size in (before, after))
        return cat([first, x, last], axis)
    places = count(before + length + after, x._backend) - before
    if mode == "reflect":
        return _read(x, axis, length - 1 - (length - 1 - places.abs()).abs())
    return _read(x, axis, places % length if mode == "circular" else places.clamp(0, length - 1))


@tensor_op()
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Grow the last axes. `pad` is (before, after) for the last axis, then for the one before it; negatives crop."""
    check_choice("pad", "mode", mode, ("constant", "reflect", "replicate", "circular"))
    amounts = integers("pad", pad)
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise ShapeError(f"pad: expected a pair of sizes for at most each axis of shape {input.shape}, got {amounts}")
    if value and mode != "constant":
        raise ArgumentError(f"pad: a value is only for mode 'constant', not {mode!r}")
    out = input
    for axis, before, after in zip(reversed(range(input.ndim)), amounts[::2], amounts[1::2]):
        length, most = input.shape[axis], max(before, after)
        left = length + min(before, 0) + min(after, 0)
        fits = {"constant": left >= 0, "reflect": most < length, "replicate": length, "circular": max(most, 0) <= left}
        if not fits[mode] or before + length + after < 0:
            raise ShapeError(f"pad: ({before}, {after}) is too much for dim {axis} of {input.shape} in mode {mode!r}")
        if before or after:
            out = _pad_axis(out, axis, before, after, mode, 0 if value is None else value)
    return input.clone() if out is input else out


def spans(length: int, size: int, x: Tensor) -> tuple[Tensor, Tensor]:
    """`size` spans that cover `length` evenly, as rows of places; and which of those are not just filling a row."""
    steps = count(size + 1, x._backend)[:, None] * length
    starts, ends = steps[:-1] // size, (steps[1:] + size - 1) // size
    places = starts + count(min(length, length // size + 2), x._backend)
    return places.minimum(ends - 1), places < ends


def average_to(x: Tensor, sizes: Sequence[int]) -> Tensor:
    """Resize the last axes, so that each element is the mean of the span that it covers."""
    out = widened(x)
    if all(size == 1 for size in sizes):
        return out.mean(tuple(range(-len(sizes), 0)), keepdim=True).to(x.dtype)
    for axis, size in enumerate(sizes, x.ndim - len(sizes)):
        shape = out.shape
        if shape[axis] % size:
            places, real = spans(shape[axis], size, x)
            terms = _read(out, axis, places).where(_along(real, x, axis), 0)
            counts = _along(real.sum(1), x, axis).to(out.dtype)
            out = divided_sum(functools.partial(Tensor.sum, dim=axis + 1), terms, counts)
        else:
            out = out.reshape(*shape[:axis], size, shape[axis] // size, *shape[axis + 1 :]).mean(axis + 1)
    return out.to(x.dtype)


def _ratio(a: int, b: int, x: Tensor) -> Any:
    """`a / max(b, 1)`. It is a tensor for an export, which can follow sizes as they vary, but not their quotients."""
    if any(getattr(mode, "varies_sizes", False) for mode in modes.dispatch_modes):
        return x.new_full((), a, dtype=float64) / x.new_full((), b, dtype=float64).clamp(min=1)
    return a / max(b, 1)


def _nearest(x: Tensor, axis: int, size: int, step: Any, offset: float) -> Tensor:
    shape, times = x.shape, size // x.shape[axis]
    # A repeat has a much quicker gradient than a lookup.
    if not isinstance(step, Tensor) and times * shape[axis] == size and step == 1 / times:
        repeated = x.unsqueeze(axis + 1).expand(*shape[: axis + 1], times, *shape[axis + 1 :])
        return repeated.clone().flatten(axis, axis + 1)
    places = (count(size, x._backend).to(float32) + offset) * step  # float32, so that ties fall as PyTorch's do
    return _read(x, axis, places.long().clamp(max=shape[axis] - 1))


def _filter(distance: Tensor, cubic: bool, a: float) -> Tensor:
    """The triangle, or Keys's cubic with slope `a` at distance 1."""
    d = distance.abs()
    if not cubic:
        return (1 - d).clamp(min=0)
    return (((a + 2) * d - (a + 3)) * d * d + 1).where(d < 1, (a * (d - 1) * (d - 2).square()).where(d < 2, 0))


def _blend(x: Tensor, axis: int, size: int, step: float, cubic: bool, align_corners: bool, antialias: bool) -> Tensor:
    length, outputs = x.shape[axis], count(size, x._backend).to(float64)[:, None]
    if align_corners:
        step = ((length - 1) / (size - 1) if size > 1 else 0) if antialias else _ratio(length - 1, size - 1, x)
    centres = outputs * step if align_corners and not antialias else (outputs + 0.5) * step - 0.5
    stretch = max(step, 1) if antialias else 1
    reach = (1 + cubic) * stretch
    places = (centres - reach).floor() + 1 + count(math.ceil(2 * reach), x._backend)
    weights = _filter((places - centres) / stretch, cubic, -0.5 if antialias else -0.75)
    if antialias:  # the filter stops at the edge; otherwise the edge repeats
        weights = weights.where((places >= 0) & (places < length), 0)
        weights = weights / weights.sum(1, keepdim=True)
    taps = _read(x, axis, places.T.long().clamp(0, length - 1))  # the few taps before the places, so that rows are long
    return (taps * _along(weights.T.to(x.dtype).contiguous(), x, axis)).sum(axis)


_BLENDED_AXES = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


@tensor_op()
def interpolate(
    input: Tensor, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest", align_corners: bool | None = None, recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:  # fmt: skip
    """Resize the axes after (N, C), to a size or by a factor."""
    check_choice("interpolate", "mode", mode, ("nearest", "nearest-exact", "area", *_BLENDED_AXES))
    lengths, axes = input.shape[2:], input.ndim - 2
    if axes < 1 or axes != _BLENDED_AXES.get(mode, axes):
        wanted = _BLENDED_AXES.get(mode, "some")
        raise ShapeError(f"interpolate: mode {mode!r} needs (N, C) and {wanted} more axes, got shape {input.shape}")
    if align_corners is not None and mode not in _BLENDED_AXES:
        raise ArgumentError(f"interpolate: align_corners is only for modes {', '.join(_BLENDED_AXES)}, not {mode}")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ArgumentError(f"interpolate: antialias is only for the modes bilinear and bicubic, not {mode}")
    if (size is None) == (scale_factor is None) or (size is not None and recompute_scale_factor):
        raise ArgumentError("interpolate: give either size, or scale_factor and perhaps recompute_scale_factor")
    given: Any = scale_factor if size is None else size
    factors = list(given) if isinstance(given, Sequence) else [given] * axes
    if len(factors) != axes:
        raise ShapeError(f"interpolate: {given} does not give one number for each axis after (N, C) of {input.shape}")
    if size is None:
        size = [math.floor(length * float(factor)) for length, factor in zip(lengths, factors)]
    sizes = per_axis("interpolate", "size", size, axes)
    if min(*sizes, *lengths) < 1:
        raise ShapeError(f"interpolate: cannot resize {tuple(lengths)} to {sizes}; all sizes must be positive")
    if not mode.startswith("nearest"):
        check_floating("interpolate", input)
    if mode == "area":
        return average_to(input, sizes)

    out = widened(input) if mode in _BLENDED_AXES else input
    for axis, length, wanted, factor in reversed(list(zip(range(2, input.ndim), lengths, sizes, factors))):
        if scale_factor is None or recompute_scale_factor:
            step = length / wanted if antialias else _ratio(length, wanted, input)
        elif wanted == length and (mode.endswith("linear") or antialias):
            step = 1  # as in PyTorch, a factor too near 1 to change the size moves nothing
        else:
            step = 1 / float(factor)
        if mode in _BLENDED_AXES:
            out = _blend(out, axis, wanted, step, mode == "bicubic", bool(align_corners), antialias)
        else:
            out = _nearest(out, axis, wanted, step, 0.5 if mode == "nearest-exact" else 0)
    return out.to(input.dtype)


@tensor_op()
def upsample(
    input: Tensor, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest", align_corners: bool | None = None,
) -> Tensor:  # fmt: skip
    """The old name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


@tensor_op()
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Spread (..., C * r * r, H, W) out to (..., C, H * r, W * r), where r is `upscale_factor`."""
    r = upscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-3] % (r * r):
        raise ShapeError(f"pixel_shuffle: expected (..., C * {r} * {r}, H, W), got shape {input.shape}")
    *batch, channels, height, width = input.shape
    blocks = input.unflatten(-3, (channels // (r * r), r, r)).movedim((-4, -3), (-3, -1))
    return blocks.reshape(*batch, channels // (r * r), height * r, width * r, copy=True)


@tensor_op()
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    r = downscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-2] % r or input.shape[-1] % r:
        raise ShapeError(f"pixel_unshuffle: expected (..., C, H * {r}, W * {r}), got shape {input.shape}")
    *batch, channels, height, width = input.shape
    blocks = input.reshape(*batch, channels, height // r, r, width // r, r).movedim((-3, -1), (-4, -3))
    return blocks.reshape(*batch, channels * r * r, height // r, width // r, copy=True)


@tensor_op()
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave the `groups` groups of channels of (N, C, ...)."""
    if input.ndim < 3 or groups < 1 or input.shape[1] % groups:
        raise ShapeError(f"channel_shuffle: expected (N, C * {groups}, L, ...), got shape {input.shape}")
    return input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2).reshape(input.shape, copy=True)

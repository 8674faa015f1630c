"""Padding and resizing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ..._base.dtypes import float32, float64
from ..._base.errors import ShapeError
from ..._core import dispatch, modes
from ..._tensor import Tensor
from ...backends._interface import Backend, Shape
from ...ops import cat
from ...ops._arguments import integers
from ...ops._conversion import check_floating, widened
from ...ops._creation import count, filled
from ...ops._declare import tensor_op
from ...ops._indexing.subscript import Take
from ...ops._range import divided_sum
from ...ops._resample import AxisMap, Resample
from .._arguments import ArgumentError, Sizes, check_choice, per_axis, remembered


def _read(x: Tensor, axis: int, places: Tensor) -> Tensor:
    return dispatch(Take(axis, 1), x, places)


def _along(factors: Tensor, x: Tensor, axis: int) -> Tensor:
    """`factors`, made to broadcast against what `_read` gives."""
    return factors.reshape(factors.shape + (1,) * (x.ndim - 1 - axis))


def _pad_taps(length: int, before: int, after: int, mode: str, backend: Backend) -> tuple[Tensor, float]:
    places = count(before + length + after, backend)[:, None] - before
    if mode == "constant":
        return places.where(places < length, -1), 1
    if mode == "circular" and max(before, after) > 0:  # it crops first; the others may read what they crop
        first = max(-before, 0)
        return (places - first) % (length - first + min(after, 0)) + first, 1
    return length - 1 - (length - 1 - places.abs()).abs() if mode == "reflect" else places.clamp(0, length - 1), 1


def _padded(amounts: Shape, mode: str, value: float, input: Tensor) -> Tensor:
    x = input
    for axis, before, after in zip(reversed(range(x.ndim)), amounts[::2], amounts[1::2]):
        if mode != "constant" and (before or after):
            x = _read(x, axis, _pad_taps(x.shape[axis], before, after, mode, x._backend)[0].squeeze(1))
        elif before or after:
            if min(before, after) < 0:
                x = x.narrow(axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
            first, last = [
                x.new_full((*x.shape[:axis], max(n, 0), *x.shape[axis + 1 :]), value) for n in (before, after)
            ]
            x = cat([first, x, last], axis)
    return input.clone() if x is input else x


@remembered
def _pad_op(shape: Shape, pad: Sequence[int], mode: str, value: float | None) -> Callable[[Tensor], Tensor]:
    check_choice("pad", "mode", mode, ("constant", "reflect", "replicate", "circular"))
    amounts = integers("pad", pad)
    if len(amounts) % 2 or len(amounts) > 2 * len(shape):
        raise ShapeError(f"pad: expected a pair of sizes for at most each axis of shape {shape}, got {amounts}")
    if value and mode != "constant":
        raise ArgumentError(f"pad: a value is only for mode 'constant', not {mode!r}")
    axes: list[AxisMap] = []
    for axis, before, after in zip(reversed(range(len(shape))), amounts[::2], amounts[1::2]):
        length, most = shape[axis], max(before, after)
        left = length + min(before, 0) + min(after, 0)
        fits = {"constant": left >= 0, "reflect": most < length, "replicate": length, "circular": max(most, 0) <= left}
        if not fits[mode] or before + length + after < 0:
            raise ShapeError(f"pad: ({before}, {after}) is too much for dim {axis} of {shape} in mode {mode!r}")
        taps = partial(_pad_taps, length, before, after, mode) if before or after else None
        axes.insert(0, (length, before + length + after, taps))
    composite = partial(_padded, amounts, mode, 0 if value is None else value)
    return composite if value or not axes else partial(dispatch, Resample(composite, axes))


@tensor_op()
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Grow the last axes. `pad` is (before, after) for the last axis, then for the one before it; negatives crop."""
    return _pad_op(input._array.shape, pad, mode, value)(input)


def spans(length: int, size: int, backend: Backend) -> tuple[Tensor, Tensor]:
    """`size` spans that cover `length` evenly, as rows of places; and which of those are not just filling a row."""
    steps = count(size + 1, backend)[:, None] * length
    starts, ends = steps[:-1] // size, (steps[1:] + size - 1) // size
    places = starts + count(min(length, length // size + 2), backend)
    return places.minimum(ends - 1), places < ends


def _span_taps(length: int, size: int, backend: Backend) -> tuple[Tensor, Tensor]:
    places, real = spans(length, size, backend)
    return places.where(real, -1), 1 / real.sum(1, keepdim=True).to(float64)


def _span_means(sizes: Shape, x: Tensor) -> Tensor:
    out = widened(x)
    for axis, size in enumerate(sizes, x.ndim - len(sizes)):
        shape = out.shape
        if shape[axis] % size:
            places, real = spans(shape[axis], size, x._backend)
            terms = _read(out, axis, places).where(_along(real, x, axis), 0)
            counts = _along(real.sum(1), x, axis).to(out.dtype)
            out = divided_sum(partial(Tensor.sum, dim=axis + 1), terms, counts)
        else:
            out = out.reshape(*shape[:axis], size, shape[axis] // size, *shape[axis + 1 :]).mean(axis + 1)
    return out.to(x.dtype)


def averaging(lengths: Shape, sizes: Shape) -> Callable[[Tensor], Tensor]:
    """The op that resizes the last axes, so that each element is the mean of the span that it covers."""
    if max(sizes) == 1:
        return partial(Tensor.mean, dim=tuple(range(-len(sizes), 0)), keepdim=True)
    axes = [(length, size, partial(_span_taps, length, size)) for length, size in zip(lengths, sizes)]
    return partial(dispatch, Resample(partial(_span_means, sizes), axes))


class _Resizing(NamedTuple):
    """How `interpolate` treats one axis. With no `step` between outputs, the sizes give it."""

    length: int
    size: int
    step: float | None
    mode: str
    align_corners: bool
    antialias: bool


def _ratio(a: int, b: int, backend: Backend) -> Any:
    """`a / max(b, 1)`. It is a tensor for an export, which can follow sizes as they vary, but not their quotients."""
    if any(getattr(mode, "varies_sizes", False) for mode in modes.dispatch_modes):
        return filled((), a, float64, backend) / filled((), b, float64, backend).clamp(min=1)
    return a / max(b, 1)


def _nearest_taps(how: _Resizing, backend: Backend) -> tuple[Tensor, float]:
    step, offset = how.step or _ratio(how.length, how.size, backend), 0.5 if how.mode == "nearest-exact" else 0
    if _repeats(how, step):
        return count(how.size, backend)[:, None] // (how.size // how.length), 1
    places = (count(how.size, backend).to(float32) + offset) * step  # float32, so that ties fall as PyTorch's do
    return places.long().clamp(max=how.length - 1)[:, None], 1


def _repeats(how: _Resizing, step: Any) -> bool:
    times = how.size // how.length
    return not isinstance(step, Tensor) and times * how.length == how.size and step == 1 / times


def _nearest(x: Tensor, axis: int, how: _Resizing) -> Tensor:
    if _repeats(how, how.step or _ratio(how.length, how.size, x._backend)):  # its gradient is quicker than a lookup's
        repeated = x.unsqueeze(axis + 1).expand(*x.shape[: axis + 1], how.size // how.length, *x.shape[axis + 1 :])
        return repeated.clone().flatten(axis, axis + 1)
    return _read(x, axis, _nearest_taps(how, x._backend)[0].squeeze(1))


def _filter(distance: Tensor, cubic: bool, a: float) -> Tensor:
    """The triangle, or Keys's cubic with slope `a` at distance 1."""
    d = distance.abs()
    if not cubic:
        return (1 - d).clamp(min=0)
    return (((a + 2) * d - (a + 3)) * d * d + 1).where(d < 1, (a * (d - 1) * (d - 2).square()).where(d < 2, 0))


def _blend_taps(how: _Resizing, backend: Backend) -> tuple[Tensor, Tensor]:
    length, size, step, mode, align_corners, antialias = how
    outputs, cubic = count(size, backend).to(float64)[:, None], mode == "bicubic"
    if antialias:
        step = ((length - 1) / (size - 1) if size > 1 else 0) if align_corners else step or length / size
    else:
        step = _ratio(length - 1, size - 1, backend) if align_corners else step or _ratio(length, size, backend)
    centres = outputs * step if align_corners and not antialias else (outputs + 0.5) * step - 0.5
    stretch = max(step, 1) if antialias else 1
    reach = (1 + cubic) * stretch
    places = (centres - reach).floor() + 1 + count(math.ceil(2 * reach), backend)
    weights = _filter((places - centres) / stretch, cubic, -0.5 if antialias else -0.75)
    if antialias:  # the filter stops at the edge; otherwise the edge repeats
        weights = weights.where((places >= 0) & (places < length), 0)
        weights = weights / weights.sum(1, keepdim=True)
    return places.long().clamp(0, length - 1), weights


def _blend(x: Tensor, axis: int, how: _Resizing) -> Tensor:
    places, weights = _blend_taps(how, x._backend)
    taps = _read(x, axis, places.T)  # the few taps before the places, so that rows are long
    return (taps * _along(weights.T.to(x.dtype).contiguous(), x, axis)).sum(axis)


_BLENDED_AXES = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


def _resized(axes: Sequence[_Resizing], x: Tensor) -> Tensor:
    out, resize = (widened(x), _blend) if axes[0].mode in _BLENDED_AXES else (x, _nearest)
    for axis, how in reversed(list(enumerate(axes, x.ndim - len(axes)))):
        out = resize(out, axis, how)
    return out.to(x.dtype)


@remembered
def _interpolate_op(
    shape: Shape, size: Sizes | None, scale_factor: float | Sequence[float] | None, mode: str,
    align_corners: bool | None, recompute_scale_factor: bool | None, antialias: bool,
) -> Callable[[Tensor], Tensor]:  # fmt: skip
    check_choice("interpolate", "mode", mode, ("nearest", "nearest-exact", "area", *_BLENDED_AXES))
    lengths, axes = shape[2:], len(shape) - 2
    if axes < 1 or axes != _BLENDED_AXES.get(mode, axes):
        wanted = _BLENDED_AXES.get(mode, "some")
        raise ShapeError(f"interpolate: mode {mode!r} needs (N, C) and {wanted} more axes, got shape {shape}")
    if align_corners is not None and mode not in _BLENDED_AXES:
        raise ArgumentError(f"interpolate: align_corners is only for modes {', '.join(_BLENDED_AXES)}, not {mode}")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ArgumentError(f"interpolate: antialias is only for the modes bilinear and bicubic, not {mode}")
    if (size is None) == (scale_factor is None) or (size is not None and recompute_scale_factor):
        raise ArgumentError("interpolate: give either size, or scale_factor and perhaps recompute_scale_factor")
    given: Any = scale_factor if size is None else size
    factors = list(given) if isinstance(given, Sequence) else [given] * axes
    if len(factors) != axes:
        raise ShapeError(f"interpolate: {given} does not give one number for each axis after (N, C) of {shape}")
    if size is None:
        size = [math.floor(length * float(factor)) for length, factor in zip(lengths, factors)]
    sizes = per_axis("interpolate", "size", size, axes)
    if min(*sizes, *lengths) < 1:
        raise ShapeError(f"interpolate: cannot resize {lengths} to {sizes}; all sizes must be positive")
    if mode == "area":
        return averaging(lengths, sizes)
    hows = []
    for length, wanted, factor in zip(lengths, sizes, factors):
        if scale_factor is None or recompute_scale_factor:
            step = None
        else:  # as in PyTorch, a factor too near 1 to change the size moves nothing
            step = 1 if wanted == length and (mode.endswith("linear") or antialias) else 1 / float(factor)
        hows.append(_Resizing(length, wanted, step, mode, bool(align_corners), antialias))
    taps = _blend_taps if mode in _BLENDED_AXES else _nearest_taps
    maps = [(how.length, how.size, partial(taps, how)) for how in hows]
    return partial(dispatch, Resample(partial(_resized, hows), maps))


@tensor_op()
def interpolate(
    input: Tensor, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest", align_corners: bool | None = None, recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:  # fmt: skip
    """Resize the axes after (N, C), to a size or by a factor."""
    op = _interpolate_op(input._array.shape, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    if not mode.startswith("nearest"):
        check_floating("interpolate", input)
    return op(input)


@tensor_op()
def upsample(
    input: Tensor, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest", align_corners: bool | None = None,
) -> Tensor:  # fmt: skip
    """The old name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


@tensor_op()
def upsample_nearest(input: Tensor, size: Sizes | None = None, scale_factor: float | None = None) -> Tensor:
    """An old name of `interpolate`."""
    return interpolate(input, size, scale_factor)


@tensor_op()
def upsample_bilinear(input: Tensor, size: Sizes | None = None, scale_factor: float | None = None) -> Tensor:
    """An old name of `interpolate` in mode "bilinear", with the corners aligned."""
    return interpolate(input, size, scale_factor, "bilinear", True)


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

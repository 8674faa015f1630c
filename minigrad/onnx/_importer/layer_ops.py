"""ONNX's layers. Those that ONNX defines by a function body are here only if ours is quicker or more accurate."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

from ... import ops, quant
from ..._base import dtypes
from ..._base.errors import ShapeError
from ..._tensor import Tensor
from ...backends._interface import Shape, Window
from ...nn import functional
from ...nn._arguments import per_axis
from ...nn.functional._conv import convolve_transposed
from ...nn.functional._resample import _along, _filter
from ...ops._conv import check_covered, check_filters, conv, max_pool, reduce_windows, window_over
from ...ops._conversion import check_floating, widened
from ...ops._linalg import vector_norm
from ...ops._rnn import gru, lstm
from .rules import DTypeAttribute, Host, rule
from .running import Run, scalar
from .tensor_ops import flatten, log_sum_exp, take

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


@rule("Gemm")
def _gemm(a: Tensor, b: Tensor, c: Any = None, *, alpha: float, beta: float, transA: int, transB: int) -> Tensor:
    a = a.mT if transA and a.ndim > 1 else a
    if a.dtype.is_floating_point and alpha == beta == transB == 1:
        return functional.linear(a, b, c)
    out = ops.matmul(a, b, transpose_b=bool(transB))
    out = out if alpha == 1 else (out if a.dtype.is_floating_point else out.double()) * alpha
    out = out if c is None or not beta else out + (c if beta == 1 else c * beta)
    return out if a.dtype.is_floating_point else out.to(a.dtype)


@rule("Elu", "Selu")
def _elu(x: Tensor, *, alpha: float, gamma: float = 1) -> Tensor:
    return functional.elu(x, alpha) * gamma


@rule("Gelu")
def _gelu(x: Tensor, *, approximate: Literal["none", "tanh"]) -> Tensor:
    return functional.gelu(x, approximate)


def _over_axis(function: Callable[..., Tensor], x: Tensor, *, axis: int, opset: int) -> Tensor:
    if opset >= 13 or axis in (-1, x.ndim - 1):
        return function(x, axis)
    return function(flatten(x, axis=axis), 1).reshape(x.shape)  # older opsets take all the later axes together


def _softmax(x: Tensor, axis: int) -> Tensor:
    """ONNX defines it by steps in the input's own dtype, and in float16 their rounding exceeds its tolerance."""
    if x.dtype is not dtypes.float16 or not 0 < x.shape[axis] < dtypes.finfo(x.dtype).max:  # the sum must be finite
        return ops.softmax(x, axis)
    powers = (x - x.detach().amax(axis, keepdim=True)).exp()
    return powers / powers.sum(axis, keepdim=True)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    if not x.numel():
        return x
    shifted = widened(x) - x.detach().amax(axis, keepdim=True)
    return (shifted - log_sum_exp(shifted, [axis], True)).to(x.dtype)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return ops.zeros_like(x).scatter(axis, x.argmax(axis, keepdim=True), 1)


for _name, _function in ("Softmax", _softmax), ("LogSoftmax", _log_softmax), ("Hardmax", _hardmax):
    rule(_name)(functools.partial(_over_axis, _function))


@rule("Dropout")
def _dropout(x: Tensor, ratio: Host = None, training_mode: Host = None, *, outputs: int, run: Run) -> list[Tensor]:
    if not (scalar(training_mode) and run.training):
        return [x, x.new_ones(x.shape, dtype=dtypes.bool)] if outputs > 1 else [x]
    factors = functional.dropout(ops.ones_like(x), 0.5 if ratio is None else scalar(ratio))
    return [x * factors, factors != 0]


# Norms


def _per_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.ndim - 2))


@rule("LayerNormalization")
def _layer_norm(x: Tensor, scale: Tensor, bias: Any = None, *, axis: int, epsilon: float, outputs: int) -> Any:
    shape, axes = tuple(x.shape[axis:]), tuple(range(axis % x.ndim, x.ndim))
    if scale.shape == shape and (bias is None or bias.shape == shape):
        out = functional.layer_norm(x, shape, scale, bias, epsilon)
    else:
        out = functional.layer_norm(x, shape, eps=epsilon) * scale + (0 if bias is None else bias)
    if outputs == 1:
        return out
    variance, mean = ops.var_mean(x.float(), axes, correction=0, keepdim=True)
    return out, mean, (variance + epsilon).rsqrt()


@rule("BatchNormalization")
def _batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float, momentum: float,
    training_mode: int = 0, outputs: int, run: Run,
) -> list[Tensor]:  # fmt: skip
    running = [mean, variance]
    wide = widened(x if x.ndim > 1 else x[:, None])
    if (training_mode or outputs > 1) and run.training:
        variance, mean = ops.var_mean(wide, [0, *range(2, x.ndim)], correction=0)
        pairs = zip(running, (mean, variance))
        running = [(old * momentum + new.detach() * (1 - momentum)).to(old.dtype) for old, new in pairs]
    factor = _per_channel(scale * (widened(variance) + epsilon).rsqrt(), x)
    out = (wide - _per_channel(mean, x)) * factor + _per_channel(bias, x)
    return [out.to(x.dtype).reshape(x.shape), *running, mean, variance]


# ONNX's bodies for GroupNormalization and the next op subtract the squared mean from the mean square, which cancels
# when the mean is large.
@rule("GroupNormalization", "InstanceNormalization")
def _group_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int | None = None) -> Tensor:
    return functional.group_norm(x, x.shape[1] if num_groups is None else num_groups, scale, bias, epsilon)


@rule("MeanVarianceNormalization")
def _mean_variance_norm(x: Tensor, *, axes: list[int], epsilon: float = 1e-9) -> Tensor:
    deviation, mean = ops.std_mean(widened(x), axes, correction=0, keepdim=True)
    return ((x - mean) / (deviation + epsilon)).to(x.dtype)


@rule("LpNormalization")
def _lp_norm(x: Tensor, *, axis: int, p: Literal[1, 2]) -> Tensor:
    norm = vector_norm(widened(x), p, axis, keepdim=True)
    return (x / norm.where(norm != 0, 1)).to(x.dtype)


@rule("LRN")
def _local_response_norm(x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    squares = functional.pad(widened(x).square(), [0, 0] * (x.ndim - 2) + [(size - 1) // 2, size // 2])
    total = functools.reduce(ops.add, [squares.narrow(1, start, x.shape[1]) for start in range(size)])
    return (x / (bias + alpha / size * total) ** beta).to(x.dtype)


# Windows


def _halves(totals: list[int], auto_pad: str) -> list[int]:
    before = [total // 2 if auto_pad == "SAME_UPPER" else total - total // 2 for total in totals]
    return before + [total - first for total, first in zip(totals, before)]


def _window(
    x: Tensor, kernel: Any, auto_pad: str, pads: Any, strides: Any, dilations: Any, ceil_mode: int = 0
) -> tuple[Window, Shape]:
    """The window, and the padding after each axis."""
    axes = len(kernel)
    if x.ndim != axes + 2 or not axes:
        raise ShapeError(f"onnx: a kernel of {tuple(kernel)} does not fit shape {x.shape}")
    strides, dilations, pads = strides or [1] * axes, dilations or [1] * axes, pads or [0] * 2 * axes
    if auto_pad.startswith("SAME"):
        geometry = zip(x.shape[2:], kernel, strides, dilations)
        pads = _halves([max((taps - 1) * gap - (n - 1) % step, 0) for n, taps, step, gap in geometry], auto_pad)
    given = list(kernel), strides, dilations, pads[:axes], pads[axes:]
    size, steps, gaps, before, after = [per_axis("onnx", "each size", values, axes) for values in given]
    rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
    return window_over("onnx", x.shape, size, steps, before, gaps, padding_after=after, ceil_mode=rounds_up), after


@rule("Conv")
def _conv(
    x: Tensor, weight: Tensor, bias: Any = None, *, group: int, auto_pad: AutoPad, kernel_shape: Any = None,
    pads: Any = None, strides: Any = None, dilations: Any = None,
) -> Tensor:  # fmt: skip
    window = _window(x, weight.shape[2:], auto_pad, pads, strides, dilations)[0]
    check_floating("Conv", x)
    check_filters("Conv", x.shape, weight.shape, None if bias is None else bias.shape, group)
    return conv(x, weight, bias, window, group)


@rule("ConvTranspose")
def _conv_transpose(
    x: Tensor, weight: Tensor, bias: Any = None, *, group: int, auto_pad: AutoPad, kernel_shape: Any = None,
    pads: Any = None, strides: Any = None, dilations: Any = None, output_padding: Any = None, output_shape: Any = None,
) -> Tensor:  # fmt: skip
    axes = x.ndim - 2
    strides, extras = strides or [1] * axes, output_padding or [0] * axes
    out = convolve_transposed(axes, x, weight, None, strides, 0, 0, group, dilations or 1)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-axes:] if output_shape else [n * step for n, step in zip(x.shape[2:], strides)]
        totals = [n + extra - size for n, extra, size in zip(out.shape[2:], extras, wanted)]
        pads = _halves([max(total, 0) for total in totals], auto_pad)
        extras = [extra - min(total, 0) for extra, total in zip(extras, totals)]
    pads = pads or [0] * 2 * axes
    out = functional.pad(out, [n for i in reversed(range(axes)) for n in (-pads[i], extras[i] - pads[axes + i])])
    return out if bias is None else out + _per_channel(bias, x).to(out.dtype)


@rule("MaxPool")
def _max_pool(
    x: Tensor, *, kernel_shape: Any, auto_pad: AutoPad, ceil_mode: int, pads: Any = None, strides: Any = None,
    dilations: Any = None, outputs: int,
) -> list[Tensor]:  # fmt: skip
    window = _window(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)[0]
    check_covered("MaxPool", x.shape, window)
    out, places = max_pool(x, window, outputs > 1)
    if outputs == 1:
        return [out]
    planes = ops.arange(math.prod(x.shape[:2]), device=x.device).reshape(*x.shape[:2], *[1] * (x.ndim - 2))
    return [out, places + planes * math.prod(x.shape[2:])]  # ONNX counts through the whole tensor


@rule("AveragePool", "LpPool")
def _sum_pool(
    x: Tensor, *, kernel_shape: Any, auto_pad: AutoPad, ceil_mode: int = 0, pads: Any = None, strides: Any = None,
    dilations: Any = None, count_include_pad: int = 0, p: int | None = None,
) -> Tensor:  # fmt: skip
    images, (window, after) = widened(x), _window(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    if p is not None:
        return reduce_windows(images, window, lambda patches: vector_norm(patches, p, (2, 3))).to(x.dtype)
    sums, counted = reduce_windows(images, window), list(x.shape[2:])
    if count_include_pad:  # but not what `ceil_mode` adds to it
        counted = list(map(sum, zip(counted, window.padding, after)))
        window = window._replace(padding=(0,) * len(after))
    return (sums / reduce_windows(images.new_ones(1, 1, *counted), window)).to(x.dtype)


rule("GlobalAveragePool")(lambda x: x.mean(tuple(range(2, x.ndim)), keepdim=True))
rule("GlobalMaxPool")(lambda x: x.amax(tuple(range(2, x.ndim)), keepdim=True))
rule("GlobalLpPool")(lambda x, *, p: vector_norm(x, p, tuple(range(2, x.ndim)), keepdim=True))

_NEAREST: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda at: (at - 0.5).ceil(), "round_prefer_ceil": lambda at: (at + 0.5).floor(),
    "floor": ops.floor, "ceil": ops.ceil,
}  # fmt: skip


@rule("Resize")
def _resize(
    x: Tensor, roi: Host = None, scales: Host = None, sizes: Host = None, *,
    mode: Literal["nearest", "linear", "cubic"],
    coordinate_transformation_mode: Literal[
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
    ],
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"], cubic_coeff_a: float,
    exclude_outside: int, extrapolation_value: float, antialias: int = 0, axes: Any = None, old_meaning: bool = False,
) -> Tensor:  # fmt: skip
    out, how = x if mode == "nearest" or x.dtype.is_floating_point else x.double(), coordinate_transformation_mode
    for axis, target in zip([axis % x.ndim for axis in axes or range(x.ndim)], sizes or scales, strict=True):
        length = x.shape[axis]
        exact = target if sizes else length * target
        if exact == length:
            continue
        size = int(exact if sizes else dtypes.float32._numpy.type(exact))  # 10 * 0.7 must be 7, as it is in float32
        at = ops.arange(size, dtype=dtypes.float64, device=x.device)[:, None]
        if how == "align_corners" or (how == "pytorch_half_pixel" and size == 1):
            at = at * (length - 1) / max(size - 1, 1)
        else:
            at = at * length / exact if how == "asymmetric" else (at + 0.5) * length / exact - 0.5
            at = at + length / 2 * (1 - size / exact) if how == "half_pixel_symmetric" else at
        if mode == "nearest":
            rounded = ops.ceil if old_meaning and exact < length else _NEAREST[nearest_mode]
            out = take(out, rounded(at[:, 0].float()).clamp(0, length - 1), axis=axis)
            continue
        stretch = max(length / exact, 1) if antialias else 1
        radius = stretch * (2 if mode == "cubic" else 1)
        places = (at - radius).floor() + 1 + ops.arange(math.ceil(2 * radius), device=x.device)
        weights = _filter((places - at) / stretch, mode == "cubic", cubic_coeff_a)
        weights = weights.where((places >= 0) & (places < length), 0) if exclude_outside else weights
        weights = _along((weights / weights.sum(1, keepdim=True)).to(widened(out).dtype), x, axis)
        out = (take(out, places.clamp(0, length - 1), axis=axis) * weights).sum(axis + 1)
    # A cubic overshoots, which must not wrap around in integers.
    return out.to(x.dtype) if out.dtype is x.dtype or x.dtype.is_floating_point else _saturated(out, 0, x.dtype)


@rule("PRelu")
def _prelu(x: Tensor, slope: Tensor, *, old_meaning: bool = False) -> Tensor:
    if old_meaning and slope.ndim == 1:  # one for each channel
        slope = slope.reshape(-1, *[1] * (x.ndim - 2))
    return ops.where(x < 0, x * slope, x)


@rule("AffineGrid")
def _affine_grid(theta: Tensor, size: Host, *, align_corners: int) -> Tensor:
    def centres(n: int) -> Tensor:  # ONNX's body fails where a size is 1, even the batch's
        doubled = ops.arange(1 - n, n, 2, dtype=widened(theta).dtype, device=theta.device)
        return doubled / max(n - align_corners, 1)

    places = ops.meshgrid(*map(centres, size[2:]), indexing="ij")
    points = ops.stack([*reversed(places), ops.ones_like(places[0])], -1)
    return (points.flatten(0, -2) @ widened(theta).mT).reshape(size[0], *size[2:], len(places)).to(theta.dtype)


# Recurrent layers. A state is [h], or [h, c] for the LSTM.


def _cell(op: str, x: Tensor, state: Any, weight: Tensor, bias: Tensor, peep: Any, after: bool, *f: Any) -> Any:
    """The next state. `after` is whether a GRU resets h after its product, and `f` holds the activations."""
    h = state[0]
    if op == "RNN":
        return [f[0](x + functional.linear(h, weight, bias))]
    if op == "GRU":
        cut = 2 * h.shape[1]
        keep, reset = f[0](x[:, :cut] + functional.linear(h, weight[:cut], bias[:cut])).chunk(2, 1)
        new = functional.linear(h if after else h * reset, weight[cut:], bias[cut:])
        return [(1 - keep) * f[1](x[:, cut:] + (new * reset if after else new)) + keep * h]
    (admit, show, keep, new), c = (x + functional.linear(h, weight, bias)).chunk(4, 1), state[1]
    peep = (0, 0, 0) if peep is None else peep.chunk(3)
    c = f[0](keep + peep[2] * c) * c + f[0](admit + peep[0] * c) * f[1](new)
    return [f[0](show + peep[1] * c) * f[2](c), c]


def _reordered(gates: Tensor, *order: int) -> Tensor:
    parts = gates.chunk(len(order))
    return ops.cat([parts[index] for index in order])


def _recurrent(
    op: str, usual: list[str], x: Tensor, w: Tensor, r: Tensor, b: Any = None, lengths: Any = None, h: Any = None,
    c: Any = None, peep: Any = None, *, direction: Literal["forward", "reverse", "bidirectional"], hidden_size: int = 0,
    activations: Literal["Sigmoid", "Tanh", "Relu", None] = None, layout: int = 0, linear_before_reset: int = 0,
) -> list[Tensor]:  # fmt: skip
    x, h, c = [part.transpose(0, 1) if layout and part is not None else part for part in (x, h, c)]
    zeros = x.new_zeros(len(w), x.shape[1], r.shape[2])
    first = [zeros if part is None else part for part in ([h, c] if op == "LSTM" else [h])]
    b, sweeps = w.new_zeros(len(w), 2 * w.shape[1]) if b is None else b, []
    for side in range(len(w)):
        back, state = bool(side) or direction == "reverse", [part[side] for part in first]
        names = list(activations[side * len(usual) :][: len(usual)]) if activations else usual
        (w_bias, r_bias), steps = b[side].chunk(2), x.flip(0) if back else x
        fused = names == usual and lengths is None and peep is None
        if fused and op == "LSTM":
            w_side, r_side, bias = [_reordered(part, 0, 2, 3, 1) for part in (w[side], r[side], w_bias + r_bias)]
            hs, last = lstm(functional.linear(steps, w_side, bias), r_side, *state)
            state = [hs[-1], last]
        elif fused and op == "GRU" and linear_before_reset:
            w_side, r_side, w_bias, r_bias = [_reordered(part, 1, 0, 2) for part in (w[side], r[side], w_bias, r_bias)]
            hs = gru(functional.linear(steps, w_side, w_bias), r_side, r_bias, *state)
            state = [hs[-1]]
        else:
            settings = r[side], r_bias, None if peep is None else peep[side], bool(linear_before_reset)
            functions, seen = [getattr(ops, name.lower()) for name in names], []
            for time, gates in enumerate(functional.linear(steps, w[side], w_bias).unbind()):
                new = _cell(op, gates, state, *settings, *functions)
                live = None if lengths is None else lengths[:, None] > (len(x) - 1 - time if back else time)
                state = new if live is None else [now.where(live, old) for now, old in zip(new, state)]
                seen.append(new[0] if live is None else new[0].where(live, 0))
            hs = ops.stack(seen)
        sweeps.append([hs.flip(0) if back else hs, *state])
    every, *last_state = [ops.stack(parts, -3) for parts in zip(*sweeps)]
    return [part.movedim(-2, 0) if layout else part for part in (every, *last_state)]


for _name, _usual in ("RNN", ["Tanh"]), ("GRU", ["Sigmoid", "Tanh"]), ("LSTM", ["Sigmoid", "Tanh", "Tanh"]):
    rule(_name)(functools.partial(_recurrent, _name, _usual))


# Quantisation. Unlike `quant.quantize`, ONNX allows blocks, negative scales and NaN.


def _spread(values: Tensor | None, x: Tensor, axis: int = 0, block_size: int = 0) -> Any:
    """A scale or zero point for all of `x`, for each place along `axis`, or for each block, made to broadcast."""
    if values is None or values.numel() == 1:
        return 0 if values is None else values.reshape(())
    if block_size:
        return take(values, ops.arange(x.shape[axis], device=x.device) // block_size, axis=axis)
    return _along(values, x, axis % x.ndim)


def _saturated(x: Tensor, zero: Any, dtype: dtypes.dtype) -> Tensor:
    limits = dtypes.iinfo(dtype)
    return (widened(x.detach()).round() + zero).clamp(limits.min, limits.max).to(dtype)


@rule("QuantizeLinear")
def _quantize(
    x: Tensor, scale: Tensor, zero: Any = None, *, axis: int = 1, block_size: int = 0,
    output_dtype: DTypeAttribute = None, precision: DTypeAttribute = None, saturate: int = 1,
) -> Tensor:  # fmt: skip
    working = precision or (scale.dtype if scale.dtype.is_floating_point else dtypes.float64)
    steps = x.to(working) / _spread(scale.to(working), x, axis, block_size)
    dtype = output_dtype or dtypes.uint8 if zero is None else zero.dtype
    return _saturated(steps, _spread(zero, x, axis, block_size), dtype)


@rule("DequantizeLinear")
def _dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DTypeAttribute = None,
) -> Tensor:
    steps = x.float() - _spread(zero, x, axis, block_size)
    return (steps * _spread(scale, x, axis, block_size)).to(output_dtype or scale.dtype)


@rule("MatMulInteger")
def _integer_matmul(a: Tensor, b: Tensor, a_zero: Any = None, b_zero: Any = None) -> Tensor:
    return quant.matmul(a, b, 0 if a_zero is None else a_zero, 0 if b_zero is None else b_zero)


@rule("QLinearMatMul")
def _quantized_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    a_scale = a_scale[:, None] if a_scale.ndim == 1 and a_scale.numel() > 1 else a_scale
    factor = a_scale.float() * b_scale.float() / scale.float()
    return _saturated(quant.matmul(a, b, a_zero, b_zero) * factor, zero, zero.dtype)


@rule("ConvInteger")
def _integer_conv(
    x: Tensor, weight: Tensor, x_zero: Any = None, w_zero: Any = None, *, group: int, auto_pad: AutoPad,
    kernel_shape: Any = None, pads: Any = None, strides: Any = None, dilations: Any = None,
) -> Tensor:  # fmt: skip
    x, weight = x.double() - _spread(x_zero, x), weight.double() - _spread(w_zero, weight)  # float64 sums them exactly
    return _conv(x, weight, group=group, auto_pad=auto_pad, pads=pads, strides=strides, dilations=dilations).int()


@rule("QLinearConv")
def _quantized_conv(
    x: Tensor, x_scale: Tensor, x_zero: Tensor, weight: Tensor, w_scale: Tensor, w_zero: Tensor, scale: Tensor,
    zero: Tensor, bias: Any = None, *, group: int, auto_pad: AutoPad, kernel_shape: Any = None, pads: Any = None,
    strides: Any = None, dilations: Any = None,
) -> Tensor:  # fmt: skip
    sums = _integer_conv(
        x, weight, x_zero, w_zero, group=group, auto_pad=auto_pad, pads=pads, strides=strides, dilations=dilations
    )
    sums = sums if bias is None else sums + _per_channel(bias, x)
    return _saturated(sums * _per_channel(x_scale * w_scale / scale, x), zero, zero.dtype)

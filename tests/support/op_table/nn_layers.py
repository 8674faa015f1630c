"""Layers in `nn.functional`. The references are plain loops over places."""

import functools
import itertools
import math

import numpy as np

import minigrad as mg

from .opinfo import FLOATS, OpInfo, S, X


def layer(name, reference, samples, bad=(), dtypes=FLOATS, slack=4, **more):
    return OpInfo(f"nn.functional.{name}", reference, samples, dtypes, bad, slack=slack, **more)


def each_axis(value, axes):
    return np.broadcast_to(value, axes)


def taps_of(place, size, stride, padding, dilation):
    """(tap, the place in the input that it reads) for each tap of one window."""
    start = np.multiply(place, stride) - padding
    return [(tap, tuple(start + np.multiply(tap, dilation))) for tap in np.ndindex(*size)]


def inside(place, lengths, margin=0):
    return np.all((np.add(place, margin) >= 0) & (np.subtract(place, margin) < lengths))


def conv(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    size, axes = np.array(weight.shape[2:]), weight.ndim - 2
    reach, lengths = (size - 1) * dilation, x.shape[-axes:]
    total = reach if padding == "same" else 0 if padding == "valid" else 2 * np.array(padding)
    out = np.zeros((*x.shape[: -axes - 1], len(weight), *((np.add(lengths, total) - reach - 1) // stride + 1)))
    for o, c, *place in np.ndindex(*weight.shape[:2], *out.shape[-axes:]):
        channel = o // (len(weight) // groups) * weight.shape[1] + c
        for tap, source in taps_of(place, size, stride, total // 2, dilation):
            if inside(source, lengths):
                out[..., o, *place] += x[..., channel, *source] * weight[o, c, *tap]
    return out if bias is None else out + bias.reshape(-1, *[1] * axes)


def conv_transpose(x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    size, axes = np.array(weight.shape[2:]), weight.ndim - 2
    reached = np.subtract(x.shape[-axes:], 1) * stride + (size - 1) * dilation + 1
    lengths = reached - 2 * np.array(padding) + output_padding
    out = np.zeros((*x.shape[: -axes - 1], weight.shape[1] * groups, *lengths))
    for c, o, *place in np.ndindex(*weight.shape[:2], *x.shape[-axes:]):
        channel = c // (len(weight) // groups) * weight.shape[1] + o
        for tap, target in taps_of(place, size, stride, padding, dilation):
            if inside(target, lengths):
                out[..., channel, *target] += x[..., c, *place] * weight[c, o, *tap]
    return out if bias is None else out + bias.reshape(-1, *[1] * axes)


def windows(lengths, size, stride, padding, dilation, ceil_mode):
    """The shape of the result, and the places that each window reads."""
    size, stride = each_axis(size, len(lengths)), stride or size
    room = np.add(lengths, 2 * np.array(padding)) - (size - 1) * dilation - 1
    shape = (np.ceil if ceil_mode else np.floor)(room / stride).astype(int) + 1
    shape -= (shape - 1) * stride >= np.add(lengths, padding)
    return shape, [[at for _, at in taps_of(place, size, stride, padding, dilation)] for place in np.ndindex(*shape)]


def adaptive_windows(lengths, output_size):
    shape = [size or length for size, length in zip(each_axis(output_size, len(lengths)), lengths)]
    spans = [[range(i * n // m, math.ceil((i + 1) * n / m)) for i in range(m)] for n, m in zip(lengths, shape)]
    return shape, [list(itertools.product(*ranges)) for ranges in itertools.product(*spans)]


def maxima(x, shape, groups, return_indices):
    lengths, leading = x.shape[-len(shape) :], x.shape[: -len(shape)]
    flat = x.reshape(*leading, math.prod(lengths))
    groups = [np.array([np.ravel_multi_index(at, lengths) for at in group if inside(at, lengths)]) for group in groups]
    places = np.stack([group[flat[..., group].argmax(-1)] for group in groups], -1)
    out = np.take_along_axis(flat, places, -1).reshape(*leading, *shape)
    return (out, places.reshape(out.shape)) if return_indices else out


def means(x, shape, groups, margin=0, divisor=None):
    lengths = x.shape[-len(shape) :]
    sums = np.stack([sum(x[..., *at] for at in group if inside(at, lengths)) for group in groups], -1)
    counts = [divisor or sum(inside(at, lengths, margin) for at in group) for group in groups]
    return (sums / counts).reshape(*x.shape[: -len(shape)], *shape)


def max_pool(axes, x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False):
    return maxima(x, *windows(x.shape[-axes:], kernel_size, stride, padding, dilation, ceil_mode), return_indices)


def avg_pool(axes, x, size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None):
    found = windows(x.shape[-axes:], size, stride, padding, 1, ceil_mode)
    return means(x, *found, padding if count_include_pad else 0, divisor_override)


def adaptive_avg_pool(axes, x, output_size):
    return means(x, *adaptive_windows(x.shape[-axes:], output_size))


def adaptive_max_pool(axes, x, output_size, return_indices=False):
    return maxima(x, *adaptive_windows(x.shape[-axes:], output_size), return_indices)


def standardized(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def batch_norm(x, mean, variance, weight=1, bias=0, training=False, eps=1e-5):
    x = np.moveaxis(x, 1, -1)
    out = standardized(x, tuple(range(x.ndim - 1)), eps) if training else (x - mean) / np.sqrt(variance + eps)
    return np.moveaxis(out * weight + bias, -1, 1)


def layer_norm(x, shape, weight=1, bias=0, eps=1e-5):
    return standardized(x, tuple(range(-len(shape), 0)), eps) * weight + bias


def group_norm(x, groups, weight=1, bias=0, eps=1e-5):
    out = standardized(x.reshape(len(x), groups, -1), -1, eps).reshape(x.shape)
    return np.moveaxis(np.moveaxis(out, 1, -1) * weight + bias, -1, 1)


def rms_norm(x, shape, weight=1, eps=None):
    return x / np.sqrt((x**2).mean(tuple(range(-len(shape), 0)), keepdims=True) + eps) * weight


def normalize(x, p=2, dim=1, eps=1e-12):
    return x / np.maximum((np.abs(x) ** p).sum(dim, keepdims=True) ** (1 / p), eps)


def cosine_similarity(a, b, dim=1):
    a, b = np.broadcast_arrays(a, b)
    return (normalize(a, 2, dim) * normalize(b, 2, dim)).sum(dim)


def pad(x, amounts, mode="constant", value=0):
    pairs = np.array([(0, 0)] * (x.ndim - len(amounts) // 2) + list(zip(amounts[::2], amounts[1::2]))[::-1])
    how = {"constant_values": value} if mode == "constant" else {}
    out = np.pad(x, pairs.clip(min=0), {"replicate": "edge", "circular": "wrap"}.get(mode, mode), **how)
    return out[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in pairs)]


def resampled(line, size, step, mode, align_corners, antialias):
    length, outputs = len(line), np.arange(size)
    if mode.startswith("nearest"):
        return line[((outputs + 0.5 * (mode != "nearest")) * step).astype(int)]
    centres = np.linspace(0, length - 1, size) if align_corners else (outputs + 0.5) * step - 0.5
    if antialias:
        weights = (1 - abs(np.arange(length) - centres[:, None]) / max(step, 1)).clip(min=0)
        return weights @ line / weights.sum(1)
    if mode != "bicubic":
        return np.interp(centres, np.arange(length), line)
    d = abs(np.arange(-3, length + 3) - centres[:, None])
    weights = np.select([d < 1, d < 2], [np.polyval([1.25, -2.25, 0, 1], d), np.polyval([-0.75, 3.75, -6, 3], d)])
    return weights @ np.pad(line, 3, "edge")


def interpolate(x, size=None, scale_factor=None, mode="nearest", align_corners=None, antialias=False):
    if mode == "area":
        return adaptive_avg_pool(x.ndim - 2, x, size)
    for axis, given in enumerate(each_axis(size or scale_factor, x.ndim - 2), 2):
        wanted, step = (given, x.shape[axis] / given) if size else (int(x.shape[axis] * given), 1 / given)
        x = np.apply_along_axis(resampled, axis, x, wanted, step, mode, align_corners, antialias)
    return x


def attention(q, k, v, attn_mask=None, is_causal=False, scale=None, enable_gqa=False):
    if enable_gqa:
        k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    powers = np.exp(q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5))
    if attn_mask is not None:
        powers = powers * (attn_mask if attn_mask.dtype == bool else np.exp(attn_mask))
    powers = np.tril(powers) if is_causal else powers
    return np.nan_to_num(powers / powers.sum(-1, keepdims=True)) @ v


def multi_head(query, key, value, width, heads, weight, bias, _k, _v, _zero, _p, out_weight, out_bias, **how):
    q, k, v = (
        (x @ w.T + b).reshape(*x.shape[:2], heads, -1).transpose(1, 2, 0, 3)
        for x, w, b in zip((query, key, value), np.split(weight, 3), np.split(bias, 3))
    )
    mask = ~how["key_padding_mask"][:, None, None]
    out = attention(q, k, v, mask).transpose(2, 0, 1, 3).reshape(query.shape) @ out_weight.T + out_bias
    return out, attention(q, k, np.eye(len(key)), mask).mean(1)


of = functools.partial
IDS = np.array([[2, 0], [2, 1]])
SEEN = np.array([[True, False, True], [False, False, False]])
SHAPE = mg.ShapeError
OUTSIDE = "out of range|out of bounds.*earlier op"  # a GPU tells later, and less

OPS = [
    layer(
        "linear", lambda x, w, b=0: x @ w.T + b,
        [S(X(2, 3), X(4, 3), X(4)), S(X(3), X(2, 3)), S(X(2, 1, 3), X(2, 3), X(2)), S(X(0, 3), X(2, 3), X(2))],
        [(S(X(2, 3), X(3, 4)), SHAPE, "in_features"), (S(np.ones((2, 3)), X(4, 3)), mg.DTypeError, "float64")],
    ),
    layer(
        "embedding", lambda ids, table: table[ids],
        [S(IDS, X(3, 2)), S(np.array(1), X(2, 3)), S(IDS.astype("int32"), X(4, 1)), S(np.zeros(0, int), X(2, 2))],
        [
            (S(IDS, X(2, 2)), IndexError, OUTSIDE), (S(-IDS, X(3, 2)), IndexError, OUTSIDE),
            (S(X(2), X(3, 2)), mg.DTypeError, "long"), (S(IDS, X(3, 2), 3), ValueError, "padding_idx"),
            (S(IDS, X(3, 2), sparse=True, scale_grad_by_freq=True), NotImplementedError, "sparse"),
        ],
    ),
    layer(
        "one_hot", lambda ids, n=None: np.eye(n or ids.max() + 1)[ids], [S(IDS), S(IDS, 5), S(np.array(1), 2)],
        [(S(ids, 2), (RuntimeError, IndexError), "from 0 to 1|earlier op") for ids in (IDS, -IDS)],
        dtypes=["int64"],
    ),
    layer(
        "conv1d", conv,
        [
            S(X(2, 2, 5), X(2, 2, 2), X(2), 2, 1), S(X(2, 6), X(4, 1, 2), None, 1, 0, 2, 2),
            S(X(1, 1, 4), X(1, 1, 3), padding="same", dilation=2),
        ],
        [(S(X(1, 1, 2, 5), X(1, 1, 2)), SHAPE, r"\(N, C, L\)"), (S(X(1, 1, 5), X(1, 1, 2, 2)), SHAPE, "3 axes")],
    ),
    layer(
        "conv2d", conv,
        [
            S(X(2, 2, 3, 3), X(2, 2, 2, 2), X(2)), S(X(1, 1, 6, 5), X(1, 1, 3, 2), None, (2, 2), (0, 0)),
            S(X(2, 4, 3), X(2, 1, 2, 2), X(2), (3, 1), (1, 0), (2, 1), 2),
            S(X(1, 1, 3, 3), X(1, 1, 2, 3), padding="same"),
            S(X(1, 1, 2, 2), X(2, 1, 1, 1), padding="valid"), S(X(0, 1, 3, 3), X(2, 1, 2, 2), X(2)),
        ],
        [
            (S(X(1, 2, 3, 3), X(1, 3, 2, 2)), SHAPE, "needs 3 channels"),
            (S(X(1, 2, 2), X(1, 1, 3, 3)), SHAPE, "larger"),
            (S(X(1, 4, 4), X(1, 1, 3, 3), stride=2, padding="same"), SHAPE, "stride of 1"),
            (S(X(1, 4, 4), X(1, 1, 3, 3), padding="full"), ValueError, "'same'"),
            (S(X(1, 4, 4), X(1, 1, 3, 3), padding=1.5), TypeError, "integers"),
        ],
    ),
    layer(
        "conv_transpose1d", conv_transpose,
        [S(X(2, 2, 3), X(2, 1, 3), X(1), 2, 1, 1), S(X(2, 3), X(2, 2, 2), None, 1, 0, 1, 2, 2)],
    ),
    layer(
        "conv_transpose2d", conv_transpose,
        [
            S(X(1, 2, 2, 2), X(2, 2, 2, 3), X(2), (2, 1), (0, 1), (1, 0)),
            S(X(2, 2, 1), X(2, 1, 2, 2), groups=2, dilation=2),
            S(X(0, 1, 2, 2), X(1, 2, 2, 2)),
        ],
        [
            (S(X(1, 2, 2), X(2, 1, 2, 2)), SHAPE, "needs 2 channels"),
            (S(X(1, 2, 2), X(1, 1, 2, 2), output_padding=1), SHAPE, "output_padding"),
            (S(X(1, 2, 2), X(1, 1, 2, 2), padding=2), SHAPE, "no output"),
        ],
    ),
    layer("max_pool1d", of(max_pool, 1), [S(X(2, 1, 5), 2), S(X(2, 7), 3, 2, 1, 2, True, True)]),
    layer(
        "max_pool2d", of(max_pool, 2),
        [
            S(X(2, 1, 4, 3), 2, np.int64(2)), S(X(1, 5, 4), (3, 2), (2, 1), (1, 0), return_indices=True),
            S(X(1, 1, 3, 5), 2, 2, 1, ceil_mode=True), S(X(1, 1, 4, 4), 2, 1, 0, 2), S(X(0, 1, 2, 2), 2),
        ],
        [(S(X(1, 4, 4), 2, padding=2), SHAPE, "half"), (S(X(4, 4), 2), SHAPE, "C, H, W")],
    ),
    layer(
        "avg_pool1d", of(avg_pool, 1), [S(X(2, 1, 5), 2), S(X(2, 6), 3, 2, 1, True), S(X(1, 6), 3, 2, 1, True, False)]
    ),
    layer(
        "avg_pool2d", of(avg_pool, 2),
        [
            S(X(2, 1, 4, 3), 2), S(X(1, 4, 4), (3, 2), 2, (1, 0), True), S(X(1, 1, 3, 3), 3, 1, 1, False, False),
            S(X(1, 3, 3), 2, ceil_mode=True, divisor_override=5),
        ],
        [(S(X(1, 2, 2), 2, divisor_override=0), SHAPE, "zero")],
    ),
    layer("adaptive_avg_pool1d", of(adaptive_avg_pool, 1), [S(X(2, 1, 5), 3), S(X(2, 4), 2), S(X(1, 2), 5)]),
    layer(
        "adaptive_avg_pool2d", of(adaptive_avg_pool, 2),
        [S(X(2, 1, 3, 2), 1), S(X(1, 5, 4), (3, 2)), S(X(1, 1, 2, 3), (None, 2)), S(X(0, 1, 3, 3), 2)],
        [(S(X(1, 2, 2), -1), SHAPE, "positive"), (S(X(1, 2, 2), (1, 1, 1)), SHAPE, "one integer or 2")],
    ),
    layer("adaptive_max_pool1d", of(adaptive_max_pool, 1), [S(X(2, 1, 5), 3), S(X(2, 4), 1, True)]),
    layer("adaptive_max_pool2d", of(adaptive_max_pool, 2), [S(X(1, 2, 3, 2), 1), S(X(1, 5, 3), (3, 2), True)]),
    layer(
        "batch_norm", batch_norm,
        [
            S(X(3, 2, 2, 1), None, None, X(2), X(2), True), S(X(4, 2), None, None, training=True, eps=0.1),
            S(X(2, 2, 2), X(2, grad=False), X(2, low=0.5, grad=False), X(2), X(2)),
        ],
        [
            (S(X(1, 2), X(2), X(2), training=True), SHAPE, "more than 1 value per channel"),
            (S(X(4, 2), X(2), X(3), training=True), SHAPE, r"\(3,\)"),
            (S(X(4, 2), None, None), ValueError, "running_mean"),
            (S(np.ones((4, 2)), X(2), X(2), training=True), mg.DTypeError, "float64"),
        ],
    ),
    layer(
        "layer_norm", layer_norm,
        [S(X(2, 4), (4,), X(4), X(4)), S(X(2, 2, 3), (2, 3), X(2, 3), eps=0.1), S(X(3), [3]), S(X(0, 3), (3,), X(3))],
        [(S(X(2, 3), (2,)), SHAPE, "must end in"), (S(X(2, 3), (3,), X(1)), SHAPE, "weight")],
    ),
    layer(
        "group_norm", group_norm, [S(X(2, 4, 2), 2, X(4), X(4)), S(X(1, 2, 2, 2), 2, eps=0.1), S(X(2, 3), 1, X(3))],
        [(S(X(2, 3, 2), 2), SHAPE, "must divide")],
    ),
    layer("rms_norm", rms_norm, [S(X(2, 3), (3,), X(3), 1e-6), S(X(2, 2, 2), (2, 2), eps=0.5)]),
    layer("normalize", normalize, [S(X(2, 3)), S(X(3), 1, 0), S(X(2, 2, 2), 3, (0, 2)), S(X(1, 2), eps=9)]),
    layer("cosine_similarity", cosine_similarity, [S(X(2, 3), X(2, 3)), S(X(2, 1, 2), X(3, 2), -1), S(X(3), X(1), 0)]),
    layer(
        "pad", pad,
        [
            S(X(2, 3), (1, 2)), S(X(2, 3), (-1, 1, 2, 0), value=1.5), S(X(2), (0, 0)),
            S(X(1, 3, 3), (2, 1, 0, -1), "reflect"),
            S(X(1, 2, 2), (3, 0, -1, 2), "replicate"), S(X(1, 2, 3), (3, 1), "circular"),
            S(X(1, 1, 2), (-2, 0), "circular"),
        ],
        [
            (S(X(1, 3), (3, 0), "reflect"), SHAPE, "too much"), (S(X(3), (-2, -2)), SHAPE, "too much"),
            (S(X(3), (1, 1, 1, 1)), SHAPE, "pair"), (S(X(1, 3), (1, 1), "replicate", 2), ValueError, "only for"),
        ],
    ),
    layer(
        "interpolate", interpolate,
        [
            S(X(1, 2, 2, 2), scale_factor=2), S(X(1, 1, 5), 3), S(X(1, 1, 3), scale_factor=1.7),
            S(X(1, 1, 5), 3, mode="nearest-exact"), S(X(1, 1, 3), scale_factor=1.7, mode="linear"),
            S(X(1, 1, 3, 2), (2, 5), mode="bilinear"), S(X(1, 1, 3, 2), (1, 4), mode="bilinear", align_corners=True),
            S(X(1, 1, 5, 2), (2, 3), mode="bilinear", antialias=True), S(X(1, 1, 3, 3), (5, 2), mode="bicubic"),
            S(X(1, 1, 2, 2, 2), 3, mode="trilinear"), S(X(1, 1, 5, 2), (3, 1), mode="area"),
        ],
        [
            (S(X(1, 1, 2)), ValueError, "either size"), (S(X(1, 2, 2), 4, mode="bilinear"), SHAPE, "2 more axes"),
            (S(X(1, 1, 2), 4, align_corners=True), ValueError, "align_corners"),
            (S(X(1, 2, 2), (4, 4)), SHAPE, "each axis"),
            (S(X(1, 1, 2), scale_factor=0.1), SHAPE, "positive"),
        ],
    ),
    layer(
        "scaled_dot_product_attention", attention,
        [
            S(X(1, 2, 2, 2), X(1, 2, 3, 2), X(1, 2, 3, 1)),
            S(X(1, 1, 3, 2), X(1, 1, 2, 2), X(1, 1, 2, 2), is_causal=True),
            S(X(2, 2), X(3, 2), X(3, 2), scale=0.3), S(X(2, 2, 2), X(1, 3, 2), X(1, 3, 1), is_causal=True),
            S(X(1, 2, 2), X(1, 3, 2), X(1, 3, 2), SEEN), S(X(2, 2, 1), X(2, 3, 1), X(2, 3, 1), X(1, 3)),
            S(X(1, 4, 1, 2), X(1, 2, 2, 2), X(1, 2, 2, 1), enable_gqa=True),
        ],
        [
            (S(X(2, 2), X(3, 1), X(3, 2)), SHAPE, r"\(3, 1\)"),
            (S(X(2, 2), X(3, 2), X(3, 2), X(4, 2, 3)), SHAPE, "mask"),
            (S(X(2, 2), X(3, 2), X(3, 2), SEEN.astype(int)), mg.DTypeError, "bool"),
        ],
    ),
    layer(
        "multi_head_attention_forward", multi_head,
        [
            S(
                X(2, 2, 2), X(3, 2, 2), X(3, 2, 2), 2, 2, X(6, 2, low=-1, high=1), X(6), None, None, False, 0.0,
                X(2, 2), X(2), key_padding_mask=np.array([[False, False, True], [False, False, False]]),
            )
        ],
        dtypes=("float64", "float32"),
    ),
]  # fmt: skip

"""Windows over three axes, patches, shuffles and the rarer pools and norms in `nn.functional`."""

import numpy as np

from . import nn_layers as known
from .nn_layers import SHAPE, layer, of
from .opinfo import S, X

WIDE = ("float64", "float32")  # these are made of ops that are tried in the other dtypes


def lp_pool(axes, x, p, size, stride=None):
    return (known.avg_pool(axes, x**p, size, stride) * np.prod(known.each_axis(size, axes))) ** (1 / p)


def max_unpool(axes, x, indices, size):
    out = np.zeros((*x.shape[:-axes], *np.multiply(x.shape[-axes:], size)))
    for plane in np.ndindex(*x.shape[:-axes]):
        out[plane].flat[indices[plane].ravel()] = x[plane].ravel()
    return out


def picking_filters(channels, size):
    return np.eye(channels * size * size).reshape(-1, channels, size, size)


def unfold(x, size, dilation=1, padding=0, stride=1):
    out = known.conv(x, picking_filters(x.shape[-3], size), None, stride, padding, dilation)
    return out.reshape(*out.shape[:-2], out.shape[-2] * out.shape[-1])


def fold(x, output_size, size):
    patches = x.reshape(*x.shape[:-1], *np.subtract(output_size, size - 1))
    return known.conv_transpose(patches, picking_filters(x.shape[-2] // size**2, size))


def pixel_shuffle(x, r):
    out = np.zeros((x.shape[0] // r**2, x.shape[1] * r, x.shape[2] * r))
    for i, j in np.ndindex(r, r):
        out[:, i::r, j::r] = x[i * r + j :: r * r]
    return out


def local_response_norm(x, size, alpha, beta=0.75, k=1):
    near = [(x[:, max(c - size // 2, 0) : c + (size + 1) // 2] ** 2).sum(1) for c in range(x.shape[1])]
    return x / (k + alpha * np.stack(near, 1) / size) ** beta


def pdist(x, p=2):
    return np.array([np.linalg.norm(x[i] - x[j], p) for i in range(len(x)) for j in range(i + 1, len(x))])


PLACES = np.array([3, 0])

OPS = [
    layer(
        "conv3d", known.conv,
        [S(X(2, 3, 1, 2), X(2, 1, 2, 1, 2), X(2), (2, 1, 1), (1, 0, 0), 1, 2), S(X(0, 1, 1, 1, 1), X(1, 1, 1, 1, 1))],
        [(S(X(1, 2, 2), X(1, 1, 1, 1, 1)), SHAPE, "C, D, H, W"), (S(X(1, 1, 3, 3), X(1, 1, 2, 2, 2)), SHAPE, "larger")],
    ),
    layer(
        "conv_transpose3d", known.conv_transpose,
        [S(X(2, 2, 1, 2), X(2, 1, 2, 2, 1), X(2), (2, 1, 1), (1, 0, 0), (1, 0, 0), 2, (2, 1, 1))], dtypes=WIDE,
    ),
    layer("max_pool3d", of(known.max_pool, 3), [S(X(1, 3, 2, 2), 2, (2, 1, 2), (1, 0, 1), 1, True, True)], dtypes=WIDE),
    layer("avg_pool3d", of(known.avg_pool, 3), [S(X(1, 3, 2, 2), 2, 2, (1, 0, 1), True, False)], dtypes=WIDE),
    layer("adaptive_avg_pool3d", of(known.adaptive_avg_pool, 3), [S(X(1, 3, 2, 1), (2, 1, 2))], dtypes=WIDE),
    layer("adaptive_max_pool3d", of(known.adaptive_max_pool, 3), [S(X(1, 3, 2, 2), (2, 1, 2), True)], dtypes=WIDE),
    *[
        layer(f"lp_pool{n}d", of(lp_pool, n), [S(X(1, 3, *[1] * (n - 1)), 2, size, 1)], dtypes=dtypes)
        for n, size, dtypes in [(1, 2, WIDE), (2, (2, 1), ["float32"]), (3, (2, 1, 1), ["float32"])]
    ],
    *[
        layer(
            f"max_unpool{n}d", of(max_unpool, n), [S(X(*[1] * n, 2), PLACES.reshape(*[1] * n, 2), 2)],
            [(S(X(*[1] * n, 2), PLACES.reshape(*[1] * n, 2) * 9, 2), IndexError, known.OUTSIDE)], dtypes=dtypes,
        )
        for n, dtypes in [(1, ["float32"]), (2, WIDE), (3, ["float32"])]
    ],
    layer("unfold", unfold, [S(X(2, 2, 2), 2, 2, 1, (1, 2))], [(S(X(3, 3), 2), SHAPE, "C, H, W")], dtypes=WIDE),
    layer("fold", fold, [S(X(1, 4, 2), (2, 3), 2)], [(S(X(4, 3), (2, 3), 2), SHAPE, r"C \* 4, 2")], dtypes=WIDE),
    layer("pixel_shuffle", pixel_shuffle, [S(X(4, 1, 2), 2)], [(S(X(3, 1, 1), 2), SHAPE, r"2 \* 2")], dtypes=WIDE),
    layer(
        "pixel_unshuffle", lambda x, r: np.concatenate([x[:, i::r, j::r] for i, j in np.ndindex(r, r)]),
        [S(X(1, 2, 4), 2)], [(S(X(1, 2, 3), 2), SHAPE, r"W \* 2")], dtypes=["float32"],
    ),
    layer("channel_shuffle", lambda x, _: x[:, [0, 3, 1, 4, 2, 5]], [S(X(1, 6, 1), 2)], dtypes=["float32"]),
    *[
        layer(name, of(known.interpolate, **how), [S(X(1, 1, 1, 2), 3)], dtypes=["float32"], unlike_torch="it warns")
        for name, how in [
            ("upsample", {}), ("upsample_nearest", {}), ("upsample_bilinear", {"mode": "linear", "align_corners": True})
        ]
    ],
    layer(
        "instance_norm", lambda x, weight, bias: known.group_norm(x, x.shape[1], weight, bias),
        [S(X(1, 2, 3), weight=X(2), bias=X(2))], [(S(X(2, 2, 1)), ValueError, "more than one value")], dtypes=WIDE,
    ),
    layer("local_response_norm", local_response_norm, [S(X(1, 3, 2), 2, 0.5)], dtypes=WIDE),
    layer(
        "pairwise_distance", lambda a, b, p: np.linalg.norm(a - b + 1e-6, p, -1), [S(X(2, 2), X(2), 3)], dtypes=WIDE
    ),
    layer("pdist", pdist, [S(X(4, 2))], [(S(X(3)), SHAPE, "features")], dtypes=WIDE),
]  # fmt: skip

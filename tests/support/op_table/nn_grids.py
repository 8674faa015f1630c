"""`grid_sample` and `affine_grid`. The references go point by point."""

import itertools
import math

import numpy as np

import minigrad as mg

from .nn_layers import SHAPE, layer
from .opinfo import S, X


def confined(at, length, padding, corners):
    low, high = (0, length - 1) if corners else (-0.5, length - 0.5)
    while padding == "reflection" and length > 1 and not low <= at <= high:
        at = 2 * (low if at < low else high) - at
    return at if padding == "zeros" else min(max(at, 0), length - 1)


def cubic(d):
    return np.polyval([1.25, -2.25, 0, 1] if d < 1 else [-0.75, 3.75, -6, 3], d)


def taps(coordinate, length, mode, padding, corners):
    at = (coordinate + 1) / 2 * (length - 1) if corners else ((coordinate + 1) * length - 1) / 2
    if mode == "bicubic":
        near = range(math.floor(at) - 1, math.floor(at) + 3)
        return [(int(confined(i, length, padding, corners)), cubic(abs(at - i))) for i in near]
    at = confined(at, length, padding, corners)
    return [(round(at), 1)] if mode == "nearest" else [(i, 1 - abs(at - i)) for i in math.floor(at) + np.arange(2)]


def grid_sample(x, grid, mode="bilinear", padding_mode="zeros", align_corners=False):
    out, lengths = np.zeros((*x.shape[:2], *grid.shape[1:-1])), x.shape[2:]
    for n, *place in np.ndindex(*grid.shape[:-1]):
        along = [taps(at, size, mode, padding_mode, align_corners) for at, size in zip(grid[n, *place][::-1], lengths)]
        for corner in itertools.product(*along):
            pixel, weights = zip(*corner)
            if all(0 <= i < size for i, size in zip(pixel, lengths)):
                out[n, :, *place] += x[n, :, *pixel] * math.prod(weights)
    return out


def affine_grid(theta, size, align_corners):
    lines = [np.linspace(-1, 1, n) * (1 if align_corners else (n - 1) / n) * (n > 1) for n in size[2:]]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(size[2:])], -1)
    return np.einsum("nij,...j->n...i", theta, points)


IMAGE, GRID = X(2, 1, 2, 2), X(2, 1, 1, 2, low=-1.6, high=1.6)

OPS = [
    layer(
        "grid_sample", grid_sample,
        [
            S(IMAGE, GRID, align_corners=False), S(X(1, 1, 2, 2), X(1, 1, 2, 2), "bicubic", "reflection", True),
            S(X(1, 1, 2, 2), X(1, 1, 2, 2), "nearest", "reflection", False),
            S(X(1, 1, 2, 1, 2), X(1, 1, 1, 1, 3, low=-1.2, high=1.2), "bilinear", "border", True),
            S(X(0, 1, 2, 2), X(0, 1, 1, 2), align_corners=False),
        ],
        [
            (S(IMAGE, X(1, 2, 2, 2)), SHAPE, r"\(1, 2, 2, 2\)"), (S(IMAGE, GRID, "linear"), ValueError, "'bicubic'"),
            (S(IMAGE, np.zeros((2, 1, 1, 2))), mg.DTypeError, "float64"),
        ],
        dtypes=("float64", "float32"),
    ),
    layer(
        "affine_grid", affine_grid, [S(X(2, 2, 3), (2, 1, 1, 2), False), S(X(1, 3, 4), (1, 1, 2, 1, 2), True)],
        [(S(X(2, 3), (1, 1, 2, 2)), SHAPE, r"\(N, 2, 3\)")],
    ),
]  # fmt: skip

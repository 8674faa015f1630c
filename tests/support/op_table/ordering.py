import numpy as np

import minigrad as mg

from .opinfo import EVERY, NUMBERS, OpInfo, S, X

TIES = np.array([[1.0, np.nan, 1.0, -np.inf], [2.0, 0.0, 2.0, 0.0]])
STEPS, LABELS = np.array([[0.0, 1.0, 1.0], [-1.0, 0.0, 5.0]]), np.array([3, 0, 3, 1])
WIDE = ("float64", "float32")  # narrower samples have ties, which PyTorch breaks in no stated order


def order(x, dim=-1, descending=False, stable=True):
    keys = np.nan_to_num(np.atleast_1d(x).astype(float), nan=np.inf)
    return np.argsort(-keys if descending else keys, dim, kind="stable").reshape(x.shape)


def ranked(x, ranks, dim=-1, descending=False):
    places = order(x, dim, descending)
    values = np.take_along_axis(x, places, dim) if x.ndim else x
    return (values, places) if ranks is None else (values.take(ranks, dim), places.take(ranks, dim))


def median(x, dim=None, keepdim=False):
    if dim is None:
        return np.quantile(x, 0.5, method="lower")
    middle = (x.shape[dim] - 1) // 2
    return ranked(x, [middle] if keepdim else middle, dim)


def quantile(x, q, dim=None, keepdim=False, interpolation="linear"):
    return np.quantile(x, q, dim, keepdims=keepdim, method=interpolation)


def search(rows, values, right=False):
    side = "right" if right else "left"
    return rows.searchsorted(values, side) if rows.ndim == 1 else np.stack([*map(search, rows, values, [right] * 2)])


def unique(x, dim=None, **asked):
    return np.unique(x, axis=dim, **asked)


def scan(function):
    return lambda x, dim: function(x, dim, np.result_type(x, int)).reshape(x.shape)


DOWN = {"stable": True, "descending": True}
SORTS = [
    S(X(2, 4), stable=True), S(X(3, 2), dim=0, **DOWN), S(X()), S(X(0, 2), 0), S(TIES, stable=True), S(TIES, **DOWN),
]  # fmt: skip
ALL = {"return_inverse": True, "return_counts": True}

OPS = [
    OpInfo("argsort", order, SORTS),
    OpInfo("sort", lambda x, dim=-1, descending=False, stable=True: ranked(x, None, dim, descending), SORTS),
    OpInfo(
        "topk", lambda x, k, dim=-1, largest=True: ranked(x, np.arange(k), dim, largest),
        [S(X(2, 4), 2), S(X(3, 2), 3, 0, False), S(X(3), 0)], WIDE, bad=[(S(X(3), 4), mg.ShapeError, "k = 4")],
    ),
    OpInfo(
        "kthvalue", lambda x, k, dim=-1: ranked(x, k - 1, dim), [S(X(2, 4), 2), S(X(3, 2), 3, 0)], WIDE,
        bad=[(S(X(3), 0), mg.ShapeError, "counting from 1")],
    ),
    OpInfo(
        "median", median, [S(X(2, 3)), S(X(2, 4), -1), S(X(3, 2), 0, True), S(X()), S(TIES), S(STEPS)], WIDE,
        bad=[(S(X(0), 0), mg.ShapeError, "no element")],
    ),
    OpInfo(
        "quantile", quantile,
        [
            S(X(2, 3), 0.3), S(X(2, 4), 0.5, -1, True), S(X(), 1.0), S(STEPS, np.array([0, 0.8]), 1),
            *[S(X(5), 0.4, interpolation=how) for how in ("lower", "higher", "nearest", "midpoint")],
            S(np.array([[0, np.nan], [1, 2]]), 0.0, 1),
        ],
        WIDE, bad=[(S(X(0), 0.5), mg.ShapeError, "elements"), (S(X(2), 0.5, interpolation="x"), ValueError, "linear")],
    ),
    OpInfo(
        "searchsorted", search,
        [S(STEPS[0], X(2, 3)), S(STEPS, TIES), S(STEPS, TIES, right=True), S(STEPS[0], 1.0), S(X(0), X(2))], NUMBERS,
        bad=[(S(STEPS, X(3)), mg.ShapeError, "last dim"), (S(X(1), X(1), side="left", right=True), ValueError, "side")],
    ),
    OpInfo(
        "bucketize", lambda x, edges, right=False: search(edges, x, right),
        [S(X(4), STEPS[1]), S(STEPS, STEPS[0], right=True)], NUMBERS, bad=[(S(X(2), STEPS), mg.ShapeError, "vector")],
    ),
    OpInfo(
        "bincount", np.bincount, [S(LABELS), S(LABELS, X(4, grad=False), 6), S(LABELS[:0], minlength=2)], NUMBERS,
        bad=[(S(X(2)), mg.DTypeError, "integers"), (S(LABELS, X(3)), mg.ShapeError, "weights")],
    ),
    OpInfo(
        "unique", unique,
        [S(X(2, 4, grad=False), **ALL), S(LABELS), S(X(0, grad=False), **ALL), S(STEPS[[1, 0, 1]], dim=0, **ALL)],
        EVERY,
    ),
    *[
        OpInfo(name, scan(getattr(np, name)), [S(X(2, 5), -1), S(X(3, 2), 0), S(X(), 0), S(X(0, 2), 0), S(X(1), 0)])
        for name in ("cumsum", "cumprod")
    ],
    OpInfo(
        "prod", lambda x, dim=None, keepdim=False: np.prod(x, dim, np.result_type(x, int), keepdims=keepdim),
        [S(X(2, 3)), S(X(2, 3), 0, True), S(X(2, 3), -1), S(X()), S(X(0, 2), 0)],
    ),
    OpInfo(
        "diff", lambda x, n=1, dim=-1, **ends: np.diff(x, n, dim, **ends),
        [S(X(2, 3)), S(X(3, 2), 2, 0), S(X(2), prepend=X(1), append=X(2)), S(X(2), 3)],
        bad=[(S(X()), mg.ShapeError, "differences")],
    ),
]  # fmt: skip

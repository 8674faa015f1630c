import numpy as np

import minigrad as mg

from .opinfo import EVERY, FLOATS, NUMBERS, OpInfo, S, X

ONE_DIM = [
    S(X(2, 3), np.int64(1)), S(X(2, 3, 2), -2, True), S(X(2, 3), dim=0, keepdim=True), S(X(), 0), S(X(0, 3), 1),
]  # fmt: skip
MANY_DIMS = [*ONE_DIM, S(X(2, 3, 2), (0, -1)), S(X(2, 3, 2), [2, 1], keepdim=True)]
WHOLE = [S(X(2, 3)), S(X())]
OVER_NOTHING = [S(X(0, 3), 0)]
OUT_OF_RANGE = (S(X(2, 3), 2), IndexError, r"dim 2 .*\(2, 3\)")
REPEATED = (S(X(2, 3), (1, -1)), mg.ShapeError, "more than once")
NO_EXTREME = [(S(X(0, 3), 0), mg.ShapeError, "empty axis"), (S(X(0)), mg.ShapeError, "empty axis")]
NOT_FLOAT = (S(np.arange(3), 0), mg.DTypeError, "floating-point.*int64")


def over(function):
    """A NumPy reduction with PyTorch's arguments."""

    def reference(x, dim=None, keepdim=False):
        axis = None if not x.ndim else tuple(dim) if isinstance(dim, list) else dim
        return function(x, axis=axis, keepdims=keepdim)

    return reference


def total(x, **how):
    return np.sum(x, dtype=None if x.dtype.kind == "f" else "int64", **how)


def mean(x, **how):
    return x.sum(**how) / np.ones(x.shape).sum(**how)


def variance(x, dim=None, unbiased=True, keepdim=False, correction=None):
    squares = (x - over(mean)(x, dim, True)) ** 2
    freedom = over(np.sum)(np.ones(x.shape), dim, keepdim) - (unbiased if correction is None else correction)
    return over(np.sum)(squares, dim, keepdim) / freedom


def extreme(values, places, pairwise):
    def reference(x, dim=None, keepdim=False):
        if isinstance(dim, np.ndarray):
            return pairwise(x, dim)
        return values(x) if dim is None else (over(values)(x, dim, keepdim), over(places)(x, dim, keepdim))

    return reference


SPREADS = [
    S(X(2, 3)), S(X(2, 3), 1), S(X(2, 3, 2), (0, -1), keepdim=True), S(X(2, 3), -1, False),
    S(X(4), unbiased=False), S(X(3, 4), dim=1, correction=2),
]  # fmt: skip
BOTH = (S(X(3), unbiased=True, correction=1), TypeError, "not both")

OPS = [
    OpInfo("sum", over(total), [*WHOLE, *MANY_DIMS, *OVER_NOTHING, S(X(0))], bad=[OUT_OF_RANGE, REPEATED]),
    OpInfo("mean", over(mean), [*WHOLE, *MANY_DIMS], FLOATS, bad=[OUT_OF_RANGE, REPEATED, NOT_FLOAT]),
    OpInfo("var", variance, [*SPREADS, S(X(), correction=0)], FLOATS, bad=[OUT_OF_RANGE, NOT_FLOAT, BOTH]),
    OpInfo("std", lambda *a, **k: np.sqrt(variance(*a, **k)), SPREADS, FLOATS, bad=[OUT_OF_RANGE, NOT_FLOAT, BOTH]),
    OpInfo("amax", over(np.max), [*WHOLE, *MANY_DIMS], bad=[OUT_OF_RANGE, REPEATED, *NO_EXTREME]),
    OpInfo("amin", over(np.min), [*WHOLE, *MANY_DIMS], bad=[OUT_OF_RANGE, REPEATED, *NO_EXTREME]),
    OpInfo("argmax", over(np.argmax), [*WHOLE, *ONE_DIM, S(X(2, 3), keepdim=True)], NUMBERS, bad=NO_EXTREME),
    OpInfo("argmin", over(np.argmin), [*WHOLE, *ONE_DIM, S(X(2, 3), keepdim=True)], NUMBERS, bad=NO_EXTREME),
    OpInfo("max", extreme(np.max, np.argmax, np.maximum), [*WHOLE, *ONE_DIM, S(X(2, 1), X(3))], bad=NO_EXTREME),
    OpInfo("min", extreme(np.min, np.argmin, np.minimum), [*WHOLE, *ONE_DIM, S(X(2, 1), X(3))], bad=NO_EXTREME),
    *[
        OpInfo(
            name, over(getattr(np, name)),
            [*WHOLE, *MANY_DIMS, *OVER_NOTHING, S(np.array([[0, 0], [0, 2], [1, 3]]), 1)],
            [dtype for dtype in EVERY if dtype != "uint8"],  # for which PyTorch gives uint8, not bool
            bad=[OUT_OF_RANGE],
        )
        for name in ("any", "all")
    ],
    OpInfo(
        "logsumexp", over(lambda x, **how: np.log(np.exp(x.astype(float)).sum(**how))), MANY_DIMS,
        bad=[OUT_OF_RANGE, REPEATED],
    ),
]  # fmt: skip

for name, finish in ("softmax", np.exp), ("log_softmax", np.positive):
    OPS.append(
        OpInfo(
            name, lambda x, dim, finish=finish: finish(x - np.log(over(np.sum)(np.exp(x), dim, True))),
            [S(X(2, 3), 1), S(X(2, 3, 2), dim=-2), S(X(2, 3), 0), S(X(), 0), S(X(0, 3), 1), S(X(2, 0), 1)], FLOATS,
            bad=[OUT_OF_RANGE, NOT_FLOAT],
        )
    )  # fmt: skip

import numpy as np

import minigrad as mg

from .opinfo import OpInfo, S, X

WIDE, SOME = ("float64", "float32"), ("float64", "float32", "bfloat16", "int32")
HOLES = np.array([[1, np.nan, 3, 2], [np.nan, 5, 5, np.nan]], "float32")
RUNS = np.array([[2, 2, 1, 1, 2], [0, 3, 3, 3, 0]])
PLACES = np.array([0, 0.5, 2, 3], "float32")


def running(pick):
    def reference(x, dim):
        def places(row):
            best = pick.accumulate(row)
            return [max(j for j in range(i + 1) if row[j] == best[i] or row[j] != row[j]) for i in range(len(row))]

        return (pick.accumulate(x, dim), np.apply_along_axis(places, dim, x)) if x.size > 1 else (x, np.zeros(x.shape))

    return reference


def ranked(x, dim, keepdim, choose):
    places = np.expand_dims(np.apply_along_axis(choose, dim, x), dim)
    found = np.take_along_axis(x, places, dim), places
    return found if keepdim else [part.squeeze(dim) for part in found]


def mode(x, dim=-1, keepdim=False):
    return ranked(x, dim, keepdim, lambda row: max(range(len(row)), key=lambda i: (sum(row == row[i]), -row[i], i)))


def nanmedian(x, dim=None, keepdim=False):
    if dim is None:
        return np.nanquantile(x, 0.5, method="lower")
    return ranked(x, dim, keepdim, lambda row: row.argsort(kind="stable")[(sum(row == row) - 1) // 2])


def renorm(x, p, dim, maxnorm):
    norms = (np.abs(x) ** p).sum(tuple(set(range(x.ndim)) - {dim}), keepdims=True) ** (1 / p)
    return x * np.where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)


def trapezoid(y, x=None, dx=1, dim=-1):
    return np.trapezoid(y, x, dx, dim)


def cumulative_trapezoid(y, x=None, dx=1, dim=-1):
    ends = [np.arange(end) for end in range(2, y.shape[dim] + 1)]
    return np.stack([trapezoid(y.take(at, dim), x if x is None else x.take(at, -1), dx, dim) for at in ends], dim)


def gradient(x, spacing=1, dim=None, edge_order=1):
    return np.gradient(x * 1.0, *(spacing if type(spacing) is list else [spacing]), axis=dim, edge_order=edge_order)


def unique_consecutive(x, dim=None, **asked):
    rows = x.reshape(-1) if dim is None else np.moveaxis(x, dim, 0)
    first = np.array([i == 0 or (rows[i] != rows[i - 1]).any() for i in range(len(rows))], bool)
    values, groups = np.moveaxis(rows[first], 0, dim or 0), first.cumsum() - 1
    return (values, groups.reshape(x.shape if dim is None else -1), np.bincount(groups)) if asked else values


def histogram(x, bins, range=None, weight=None, density=False):
    return np.histogram(x, bins, range, density, weight)


ALL = {"return_inverse": True, "return_counts": True}
SCANS = [S(X(2, 5), 1), S(X(3, 2), 0), S(X(), 0), S(X(0, 2), 0)]
AREAS = [S(X(2, 3)), S(X(4, 2), PLACES, dim=0), S(X(2, 3), X(2, 3)), S(X(3), dx=0.5)]
NO_AREA = [(S(X(3), X(4)), mg.ShapeError, r"trapezoid.*\(3,\)"), (S(X(3), X(3), dx=1), TypeError, "not both")]


def data(*shape):
    return X(*shape, grad=False)


OPS = [
    OpInfo("cummax", running(np.maximum), [*SCANS, S(HOLES, 1), S(RUNS, -1)], SOME),
    OpInfo("cummin", running(np.minimum), [SCANS[0], S(HOLES, 1), S(RUNS, -1)], SOME),
    OpInfo(
        "logcumsumexp", lambda x, dim: np.log(np.exp(x).cumsum(dim)).reshape(x.shape), SCANS, SOME[:3],
        [(S(RUNS, 0), mg.DTypeError, "logcumsumexp")],
    ),
    OpInfo(
        "aminmax", lambda x, dim=None, keepdim=False: (x.min(dim, keepdims=keepdim), x.max(dim, keepdims=keepdim)),
        [S(X(2, 3)), S(X(2, 3), dim=1, keepdim=True)], SOME,
    ),
    OpInfo(
        "mode", mode, [S(X(2, 3)), S(RUNS), S(RUNS, 0, True)], WIDE, [(S(X(2, 0)), mg.ShapeError, "mode.*no elements")]
    ),
    OpInfo("msort", lambda x: np.sort(x, 0), [S(X(3, 2))], WIDE),
    OpInfo("nanmedian", nanmedian, [S(X(2, 2)), S(X(2, 3), 1), S(HOLES), S(HOLES, 1, True), S(RUNS)], WIDE),
    OpInfo(
        "nanquantile", lambda x, q, dim=None, keepdim=False: np.nanquantile(x, q, dim, keepdims=keepdim),
        [S(X(2, 3), 0.3), S(HOLES, PLACES / 4, 1, True), S(HOLES, 0.7, 0)], WIDE,
        [(S(X(2), 2), ValueError, "nanquantile: q")],
    ),
    OpInfo(
        "cov", lambda x, correction=1, **weights: np.cov(x, ddof=correction, **weights),
        [S(X(2, 3)), S(X(3), correction=0), S(X(2, 4), fweights=RUNS[0, :4], aweights=PLACES)], WIDE,
        [(S(X(2, 2, 2)), mg.ShapeError, "cov"), (S(X(4), aweights=-PLACES), ValueError, "negative")],
    ),
    OpInfo("corrcoef", np.corrcoef, [S(X(2, 4)), S(X(3))], WIDE),
    OpInfo(
        "renorm", renorm, [S(X(3, 2), 2, 0, 1.5), S(X(2, 2, 2), 1, 1, 1)], SOME[:3],
        [(S(X(2), 2, 0, 1), mg.ShapeError, "renorm"), (S(X(2, 2), 0, 0, 1), ValueError, "renorm")],
    ),
    OpInfo("trapezoid", trapezoid, AREAS, WIDE, NO_AREA),
    OpInfo("cumulative_trapezoid", cumulative_trapezoid, AREAS[:3], WIDE, NO_AREA),
    OpInfo(
        "gradient", gradient,
        [S(X(2, 3)), S(X(2, 3), spacing=0.5, dim=1, edge_order=2)], WIDE,
        [(S(X(2), edge_order=2), mg.ShapeError, "more than 2"), (S(X(3), spacing=[PLACES]), mg.ShapeError, "coord")],
    ),
    OpInfo("gradient", gradient, [S(X(4), spacing=[PLACES.astype(float)], edge_order=2)], ("float64",)),
    OpInfo(
        "Tensor.sum_to_size", lambda x, *size: x.sum((0, 2)).reshape(size), [S(X(2, 3, 2), 3, 1)], SOME,
        [(S(X(2, 3), 2), mg.ShapeError, "sum_to_size")],
    ),
    OpInfo(
        "unique_consecutive", unique_consecutive,
        [S(RUNS), S(RUNS, **ALL), S(RUNS[:1], dim=1, **ALL), S(data(0)), S(data(2, 2))], WIDE,
    ),
    OpInfo(
        "isin", lambda x, tests, invert=False: np.isin(x, tests, invert=invert),
        [
            S(RUNS, PLACES), S(data(3), RUNS, invert=True), S(HOLES, np.tile(HOLES[1], 3)), S(RUNS, 3), S(2, RUNS),
            S(data(2), data(0)),
        ],
        SOME,
    ),
    OpInfo(
        "histc", lambda x, bins, min=0, max=0: np.histogram(x, bins, (min, max) if min < max else None)[0],
        [S(data(2, 4), 3), S(data(8), 2, -1, 1), S(HOLES, 4, 1, 5), S(data(0), 2)], WIDE,
        [(S(X(2), 0), mg.ShapeError, "one bin"), (S(HOLES, 2), ValueError, "must be finite")],
    ),
    OpInfo(
        "histogram", histogram,
        [S(data(2, 4), 3), S(data(6), 2, range=(-1, 1), weight=data(6), density=True), S(HOLES, PLACES)], WIDE,
        [(S(X(2), 2, weight=X(3)), mg.ShapeError, "weights"), (S(X(2), -PLACES), ValueError, "upward")],
    ),
]  # fmt: skip

import functools

import numpy as np

import minigrad as mg

from .opinfo import NUMBERS, OpInfo, S, X

DISTINCT, REPEATED = np.array([[2, 0], [1, 2]]), np.array([[2, 2], [0, 1]])
NONE, MASK = np.zeros(0, int), np.array([True, False, True])
OUTSIDE = [np.array([0, -1]), np.array([0, 3])]


def combined(out, key, values, how):
    if how:
        getattr(np, how).at(out, key, values)
    else:
        out[key] = values
    return out


def scattered(x, dim, index, src, reduce=None):
    key = list(np.indices(np.atleast_1d(index).shape))
    values = np.atleast_1d(src)[tuple(key)] if isinstance(src, np.ndarray) else x.dtype.type(src)
    key[dim] = np.atleast_1d(index)
    return combined(np.atleast_1d(x.copy()), tuple(key), values, reduce).reshape(x.shape)


def with_slices(x, dim, index, source, alpha=1, how=None):
    key = (slice(None),) * (dim % x.ndim) + (index,)
    return combined(x.copy(), key, source if alpha == 1 else source * alpha, how)


def put(x, indices, values, accumulate=False):
    return combined(x.copy(), indices, values, "add" if accumulate else None)


def refusals(*rest):
    return [(S(X(3), 0, index, *rest), IndexError, "out of range") for index in OUTSIDE] + [
        (S(X(3), 0, X(2), *rest), mg.DTypeError, "integers")
    ]


OPS = [
    OpInfo(
        "take_along_dim", lambda x, i, dim=None: np.take_along_axis(x, i if dim else i.ravel(), dim),
        [S(X(1, 3), REPEATED, -1), S(X(2, 3), REPEATED[:1], 1), S(X(2, 2), REPEATED)],
    ),
    OpInfo("take", np.take, [S(X(2, 2), REPEATED - 1), S(X(3), np.array(1))]),
    OpInfo(
        "index_select", lambda x, dim, index: x.take(index, dim),
        [S(X(2, 3), -1, np.array([2, 2, 0])), S(X(3, 2), 0, np.array([1], "int32")), S(X(3), 0, NONE)],
        bad=[*refusals(), (S(X(3), 0, DISTINCT), mg.ShapeError, "vector")],
    ),
    OpInfo(
        "masked_select", lambda x, mask: np.extract(*np.broadcast_arrays(mask, x)), [S(X(2, 3), MASK), S(X(), MASK)],
        bad=[(S(X(2), X(2)), mg.DTypeError, "bool")],
    ),
    OpInfo("argwhere", np.argwhere, [S(REPEATED), S(NONE)], ("int64",)),
    OpInfo(
        "scatter", scattered,
        [S(X(2, 3), 1, DISTINCT, X(2, 2)), S(X(3, 3), -2, DISTINCT, 1), S(X(), 0, np.array(0), X())],
        bad=[
            *refusals(1.0), (S(X(2, 3), 1, DISTINCT, X(2, 1)), mg.ShapeError, "must cover"),
            (S(X(2, 3), 1, DISTINCT, DISTINCT), mg.DTypeError, "cannot write"),
        ],
    ),
    OpInfo(
        "scatter", scattered, [S(X(2, 3), 1, REPEATED, X(2, 2), reduce=how) for how in ("add", "multiply")],
        ("float32", "int64", "int16"),
    ),
    OpInfo(
        "scatter_add", functools.partial(scattered, reduce="add"),
        [S(X(2, 3), 1, REPEATED, X(2, 2)), S(X(2, 3), 1, REPEATED, X(3, 3, grad=False)), S(X(3), 0, NONE, X(0))],
        bad=refusals(X(2)),
    ),
    OpInfo(
        "index_add", functools.partial(with_slices, how="add"),
        [S(X(2, 3), -1, np.array([2, 2]), X(2, 2), alpha=2), S(X(3), 0, NONE, X(0))], NUMBERS,
        bad=[*refusals(X(2)), (S(X(3, 2), 0, np.array([0]), X(2)), mg.ShapeError, r"shape \(1, 2\)")],
    ),
    OpInfo("index_copy", with_slices, [S(X(3, 2), 0, np.array([2, 0]), X(2, 2))], bad=refusals(X(2))),
    OpInfo("index_fill", with_slices, [S(X(2, 3), 1, np.array([-1, 0]), 1), S(X(3), 0, np.array([1]), X())]),
    OpInfo(
        "index_put", put,
        [
            S(X(3, 3), tuple(DISTINCT), X(2)), S(X(3, 2), (REPEATED,), X(2), True), S(X(3), (MASK,), X(2), True),
            S(X(3, 2), (MASK,), X()),
        ],
        bad=[(S(X(3), (OUTSIDE[1],), X(2), True), IndexError, "index")],
    ),
]  # fmt: skip

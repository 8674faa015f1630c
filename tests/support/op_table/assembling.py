import itertools

import numpy as np

import minigrad as mg

from .opinfo import OpInfo, S, X
from .pointwise import MASK

WIDE, SOME = ("float64", "float32"), ("float64", "float32", "bfloat16", "int32")
INDEX, ROWS = np.array([[0, 2], [0, 0], [0, 2]]), np.array([2, 0, 2])
REDUCERS = {"sum": np.sum, "prod": np.prod, "mean": np.mean, "amax": np.max, "amin": np.min}


def scatter_reduce(x, dim, index, src, reduce, include_self=True):
    groups, out = {}, x.copy()
    for at in np.ndindex(index.shape):
        place = (*at[:dim], index[at], *at[dim + 1 :])
        groups.setdefault(place, [x[place]] * include_self).append(src[at])
    for place, values in groups.items():
        out[place] = REDUCERS[reduce](values) if x.dtype.kind == "f" else np.floor(REDUCERS[reduce](values))
    return out


def index_reduce(x, dim, index, source, reduce, include_self=True):
    places = np.broadcast_to(index.reshape(-1, *[1] * (x.ndim - 1 - dim)), source.shape)
    return scatter_reduce(x, dim, places, source, reduce, include_self)


def written(x, key, values):
    out = x.copy()
    out[key] = values
    return out


def masked_scatter(x, mask, source):
    mask = np.broadcast_to(mask, x.shape)
    return written(x, mask, source.flat[: mask.sum()])


def put(x, index, source, accumulate=False):
    out = x.flatten()
    np.add.at(out, index, source) if accumulate else out.put(index, source)
    return out.reshape(x.shape)


def block_diag(*blocks):
    blocks = [*map(np.atleast_2d, blocks)]
    return np.block([[a if a is b else np.zeros((len(a), b.shape[1])) for b in blocks] for a in blocks])


def combinations(x, r=2, with_replacement=False):
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return np.array([*choose(x, r)]).reshape(-1, r)


def as_strided(x, size, stride):
    return np.lib.stride_tricks.as_strided(x.flatten(), size, [step * x.itemsize for step in stride])


def added(product):
    return lambda x, a, b, beta=1, alpha=1: beta * x + alpha * product(a, b)


def refused(name, *args, error=mg.ShapeError, **kwargs):
    return S(*args, **kwargs), error, name


TRIANGLES = [S(3, 4), S(4, 2, -1), S(3, 3, 5), S(0, 2)]

OPS = [
    OpInfo(
        "scatter_reduce", scatter_reduce,
        [
            *[S(X(3, 2), 0, INDEX, X(3, 2), name, include_self=i % 2 == 0) for i, name in enumerate(REDUCERS)],
            S(X(3, 3), 1, INDEX, X(3, 2), "mean", include_self=False), S(X(3, 2), 0, INDEX[:0], X(0, 2), "amax"),
        ],
        SOME,
        [
            refused("reduce must", X(3, 2), 0, INDEX, X(3, 2), "max", error=ValueError),
            refused("out of range", X(2, 2), 0, INDEX, X(3, 2), "amax", error=IndexError),
            refused("must cover", X(3, 2), 0, INDEX, X(2, 2), "sum"),
        ],
    ),
    OpInfo(
        "index_reduce", index_reduce,
        [S(X(3, 2), 0, ROWS, X(3, 2), "amax"), S(X(2, 3), 1, ROWS, X(2, 3), "prod")], SOME,
        [refused("a slice for each", X(3, 2), 0, ROWS, X(2, 2), "mean")],
    ),
    OpInfo(
        "masked_scatter", masked_scatter,
        [S(X(2, 3), MASK, X(2, 2)), S(X(2, 3), MASK[0], X(4)), S(X(0, 3), MASK[0], X(0))],
        SOME, [refused("more places", X(2, 3), MASK, X(2)), refused("bool", X(3), ROWS, X(3), error=mg.DTypeError)],
    ),
    OpInfo(
        "put", put, [S(X(2, 3), np.array([[-1, 2]]), X(1, 2)), S(X(2, 2), ROWS, X(3), True)], SOME,
        [refused("equally many", X(3), ROWS, X(2)), refused("out of", X(2), ROWS, X(3), error=IndexError)],
    ),
    OpInfo(
        "slice_scatter", lambda x, src, dim, *bounds: written(x, (slice(None), slice(*bounds)), src),
        [S(X(2, 4), X(2, 2), 1, 1, 4, 2)], SOME, [refused("slice_scatter", X(2, 4), X(4))],
    ),
    OpInfo("select_scatter", lambda x, src, dim, i: written(x, (..., i), src), [S(X(2, 3), X(2), 1, -1)], SOME),
    OpInfo("diagonal_scatter", lambda x, src, k: written(x, ([0, 1], [k, k + 1]), src), [S(X(2, 3), X(2), 1)], SOME),
    OpInfo(
        "as_strided", as_strided, [S(X(2, 3), (2, 2), (1, 2)), S(X(5), (3, 2), (1, 1)), S(X(2), (0, 2), (1, 0))], SOME,
        [refused("needs 4 elements", X(3), (2,), (3,)), refused("none negative", X(3), (2,), (-1,))], view=True,
        call=lambda framework, x, *layout: framework.as_strided(x.flatten().clone(), *layout),  # strides do matter
    ),
    OpInfo("atleast_3d", np.atleast_3d, [S(X()), S(X(2)), S(X(2, 3), X(1, 2, 1, 2))], WIDE, view=True),
    OpInfo("dstack", np.dstack, [S([X(2), X(1, 2)]), S([X(2, 1), X(2, 1, 2)])], WIDE),
    OpInfo("hsplit", np.hsplit, [S(X(4), 2), S(X(2, 3), [1])], WIDE, [refused("equal pieces", X(3), 2)], view=True),
    OpInfo("vsplit", np.vsplit, [S(X(2, 2), 2)], WIDE, [refused("vsplit", X(2), 2)], view=True),
    OpInfo("dsplit", np.dsplit, [S(X(1, 2, 3), [2])], WIDE, view=True),
    OpInfo("fliplr", np.fliplr, [S(X(2, 3))], WIDE, [refused("fliplr", X(2))]),
    OpInfo("flipud", np.flipud, [S(X(2, 3))], WIDE, [refused("flipud", X())]),
    OpInfo("diagflat", np.diagflat, [S(X(2, 1)), S(X(2), -1)], WIDE),
    OpInfo("block_diag", block_diag, [S(X(2, 1), X(2), X())], SOME, [refused("block_diag", X(1, 1, 1))]),
    OpInfo("kron", np.kron, [S(X(2, 2), X(1, 2)), S(X(2), X(2, 1)), S(X(), X(0))], SOME),
    OpInfo(
        "cartesian_prod", lambda *vectors: np.array([*itertools.product(*vectors)]), [S(X(2), X(1), X(3))], WIDE,
        [refused("cartesian_prod", X(2, 2))],
    ),
    OpInfo(
        "combinations", combinations, [S(X(4)), S(X(4), 3), S(X(2), 3, True), S(X(2), 3)], WIDE,
        [refused("combinations", X(2, 2))],
    ),
    OpInfo("triu_indices", lambda n, m, k=0: np.stack(np.triu_indices(n, k, m)), TRIANGLES, ("int64",)),
    OpInfo("tril_indices", lambda n, m, k=0: np.stack(np.tril_indices(n, k, m)), TRIANGLES, ("int64",)),
    OpInfo("unravel_index", np.unravel_index, [S(INDEX * 2 + 1, (2, 3))], ("int64",)),
    OpInfo(
        "logspace", lambda start, end, steps, base=10: np.logspace(start, end, steps, base=base),
        [S(-1, 2, 4), S(0.5, 3, 3, 2), S(0, 1, 0)], ("float32",),
    ),
    OpInfo(
        "addmv", added(np.matmul), [S(X(2), X(2, 3), X(3), beta=2), S(X(2), X(2, 0), X(0))], WIDE,
        [refused("addmv", X(3), X(2, 3), X(3))],
    ),
    OpInfo("addr", added(np.outer), [S(X(2, 3), X(2), X(3), alpha=2)], WIDE, [refused("addr", X(2), X(2, 1), X(2))]),
    OpInfo(
        "addbmm", added(lambda a, b: (a @ b).sum(0)), [S(X(2, 2), X(2, 2, 1), X(2, 1, 2), beta=0.5, alpha=2)], WIDE,
        [refused("addbmm", X(2), X(2, 2, 1), X(1, 2, 2))],
    ),
]  # fmt: skip

"""Sparse matrices, as functions from their values to dense results; and the layers that came with them."""

import numpy as np

import minigrad as mg

from .opinfo import FLOATS, OpInfo, S, X

PLACES = np.array([[2, 0, 2, 2], [1, 0, 0, 1]])  # out of order, with a repeat and an empty row
NOWHERE = np.zeros((2, 0), int)
REAL = ("float64", "float32")


def dense(places, values, shape=(3, 2)):
    out = np.zeros(shape, values.dtype)
    np.add.at(out, tuple(places), values)
    return out


def on_sparse(name, function, samples, dtypes=REAL, bad=()):
    """`function(matrix, *others)`, where the matrix is sparse or, for the reference, dense."""

    def call(framework, values, places, *others):
        return function(framework.sparse_coo_tensor(places, values, (3, 2), check_invariants=True), *others).to_dense()

    return OpInfo(
        name, lambda values, places, *others: function(dense(places, values), *others), samples, dtypes,
        bad, call=call,
    )  # fmt: skip


def embedding_bag(ids, weight, offsets=None, mode="mean", per_sample_weights=None, padding_idx=None, **options):
    rows = weight[ids] * (1 if per_sample_weights is None else per_sample_weights[..., None])
    bags = zip(rows, ids) if offsets is None else zip(np.split(rows, offsets[1:]), np.split(ids, offsets[1:]))
    kept = [bag[its != padding_idx] for bag, its in bags][: -1 if options else None]
    return np.stack([getattr(np, mode)(bag, 0) if len(bag) else np.zeros(weight.shape[1]) for bag in kept])


IDS, STARTS = np.array([2, 0, 1, 1]), np.array([0, 0, 3])

OPS = [
    on_sparse(
        "sparse.mm", lambda a, x: a @ x,
        [S(X(4), PLACES, X(2, 3)), S(X(0), NOWHERE, X(2, 1))], (*FLOATS, "int64", "complex64"),
        [
            (S(X(4), PLACES, X(3, 2)), mg.ShapeError, r"\(3, 2\).*inner size 2"),
            (S(X(4), PLACES, np.ones((2, 2))), mg.DTypeError, "one dtype"),
            (S(X(4), PLACES + 1, X(2, 2)), RuntimeError, "beyond the size|out of bounds"),
            (S(X(3), PLACES, X(2, 2)), mg.ShapeError, "entries"),
        ],
    ),
    on_sparse("sparse.Tensor.__rmatmul__", lambda a, x: x @ (a * 2 + a / 4), [S(X(4), PLACES, X(1, 3))]),
    on_sparse("sparse.Tensor.mul", lambda a, x: a * x, [S(X(4), PLACES, X(3, 1, grad=False))]),
    OpInfo(
        "nn.functional.embedding_bag", embedding_bag,
        [
            S(IDS.reshape(2, 2), X(3, 2), padding_idx=0), S(IDS, X(3, 2), STARTS, mode="max"),
            S(IDS, X(3, 2), np.array([0, 1, 4]), mode="sum", per_sample_weights=X(4), include_last_offset=True),
        ],
        REAL,
        [
            (S(IDS, X(3, 2)), mg.ShapeError, "offsets"), (S(IDS, X(3, 2), STARTS + 1), RuntimeError, "rise from 0"),
            (S(IDS, X(3, 2), STARTS, per_sample_weights=X(4)), NotImplementedError, "mode='sum'"),
        ],
    ),
    OpInfo(
        "nn.functional.bilinear", lambda x, y, w, b=0: np.einsum("...i,kij,...j->...k", x, w, y) + b,
        [S(X(2, 2), X(2, 1), X(2, 2, 1), X(2)), S(X(1), X(2), X(1, 1, 2)), S(X(0, 1), X(0, 1), X(1, 1, 1))], REAL,
        [(S(X(2), X(2), X(1, 2, 3)), mg.ShapeError, r"\(1, 2, 3\)")],
    ),
]  # fmt: skip

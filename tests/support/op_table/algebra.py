import numpy as np

import minigrad as mg

from .opinfo import COMPLEX, FLOATS, OpInfo, S, X

EXACT, WIDE = (*FLOATS, "int64"), ("float64", "float32")
ORDERS = (2, 1, 0, 3, 0.5, -1, np.inf, -np.inf)
MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)


def vector_norm(x, ord=2, dim=None, keepdim=False):
    return np.linalg.vector_norm(x, ord=ord, axis=dim, keepdims=keepdim)


def matrix_norm(x, ord="fro", dim=(-2, -1), keepdim=False):
    return np.linalg.norm(x, ord, dim, keepdim)


def cdist(a, b, p=2, compute_mode=None):
    return vector_norm(a[..., None, :] - b[..., None, :, :], p, -1)


def added(x, a, b, beta=1, alpha=1):
    return alpha * (a @ b) + (beta * x if beta else 0)


OPS = [
    OpInfo("outer", np.outer, [S(X(2), X(3)), S(X(0), X(2))], bad=[(S(X(2, 2), X(2)), mg.ShapeError, "vectors")]),
    OpInfo(
        "addmm", added,
        [S(X(2, 2), X(2, 3), X(3, 2)), S(X(2), X(2, 3), X(3, 2), beta=2, alpha=3), S(X(), X(1, 2), X(2, 2), beta=0)],
        EXACT, bad=[(S(X(3, 2), X(1, 3), X(3, 2)), mg.ShapeError, "must broadcast")], slack=2,
    ),
    OpInfo("baddbmm", added, [S(X(2, 1, 2), X(2, 1, 3), X(2, 3, 2), beta=2)], EXACT),
    OpInfo(
        "tensordot", lambda a, b, dims=2: np.tensordot(a, b, dims),
        [S(X(2, 2, 3), X(2, 3)), S(X(2), X(3), 0), S(X(3, 2, 2), X(2, 1, 3), ([0, -1], [2, 0]))], EXACT,
        bad=[(S(X(2, 3), X(2, 3), 1), mg.ShapeError, "must be equal"), (S(X(2), X(2)), mg.ShapeError, "2 axes")],
    ),
    OpInfo("inner", np.inner, [S(X(2, 3), X(2, 3)), S(X(), X(2))], EXACT, bad=[(S(X(2), X(1)), mg.ShapeError, "end")]),
    OpInfo(
        "cross", lambda a, b, dim: np.cross(a, b, axis=dim), [S(X(2, 3), X(1, 3), -1), S(X(3, 2), X(3, 2), 0)], EXACT,
        bad=[(S(X(2), X(2)), mg.ShapeError, "size 3")],
    ),
    OpInfo(
        "einsum", np.einsum,
        [
            S(equation, *[X(*shape) for shape in shapes])
            for equation, *shapes in [
                ("bij,bjk->bik", (2, 2, 3), (2, 3, 1)), ("ji, jA", (3, 2), (3, 2)), ("ii", (2, 2)), ("i,j", (2,), (3,)),
                ("iji->ji", (2, 3, 2)), ("...ij,j...->i...", (2, 1, 1, 2), (2, 3)), (",i->", (), (2,)),
                ("ij,jk,ki->", (2, 2), (2, 1), (1, 2)), ("ij,ij->i", (2, 1), (1, 3)), ("ij,jk", (2, 0), (0, 2)),
                ("...i", (2, 3)), ("i,i,i->i", (2,), (2,), (2,)),
            ]
        ] + [S(X(2, 3), [0, 1], X(3), [1], [0]), S(X(2, 2, 2), [..., 0, 0])],
        EXACT, view=True,
        bad=[
            (S("ij,jk", X(2, 3), X(2, 3)), mg.ShapeError, r"'j' has different sizes.*\(2, 3\)"),
            (S("ii", X(2, 1)), mg.ShapeError, "different sizes"), (S("i,j", X(2)), mg.ShapeError, "2 operands"),
            (S("i", X(2, 2)), mg.ShapeError, "each axis"), (S("i->j", X(2)), mg.ShapeError, "in an operand"),
            (S("i->ii", X(2)), mg.ShapeError, "once"), (S("i1", X(2, 2)), mg.ShapeError, "only letters"),
        ],
    ),
    OpInfo(
        "linalg.vector_norm", vector_norm,
        [S(X(2, 3), p, -1) for p in ORDERS] + [S(X(2, 1, 2), 2, (0, 2), True), S(X()), S(X(0))], FLOATS,
        bad=[(S(X(0), np.inf), mg.ShapeError, "empty"), (S(np.arange(2)), mg.DTypeError, "floating")],
    ),
    OpInfo(
        "linalg.matrix_norm", matrix_norm,
        [S(X(2, 3), p) for p in MATRIX_ORDERS] + [S(X(3, 2, 2), 1, (2, 0), True)], WIDE,
        bad=[(S(X(2, 2), 3), ValueError, "ord must be"), (S(X(2)), IndexError, "out of range")],
    ),
    OpInfo(
        "linalg.norm", np.linalg.norm, [S(X(2, 2, 2)), S(X(3), 1), S(X(2, 3), 1), S(X(2, 3), None, 0, True)],
        FLOATS + COMPLEX, bad=[(S(X(2, 2, 2), 2), mg.ShapeError, "one or two dims")],
    ),
    OpInfo("norm", vector_norm, [S(X(2, 3)), S(X(2, 3), 1), S(X(2, 3), 3, (0, 1), True), S(X())], FLOATS),
    OpInfo("dist", lambda a, b, p=2: vector_norm(a - b, p), [S(X(2, 3), X(3)), S(X(2), X(), 1)], FLOATS),
    OpInfo(
        "cdist", cdist,
        [S(X(2, 3), X(2, 1, 3), p) for p in (2, 1, 3, np.inf)] + [S(X(2, 2), X(3, 2), 2, "use_mm_for_euclid_dist")],
        WIDE, bad=[(S(X(2, 3), X(2, 2)), mg.ShapeError, r"\(2, 3\) and \(2, 2\)")],
    ),
]  # fmt: skip

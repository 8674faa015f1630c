import numpy as np

import minigrad as mg

from .opinfo import FLOATS, OpInfo, S, X

OPS = [
    OpInfo(
        "matmul", np.matmul,
        [
            S(X(*a), X(*b))
            for a, b in [
                ((3,), (3,)), ((2, 3), (3,)), ((3,), (3, 2)), ((2, 3), (3, 4)), ((2, 2, 3), (3,)), ((3,), (2, 3, 2)),
                ((2, 2, 3), (3, 2)), ((2, 3), (2, 3, 2)), ((2, 1, 2, 3), (3, 3, 1)), ((2, 0), (0, 3)),
                ((0, 2, 3), (3, 2)), ((0, 2, 3), (1, 3, 2)),
            ]
        ],
        (*FLOATS, "int32", "int64"),
        bad=[
            (S(X(2, 3), X(4, 2)), mg.ShapeError, r"\(2, 3\) and \(4, 2\).*inner sizes 3 and 4"),
            (S(X(2, 2, 3), X(3, 3, 2)), mg.ShapeError, "batch axes"),
            (S(X(), X(3)), mg.ShapeError, "0-d"),
            (S(X(2, 2), np.ones((2, 2))), mg.DTypeError, "float32 and minigrad.float64"),
        ],
    ),
    OpInfo(
        "bmm", np.matmul, [S(X(2, 2, 3), X(2, 3, 4)), S(X(0, 2, 3), X(0, 3, 4))], (*FLOATS, "int64"),
        bad=[(S(X(2, 2, 3), X(1, 3, 4)), mg.ShapeError, r"\(2, 2, 3\) and \(1, 3, 4\)")],
    ),
    OpInfo("mm", np.matmul, [S(X(2, 3), X(3, 4))], (*FLOATS, "int64"), bad=[(S(X(3), X(3, 4)), mg.ShapeError, "mm")]),
    OpInfo("mv", np.matmul, [S(X(2, 3), X(3))], (*FLOATS, "int64"), bad=[(S(X(2, 3), X(2)), mg.ShapeError, "mv")]),
    OpInfo("dot", np.matmul, [S(X(3), X(3)), S(X(0), X(0))], (*FLOATS, "int64")),
]  # fmt: skip

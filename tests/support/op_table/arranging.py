import numpy as np

import minigrad as mg

from .opinfo import NUMBERS, OpInfo, S, X

COUNTS = np.array([2, 0, 1])


def windows(x, dim, size, step):
    return np.lib.stride_tricks.sliding_window_view(x, size, dim)[(slice(None),) * dim + (slice(None, None, step),)]


def interleaved(x, repeats=None, dim=None, output_size=None):
    return np.repeat(np.arange(len(x)), x) if repeats is None else np.repeat(x, repeats, dim)


def embedded(x, offset=0, dim1=-2, dim2=-1):
    return np.moveaxis(np.apply_along_axis(np.diag, -1, x, offset), (-2, -1), (dim1, dim2))


def with_filled_diagonal(x, value):
    np.fill_diagonal(x := x.copy(), value)
    return x


OPS = [
    *[
        OpInfo(f"Tensor.{name}", lambda x, y: x.reshape(y.shape), [S(X(6), X(2, 3, grad=False))], view=True)
        for name in ("view_as", "reshape_as")
    ],
    OpInfo("Tensor.expand_as", lambda x, y: np.broadcast_to(x, y.shape), [S(X(3), X(2, 3, grad=False))], view=True),
    OpInfo("ravel", np.ravel, [S(X(2, 3)), S(X()), S(X(0, 2))], view=True),
    OpInfo("t", np.transpose, [S(X(2, 3)), S(X(3)), S(X())], view=True, bad=[(S(X(1, 2, 3)), mg.ShapeError, "mT")]),
    OpInfo("swapaxes", np.swapaxes, [S(X(2, 3, 1), 0, -1)], view=True),
    OpInfo(
        "select", lambda x, dim, i: x.take(i, dim), [S(X(2, 3), -1, -2), S(X(3), 0, 1)], view=True,
        bad=[(S(X(2, 3), 1, 3), IndexError, "out of range")],
    ),
    OpInfo(
        "unflatten", lambda x, dim, sizes: x.reshape(len(x), 2, 3), [S(X(2, 6), -1, (2, -1)), S(X(0, 6), 1, (-1, 3))],
        view=True, bad=[(S(X(0, 6), 1, (4, -1)), mg.ShapeError, "must multiply")],
    ),
    OpInfo(
        "Tensor.unfold", windows, [S(X(5, 2), 0, 3, 2), S(X(2, 3), 1, 2, 1), S(X(7, 2), 0, 5, 2), S(X(7), 0, 2, 3)],
        view=True, bad=[(S(X(2), 0, 3, 1), mg.ShapeError, "do not fit")],
    ),
    OpInfo(
        "Tensor.repeat", np.tile, [S(X(2, 2), (2, 1, 2)), S(X(2), (1,)), S(X(), ()), S(X(2), (0,))],
        bad=[(S(X(2, 3), 2), mg.ShapeError, "each axis"), (S(X(2), -1), mg.ShapeError, "negative")],
    ),
    OpInfo("tile", np.tile, [S(X(2, 2), (2,)), S(X(2), (2, 2))]),
    OpInfo(
        "repeat_interleave", interleaved,
        [S(X(2, 2), 2), S(X(2, 3), 1, -2), S(X(2, 3), COUNTS, 1, output_size=3), S(X(3), COUNTS), S(X(), 2), S(COUNTS)],
        bad=[(S(X(2), COUNTS), mg.ShapeError, "one count or 2"), (S(X(3), 2, output_size=5), mg.ShapeError, "has 6")],
    ),
    OpInfo(
        "flip", np.flip, [S(X(2, 3), (0, -1)), S(X(2, 3), (1,)), S(X(2), ()), S(X(0, 2), (0,)), S(X(), ())],
        bad=[(S(X(2, 3), (0, -2)), mg.ShapeError, "more than once")],
    ),
    OpInfo(
        "roll", np.roll, [S(X(2, 3), 4), S(X(2, 3), (1, -4), (0, -1)), S(X(3), 0, 0), S(X(0, 2), 1, 0), S(X(), 1)],
        bad=[(S(X(2, 3), (1, 1), 0), mg.ShapeError, "equally many")],
    ),
    OpInfo("rot90", np.rot90, [S(X(2, 3), k, (1, 0)) for k in range(-1, 3)], bad=[(S(X(2)), mg.ShapeError, "two")]),
    OpInfo(
        "broadcast_shapes", np.broadcast_shapes, [S((2, 1), (3,), ())], ("int64",),
        bad=[(S((2,), (3,)), mg.ShapeError, "do not broadcast")],
    ),
    OpInfo("broadcast_tensors", np.broadcast_arrays, [S(X(2, 1), X(3), X())], view=True),
    OpInfo(
        "meshgrid", np.meshgrid, [S(X(2), X(3), X(), indexing=order) for order in ("ij", "xy")], view=True,
        bad=[(S(X(2, 2)), mg.ShapeError, "vectors"), (S(X(2), COUNTS), mg.DTypeError, "one dtype")],
    ),
    OpInfo("atleast_1d", np.atleast_1d, [S(X()), S(X(2), X())], view=True),
    OpInfo("atleast_2d", np.atleast_2d, [S(X()), S(X(2), X(2, 1, 2))], view=True),
    OpInfo("hstack", np.hstack, [S([X(2), X()]), S([X(2, 1), X(2, 2)])]),
    OpInfo("vstack", np.vstack, [S([X(2), X(2, 2)])]),
    OpInfo("column_stack", np.column_stack, [S([X(2), X(2, 2)])]),
    OpInfo(
        "tensor_split", np.array_split, [S(X(5), 3), S(X(2, 4), (1, 3, 9), -1)], view=True,
        bad=[(S(X(2), 0), mg.ShapeError, "0 pieces")],
    ),
    OpInfo(
        "diagonal", np.diagonal, [S(X(2, 3)), S(X(3, 2, 3), -1, 2, 0), S(X(2, 3), 1), S(X(2, 2), 5)], view=True,
        bad=[(S(X(2, 2), 0, 0, -2), mg.ShapeError, "different axes")],
    ),
    OpInfo("diag_embed", embedded, [S(X(2)), S(X(2, 2), -1, 2, 0)], bad=[(S(X()), mg.ShapeError, "0-d")]),
    OpInfo("diag", np.diag, [S(X(2), 1), S(X(3, 2), -1), S(X(0))], bad=[(S(X(1, 2, 2)), mg.ShapeError, "diag_embed")]),
    OpInfo("trace", np.trace, [S(X(2, 3))], NUMBERS, bad=[(S(X(2)), mg.ShapeError, "matrix")]),
    OpInfo(
        "Tensor.fill_diagonal_", with_filled_diagonal, [S(X(3, 2), 1), S(X(2, 2, 2), 0)],
        call=lambda framework, x, value: x.clone().fill_diagonal_(value),
    ),
    *[
        OpInfo(
            name, getattr(np, name), [S(X(3, 3)), S(X(2, 2, 3), 1), S(X(3, 2), -1), S(X(0, 2))],
            bad=[(S(X(3)), mg.ShapeError, "matrix")],
        )
        for name in ("tril", "triu")
    ],
]  # fmt: skip

import numpy as np

import minigrad as mg

from .record import NUMBERS, Record, S, X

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


RECORDS = [
    *[
        Record(f"Tensor.{name}", lambda x, y: x.reshape(y.shape), [S(X(6), X(2, 3, grad=False))], view=True)
        for name in ("view_as", "reshape_as")
    ],
    Record("Tensor.expand_as", lambda x, y: np.broadcast_to(x, y.shape), [S(X(3), X(2, 3, grad=False))], view=True),
    Record("ravel", np.ravel, [S(X(2, 3)), S(X()), S(X(0, 2))], view=True),
    Record("t", np.transpose, [S(X(2, 3)), S(X(3)), S(X())], view=True, bad=[(S(X(1, 2, 3)), mg.ShapeError, "mT")]),
    Record("swapaxes", np.swapaxes, [S(X(2, 3, 1), 0, -1)], view=True),
    Record(
        "select", lambda x, dim, i: x.take(i, dim), [S(X(2, 3), -1, -2), S(X(3), 0, 1)], view=True,
        bad=[(S(X(2, 3), 1, 3), IndexError, "out of range")],
    ),
    Record(
        "unflatten", lambda x, dim, sizes: x.reshape(len(x), 2, 3), [S(X(2, 6), -1, (2, -1)), S(X(0, 6), 1, (-1, 3))],
        view=True, bad=[(S(X(0, 6), 1, (4, -1)), mg.ShapeError, "must multiply")],
    ),
    Record(
        "Tensor.unfold", windows, [S(X(5, 2), 0, 3, 2), S(X(2, 3), 1, 2, 1)],
        bad=[(S(X(2), 0, 3, 1), mg.ShapeError, "do not fit")],
    ),
    Record(
        "Tensor.repeat", np.tile, [S(X(2, 2), (2, 1, 2)), S(X(2), (1,)), S(X(), ()), S(X(2), (0,))],
        bad=[(S(X(2, 3), 2), mg.ShapeError, "each axis"), (S(X(2), -1), mg.ShapeError, "negative")],
    ),
    Record("tile", np.tile, [S(X(2, 2), (2,)), S(X(2), (2, 2))]),
    Record(
        "repeat_interleave", interleaved,
        [S(X(2, 2), 2), S(X(2, 3), 1, -2), S(X(2, 3), COUNTS, 1, output_size=3), S(X(3), COUNTS), S(X(), 2), S(COUNTS)],
        bad=[(S(X(2), COUNTS), mg.ShapeError, "one count or 2"), (S(X(3), 2, output_size=5), mg.ShapeError, "has 6")],
    ),
    Record(
        "flip", np.flip, [S(X(2, 3), (0, -1)), S(X(2, 3), (1,)), S(X(2), ()), S(X(0, 2), (0,)), S(X(), ())],
        bad=[(S(X(2, 3), (0, -2)), mg.ShapeError, "more than once")],
    ),
    Record(
        "roll", np.roll, [S(X(2, 3), 4), S(X(2, 3), (1, -4), (0, -1)), S(X(3), 0, 0), S(X(0, 2), 1, 0), S(X(), 1)],
        bad=[(S(X(2, 3), (1, 1), 0), mg.ShapeError, "equally many")],
    ),
    Record("rot90", np.rot90, [S(X(2, 3), k, (1, 0)) for k in range(-1, 3)], bad=[(S(X(2)), mg.ShapeError, "two")]),
    Record(
        "broadcast_shapes", np.broadcast_shapes, [S((2, 1), (3,), ())], ("int64",),
        bad=[(S((2,), (3,)), mg.ShapeError, "do not broadcast")],
    ),
    Record("broadcast_tensors", np.broadcast_arrays, [S(X(2, 1), X(3), X())], view=True),
    Record(
        "meshgrid", np.meshgrid, [S(X(2), X(3), X(), indexing=order) for order in ("ij", "xy")], view=True,
        bad=[(S(X(2, 2)), mg.ShapeError, "vectors"), (S(X(2), COUNTS), mg.DTypeError, "one dtype")],
    ),
    Record("atleast_1d", np.atleast_1d, [S(X()), S(X(2), X())], view=True),
    Record("atleast_2d", np.atleast_2d, [S(X()), S(X(2), X(2, 1, 2))], view=True),
    Record("hstack", np.hstack, [S([X(2), X()]), S([X(2, 1), X(2, 2)])]),
    Record("vstack", np.vstack, [S([X(2), X(2, 2)])]),
    Record("column_stack", np.column_stack, [S([X(2), X(2, 2)])]),
    Record(
        "tensor_split", np.array_split, [S(X(5), 3), S(X(2, 4), (1, 3, 9), -1)], view=True,
        bad=[(S(X(2), 0), mg.ShapeError, "0 pieces")],
    ),
    Record(
        "diagonal", np.diagonal, [S(X(2, 3)), S(X(3, 2, 3), -1, 2, 0), S(X(2, 3), 1), S(X(2, 2), 5)], view=True,
        bad=[(S(X(2, 2), 0, 0, -2), mg.ShapeError, "different axes")],
    ),
    Record("diag_embed", embedded, [S(X(2)), S(X(2, 2), -1, 2, 0)], bad=[(S(X()), mg.ShapeError, "0-d")]),
    Record("diag", np.diag, [S(X(2), 1), S(X(3, 2), -1), S(X(0))], bad=[(S(X(1, 2, 2)), mg.ShapeError, "diag_embed")]),
    Record("trace", np.trace, [S(X(2, 3))], NUMBERS, bad=[(S(X(2)), mg.ShapeError, "matrix")]),
    Record(
        "Tensor.fill_diagonal_", with_filled_diagonal, [S(X(3, 2), 1), S(X(2, 2, 2), 0)],
        call=lambda framework, x, value: x.clone().fill_diagonal_(value),
    ),
    *[
        Record(
            name, getattr(np, name), [S(X(3, 3)), S(X(2, 2, 3), 1), S(X(3, 2), -1), S(X(0, 2))],
            bad=[(S(X(3)), mg.ShapeError, "matrix")],
        )
        for name in ("tril", "triu")
    ],
]  # fmt: skip

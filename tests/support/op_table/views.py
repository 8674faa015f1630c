"""Views, joins, indexing and writes."""

import numpy as np

import minigrad as mg

from .opinfo import OpInfo, S, X

MASK = np.array([[True, False, True], [False, False, True]])
ALL = slice(None)


def spread(sizes):
    return sizes[0] if isinstance(sizes[0], tuple | list) else sizes


def expand(x, *sizes):
    new = spread(sizes)
    return np.broadcast_to(x, [x.shape[i] if n == -1 else n for i, n in enumerate(new, -len(new))])


def squeeze(x, dim=None):
    if dim is None or not x.ndim:
        return x.squeeze()
    return x.squeeze(tuple(int(axis) for axis in np.atleast_1d(dim) if x.shape[axis] == 1))


def flatten(x, start_dim=0, end_dim=-1):
    shape = x.shape or (1,)
    first, last = start_dim % len(shape), end_dim % len(shape) + 1
    return x.reshape(*shape[:first], np.prod(shape[first:last]), *shape[last:])


def split(x, lengths, dim=0):
    cuts = np.cumsum(lengths)[:-1] if isinstance(lengths, list) else range(lengths, x.shape[dim], lengths)
    return np.split(x, list(cuts), dim)


def gather(x, dim, index):
    out = np.empty(index.shape, x.dtype)
    for place in np.ndindex(index.shape):
        source = list(place)
        if source:
            source[dim] = index[place]
        out[place] = x[tuple(source)]
    return out


def assigned(x, key, value):
    x = x.copy() if isinstance(x, np.ndarray) else x.clone()
    x[key] = value
    return x


def on_clone(method):
    return lambda framework, x, *args: getattr(x.clone(), method)(*args)


RESHAPES = [S(X(2, 3), (3, 2)), S(X(2, 3, 2), [-1, 4]), S(X(), (1, 1)), S(X(1), ()), S(X(0, 3), (3, 0, 2))]
BAD_RESHAPES = [
    (S(X(2, 3), (4, 2)), mg.ShapeError, r"\(4, 2\).*\(2, 3\)"), (S(X(2, 3), (-1, -1)), mg.ShapeError, "one may be -1"),
    (S(X(0), (0, -1)), mg.ShapeError, "-1"), (S(X(6), (-2, -3)), mg.ShapeError, "invalid"),
    (S(X(6), (2.0, 3)), TypeError, "integers"),
]  # fmt: skip
KEYS = [
    1, -1, (1, -2), ALL, (ALL, slice(1, None)), (..., slice(None, None, 2)), (None, 0, None), slice(5, 9), ..., (),
    MASK, MASK[:, 0], (ALL, MASK[0]), np.array([1, 0]), [-1], (np.array([[0], [1]]), np.array([2, 0])),
    (..., np.array([2, 0], "int32")), np.zeros(0, "int64"), True, False, (0, np.array(1)),
]  # fmt: skip
BAD_KEYS = [
    (2, r"2 is out of range.*\(2, 3\)"), ((0, -4), "-4 is out of range"), ((0, 0, 0), "too many"), (0.5, "float"),
    (np.array([0.0]), "float64"), (np.array([0, 2]), "2"), (MASK[0], r"mask of shape \(3,\)"),
    ((np.array([0, 1]), np.array([0, 1, 2])), "broadcast"), (np.array([1, 0], "uint8"), "uint8"),
    ([[0, 1], [1, 0]], "tuple"), ([np.array([0]), np.array([1])], "tuple"),
]  # fmt: skip

OPS = [
    OpInfo("clone", np.copy, [S(X(2, 3)), S(X()), S(X(0))]),
    OpInfo("detach", np.copy, [S(X(2, 3)), S(X()), S(X(0))], view=True),
    OpInfo("reshape", np.reshape, RESHAPES, bad=BAD_RESHAPES, view=True),
    OpInfo(
        "Tensor.view", lambda x, *sizes: x.reshape(*sizes), [*RESHAPES, S(X(6), 2, -1)], bad=BAD_RESHAPES, view=True,
        call=lambda framework, x, *sizes: x.contiguous().view(*sizes),
    ),
    OpInfo(
        "permute", np.transpose, [S(X(2, 2, 2), (1, 2, 0)), S(X(2, 3, 1), [-1, 0, -2]), S(X(), ()), S(X(0, 2), (1, 0))],
        bad=[(S(X(2, 3), (0, 0)), mg.ShapeError, "once"), (S(X(2, 3), (0,)), mg.ShapeError, r"\(2, 3\)")], view=True,
    ),
    OpInfo(
        "transpose", lambda x, dim0, dim1: x.swapaxes(dim0, dim1) if x.ndim else x,
        [S(X(2, 3), 0, 1), S(X(2, 1, 3), dim0=-1, dim1=0), S(X(2, 3), 1, 1), S(X(), 0, -1), S(X(0, 2), 0, 1)],
        bad=[(S(X(2, 3), 0, 2), IndexError, "dim 2"), (S(X(2, 3), 1), TypeError, "two dims")], view=True,
    ),
    OpInfo(
        "transpose", np.transpose, [S(X(2, 2, 2), (2, 0, 1)), S(X(2, 1, 3))], view=True,
        unlike_torch="it also takes a permutation",
    ),
    OpInfo(
        "movedim", lambda x, *dims: np.moveaxis(x, *dims) if x.ndim else x,
        [S(X(2, 3, 1), 0, -1), S(X(2, 2, 2), (0, 1), (2, 0)), S(X(), 0, 0), S(X(0, 2), 1, 0)],
        bad=[(S(X(2, 3), (0, 1), (0, 0)), mg.ShapeError, "each once")], view=True,
    ),
    OpInfo(
        "Tensor.expand", expand, [S(X(2, 1), 2, 3), S(X(2, 1), (2, -1, 2)), S(X(), 3), S(X(1), 0), S(X(), ())],
        bad=[
            (S(X(2), 3), mg.ShapeError, r"\(2,\) to \(3,\)"), (S(X(2, 1), 2), mg.ShapeError, "expand"),
            (S(X(2), -1, 2), mg.ShapeError, "expand"),
        ],
        view=True,
    ),
    OpInfo("broadcast_to", expand, [S(X(3), (2, 3)), S(X(), (2,)), S(X(1, 2), (0, 2))], view=True),
    OpInfo(
        "squeeze", squeeze,
        [S(X(1, 2, 1)), S(X(1, 2, 1), -1), S(X(1, 2), 1), S(X(1, 2, 1), dim=(0, 1)), S(X(), np.int64(0)), S(X(1, 0))],
        bad=[(S(X(1), 1), IndexError, "dim 1")], view=True,
    ),
    OpInfo(
        "unsqueeze", lambda x, dim: np.expand_dims(x, dim), [S(X(2, 3), 1), S(X(2), dim=-1), S(X(), 0), S(X(0), -2)],
        bad=[(S(X(2), 2), IndexError, "dim 2"), (S(X(), 1), IndexError, "dim 1")], view=True,
    ),
    OpInfo(
        "flatten", flatten, [S(X(2, 3)), S(X(2, 3, 2), 1), S(X(2, 3, 2), end_dim=-2), S(X()), S(X(0, 2, 3), 1)],
        bad=[(S(X(2, 3), 1, 0), mg.ShapeError, "start_dim")], view=True,
    ),
    OpInfo(
        "narrow", lambda x, dim, start, length: x.take(np.arange(start, start + length), dim),
        [S(X(2, 4), 1, 1, 2), S(X(4, 2), -2, -2, 2), S(X(3), 0, 3, 0)],
        bad=[(S(X(3), 0, 2, 2), mg.ShapeError, r"\(3,\)"), (S(X(), 0, 0, 1), mg.ShapeError, "narrow")], view=True,
    ),
    OpInfo(
        "split", split, [S(X(5), 2), S(X(2, 4), [1, 0, 3], -1), S(X(2, 3), 7, dim=1), S(X(0, 2), 2)],
        bad=[
            (S(X(5), [2, 2]), mg.ShapeError, r"\(5,\)"), (S(X(5), 0), mg.ShapeError, "split"),
            (S(X(2), [3, -1]), mg.ShapeError, "split"), (S(X(), 1), mg.ShapeError, "0-d"),
        ],
        view=True,
    ),
    OpInfo(
        "chunk", lambda x, n, dim=0: split(x, -(-x.shape[dim] // n) or [0] * n, dim),
        [S(X(5), 2), S(X(2, 4), 3, -1), S(X(2), 5), S(X(0, 2), 2)], bad=[(S(X(2), 0), mg.ShapeError, "positive")],
        view=True,
    ),
    OpInfo(
        "unbind", lambda x, dim=0: list(np.moveaxis(x, dim, 0)), [S(X(3, 2)), S(X(2, 1), -1), S(X(2)), S(X(0, 2))],
        bad=[(S(X()), mg.ShapeError, "0-d")], view=True,
    ),
    OpInfo(
        "cat", lambda parts, dim=0: np.concatenate([x for x in parts if x.shape != (0,)] or parts, dim),
        [
            S([X(2, 2), X(1, 2)]), S((X(2, 1), X(2, 0), X(2, 2, grad=False)), dim=-1), S([X(2)]), S([X(0), X(2, 2)], 1),
            S([X(0), X(0)]),
        ],
        bad=[
            (S([X(2, 2), X(2, 3)]), mg.ShapeError, r"\(2, 2\) and \(2, 3\)"), (S([]), mg.ShapeError, "at least one"),
            (S([X(), X()]), mg.ShapeError, "stack"), (S(X(2, 2)), TypeError, "list"), (S([X(1), 1]), TypeError, "list"),
        ],
    ),
    OpInfo(
        "stack", lambda parts, dim=0: np.stack(parts, dim),
        [S([X(2), X(2), X(2)]), S((X(2, 2), X(2, 2)), dim=-1), S([X(), X()]), S([X(0), X(0)], 1), S([X(2)])],
        bad=[(S([X(2), X(3)]), mg.ShapeError, r"\(2,\) and \(3,\)"), (S([X(2)], 2), IndexError, "dim 2")],
    ),
    OpInfo(
        "gather", gather,
        [
            S(X(2, 3), 1, np.array([[2, 2, 0, 1], [1, 0, 0, 0]])), S(X(3, 3), -2, np.array([[2, 0]])),
            S(X(), 0, np.array(0)), S(X(2, 3), 1, np.zeros((2, 0), "int64")),
        ],
        bad=[
            (S(X(3), 0, np.array([3])), IndexError, "3"), (S(X(3), 0, X(1)), mg.DTypeError, "integers"),
            (S(X(2, 3), 1, np.zeros((3, 1), "int64")), mg.ShapeError, r"\(3, 1\).*\(2, 3\)"),
        ],
    ),
    OpInfo(
        "nonzero", lambda x, as_tuple=False: np.nonzero(x) if as_tuple else np.argwhere(x),
        [S(X(2, 3)), S(MASK), S(MASK, as_tuple=True), S(X()), S(np.array(0)), S(X(0, 2))],
    ),
    OpInfo(
        "Tensor.__getitem__", lambda x, key: x[key],
        [
            *[S(X(2, 3), key) for key in KEYS], S(X(3, 2), [2, 0, 2, -1]), S(X(), ...), S(X(), None),
            S(X(2, 2, 2), (np.array([1, 1, 0]), ALL, np.array([0, 0, 1]))),
        ],
        bad=[(S(X(2, 3), key), IndexError, pattern) for key, pattern in BAD_KEYS], view=True,
    ),
    OpInfo(
        "Tensor.__setitem__", assigned,
        [
            *[S(X(2, 3), key, X()) for key in KEYS], S(X(2, 3), 0, 1), S(X(2, 3), MASK, 1), S(X(2, 3), MASK, X(3)),
            S(X(2, 3), (ALL, slice(1, None)), X(2, 1)), S(X(2, 3), 0, X(1, 1, 3)), S(X(3, 2), [2, 0], X(2)),
            S(X(2, 2, 2), (np.array([1, 0]), ALL, np.array([0, 0])), X(2, 2)), S(X(), ..., X()),
        ],
        bad=[
            *[(S(X(2, 3), key, 1), IndexError, pattern) for key, pattern in BAD_KEYS],
            (S(X(2, 3), 0, X(2)), mg.ShapeError, r"\(3,\) and \(2,\)"), (S(X(2, 3), 0, X(2, 3)), mg.ShapeError, "grow"),
            (S(X(2, 3), MASK, X(2)), mg.ShapeError, "index_put_"), (S(X(2), 0, "1"), TypeError, "number"),
        ],
        call=lambda framework, *args: assigned(*args),
    ),
    OpInfo(
        "Tensor.copy_", lambda x, src: assigned(x, ..., src),
        [S(X(2, 3), X(2, 3)), S(X(2, 3), X(2, 1)), S(X(), X()), S(X(0, 2), X(2)), S(X(2, 3), MASK), S(X(2), 1)],
        bad=[(S(X(3), X(2, 3)), mg.ShapeError, "grow"), (S(X(3), X(2)), mg.ShapeError, "copy_")],
        call=on_clone("copy_"),
    ),
    OpInfo(
        "Tensor.fill_", lambda x, value: assigned(x, ..., value),
        [S(X(2, 3), X()), S(X(2), 1), S(X(), 2.5), S(X(0), 1)],
        bad=[(S(X(2), X(2)), mg.ShapeError, "one number"), (S(np.zeros(2, "int8"), 200), mg.DTypeError, "200")],
        call=on_clone("fill_"),
    ),
]  # fmt: skip

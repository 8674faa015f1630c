import numpy as np

import minigrad as mg

from .opinfo import OpInfo, S, X

ONCE = ("float32",)  # the samples hold no operand whose dtype could vary
SIZES = [S(2, 3), S((2, 3)), S([4]), S(()), S(0, 2), S(size=(2,))]
BAD_SIZES = [
    (S(2, -1), mg.ShapeError, "negative"), (S(2.5), TypeError, "integers"), (S(2, layout=0), TypeError, "layout"),
    (S(2, dtype="float32"), mg.DTypeError, "not a dtype"), (S(2, device="abacus"), mg.DeviceError, "abacus"),
]  # fmt: skip
LIKE = [S(X(2, 3)), S(X()), S(X(0, 2))]
DATA = [S(1.5), S(2), S(True), S([]), S([[], []]), S([[1, 2.5], [True, 0]]), S((1, True)), S(range(3))]
BAD_DATA = [
    (S([[1], [2, 3]]), mg.ShapeError, "differ in length"), (S("12"), mg.DTypeError, "str"),
    (S([1j], dtype=mg.int8), mg.DTypeError, "complex"),
    (S([None]), mg.DTypeError, "object"), (S(2**70), mg.DTypeError, "64 bits"),
    (S([300], dtype=mg.uint8), mg.DTypeError, "300"),
]  # fmt: skip


def filled(value):
    return lambda *shape, size=None: np.full(size or (shape[0] if isinstance(shape[0], tuple | list) else shape), value)


OPS = [
    OpInfo("zeros", filled(0), SIZES, ONCE, BAD_SIZES),
    OpInfo("ones", filled(1), SIZES, ONCE, BAD_SIZES),
    OpInfo("empty", filled(7), SIZES, ONCE, BAD_SIZES, call=lambda fw, *a, **k: fw.empty(*a, **k).fill_(7)),
    OpInfo(
        "full", np.full, [S((2, 3), 1.5), S([2], 7), S((), True), S((0,), 1), S((2,), fill_value=-np.inf)], ONCE,
        bad=[(S((2,), 128, dtype=mg.int8), mg.DTypeError, "128"), (S((2,), [1, 2]), TypeError, "number")],
    ),
    OpInfo("zeros_like", np.zeros_like, LIKE),
    OpInfo("ones_like", np.ones_like, LIKE),
    OpInfo("empty_like", np.ones_like, LIKE, call=lambda fw, x: fw.empty_like(x).fill_(1)),
    OpInfo("full_like", np.full_like, [S(X(2, 3), 2.5), S(X(), 1), S(X(0), 0)]),
    OpInfo(
        "arange", lambda start, end=None, step=1: np.arange(start, end, step),
        [S(4), S(0), S(2, 9, 3), S(5, -1, -2), S(2.5), S(0, 1, 0.3), S(1, step=2, end=6), S(2**60, 2**60 + 3)], ONCE,
        bad=[(S(0, 3, 0), mg.ShapeError, "never"), (S(3, 0), mg.ShapeError, "never"), (S(np.inf), ValueError, "inf")],
    ),
    OpInfo(
        "linspace", lambda start, end, steps: np.linspace(start, end, steps),
        [S(0, 1, 5), S(3, -1.5, steps=4), S(2, 5, 1), S(2, 5, 0), S(1, 1, 2)], ONCE,
        bad=[(S(0, 1, -1), mg.ShapeError, "negative")],
    ),
    OpInfo("eye", np.eye, [S(3), S(2, 4), S(3, 1), S(0)], ONCE, bad=[(S(-1), mg.ShapeError, "negative")]),
    OpInfo("tensor", np.array, DATA, ONCE, BAD_DATA),
    OpInfo("as_tensor", np.array, DATA, ONCE, BAD_DATA),
    OpInfo("as_tensor", np.array, LIKE, view=True),
    OpInfo(
        "from_numpy", np.array, [S([[1.5, 2]], "float64"), S(3, "int16"), S([], "bool")], ONCE,
        bad=[(S([1], "uint64"), mg.DTypeError, "uint64")], call=lambda fw, *args: fw.from_numpy(np.array(*args)),
    ),
]  # fmt: skip

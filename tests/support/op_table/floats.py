import numpy as np

import minigrad as mg

from .opinfo import INTEGERS, OpInfo, S, X
from .pointwise import MASK, MISMATCH

WIDE, SOME = ("float64", "float32"), ("float64", "float32", "bfloat16", "int32")
ODD = np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 3e38, 1e-45], "float32")
ONE = [S(X(2, 2)), S(X()), S(X(0))]
TWO = [S(X(2, 2), X(2)), S(X(), X(0))]
GAPS = np.array([np.nan, 1, np.nan], "float32")
SMALL = np.array([0, 1, 3], "int8")

OPS = [
    *[OpInfo(name, getattr(np, name), [*ONE, S(ODD)], SOME) for name in ("signbit", "isposinf", "isneginf")],
    *[OpInfo(name, getattr(np, name), [*TWO, S(GAPS, GAPS[:, None] * 2)], SOME) for name in ("fmax", "fmin")],
    OpInfo("deg2rad", lambda x: x * np.pi / 180, ONE, SOME),
    OpInfo("rad2deg", lambda x: x * 180.0 / np.pi, ONE, SOME),
    OpInfo("positive", np.positive, ONE, SOME, [(S(MASK), mg.DTypeError, "positive.*bool")], view=True),
    OpInfo("rsub", lambda a, b, alpha=1: b - a * alpha, [*TWO, S(X(2), 1, alpha=2)], SOME),
    OpInfo(
        "heaviside", np.heaviside, [S(X(2, 2, grad=False), X(2, grad=False)), S(SMALL, SMALL + 2)], SOME,
        [(S(X(3), SMALL), mg.DTypeError, "heaviside.*int8")],
    ),
    OpInfo("ldexp", lambda a, b: a * 2.0**b, TWO, WIDE, [MISMATCH]),
    OpInfo("frexp", np.frexp, ONE, (*WIDE, "float16"), [(S(SMALL), mg.DTypeError, "frexp")]),
    OpInfo("nextafter", np.nextafter, TWO, (*WIDE, "bfloat16"), [(S(SMALL, SMALL), mg.DTypeError, "nextafter")]),
    OpInfo("float_power", np.float_power, [S(X(2, low=0.5), X(2)), S(X(2), 2), S(2, X())], SOME[:1] + SOME[3:]),
    OpInfo("logaddexp2", np.logaddexp2, TWO, SOME[:3], [MISMATCH]),
    *[
        OpInfo(
            f"bitwise_{name}", getattr(np, name), [S(X(3), SMALL), S(X(2), 2)], INTEGERS[:3],
            [(S(X(2), 1), mg.DTypeError, "float")],
        )
        for name in ("left_shift", "right_shift")
    ],
]  # fmt: skip

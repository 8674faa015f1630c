import math

import numpy as np

import minigrad as mg

from .opinfo import EVERY, FLOATS, INTEGERS, NUMBERS, OpInfo, S, X

BITS = (*INTEGERS, "bool")
MASK = np.array([[True, False, True], [False, False, True]])
MISMATCH = (S(X(2, 3), X(4)), mg.ShapeError, r"\(2, 3\) and \(4,\)")
NO_NUMBER = (S(X(2), "1"), TypeError, "expected a Tensor or a number, got str")


def unary(name, reference, dtypes=EVERY, extra=(), bad=(), **bounds):
    samples = [S(X(*shape, **bounds)) for shape in [(2, 3), (), (2, 0)]]
    return OpInfo(name, reference, [*samples, *extra], dtypes, bad)


def real(name, reference, dtypes=EVERY, **bounds):
    """A function that turns integers into floats."""
    return unary(name, lambda x: reference(x.astype(float)), dtypes, **bounds)


def pairs(left=None, right=None):
    shapes = [((2, 3), (2, 3)), ((2, 1), (3,)), ((), (2,)), ((2,), ()), ((), ()), ((1, 2), (0, 1))]
    return [S(X(*a, **left or {}), X(*b, **right or {})) for a, b in shapes]


def scaled(sign):
    return lambda a, b, alpha=1: sign(a, b if alpha == 1 else b * alpha)


def divide(a, b, rounding_mode=None):
    return {None: np.positive, "floor": np.floor, "trunc": np.trunc}[rounding_mode](np.divide(a, b, dtype=float))


def clamp(x, min=None, max=None):
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


POSITIVE = {"low": 0.5, "high": 2.0}
UNIT = {"low": -0.9, "high": 0.9}
DIVISIONS = [*pairs(right=POSITIVE), S(X(4), 3)]

OPS = [
    unary("abs", np.abs, NUMBERS),
    unary("neg", np.negative, NUMBERS, bad=[(S(MASK), mg.DTypeError, "neg.*bool"), (S(2.0), TypeError, "Tensor")]),
    unary("sign", lambda x: np.sign(x * 1)),
    unary("square", lambda x: x * (x * 1)),
    unary("relu", lambda x: np.maximum(x, 0), NUMBERS),
    unary("floor", np.floor, NUMBERS),
    unary("ceil", np.ceil, NUMBERS),
    unary("trunc", np.trunc, NUMBERS),
    unary("round", np.round, NUMBERS),
    OpInfo(
        "round", np.round, [S(X(5), decimals=1), S(X(5, low=-90, high=90), decimals=-1)], FLOATS,
        bad=[(S(np.array([15]), decimals=-1), mg.DTypeError, "round.*int64")],
    ),
    real("exp", np.exp),
    real("expm1", np.expm1),
    real("sin", np.sin),
    real("cos", np.cos),
    real("tan", np.tan, **UNIT),
    real("asin", np.arcsin, **UNIT),
    real("acos", np.arccos, **UNIT),
    real("atan", np.arctan),
    real("sinh", np.sinh),
    real("cosh", np.cosh),
    real("tanh", np.tanh),
    real("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    real("erf", np.vectorize(math.erf, otypes=[float])),
    real("log", np.log, **POSITIVE),
    real("log1p", np.log1p, **POSITIVE),
    real("log2", np.log2, **POSITIVE),
    real("log10", np.log10, **POSITIVE),
    real("sqrt", np.sqrt, **POSITIVE),
    real("rsqrt", lambda x: x**-0.5, **POSITIVE),
    real("reciprocal", np.reciprocal, **POSITIVE),
    *[
        unary(name, getattr(np, name), extra=[S(np.array([0, np.nan, np.inf, -np.inf], "float32"))])
        for name in ("isnan", "isinf", "isfinite", "logical_not")
    ],
    unary("bitwise_not", np.invert, BITS, bad=[(S(X(2)), mg.DTypeError, "bitwise_not.*float")]),
    OpInfo("add", np.add, [*pairs(), S(X(3), 2), S(X(3), 0.5), S(X(), True)], bad=[MISMATCH, NO_NUMBER]),
    OpInfo("add", scaled(np.add), [S(X(2, 3), X(3), alpha=2), S(X(3), 2, alpha=3)], NUMBERS),
    OpInfo(
        "sub", scaled(np.subtract), [*pairs(), S(X(3), 2), S(X(3), 0.5), S(X(2, 3), X(3), alpha=2)], NUMBERS,
        bad=[MISMATCH, (S(MASK, MASK), mg.DTypeError, "sub.*bool")],
    ),
    OpInfo("mul", np.multiply, [*pairs(), S(X(3), 2), S(X(3), -0.5), S(2, X(3))], bad=[MISMATCH, NO_NUMBER]),
    OpInfo(
        "div", divide,
        [*DIVISIONS, S(X(3), -0.25), *[S(X(2, 3), X(3, **POSITIVE), rounding_mode=m) for m in ("floor", "trunc")]],
        NUMBERS, bad=[MISMATCH, (S(X(2), 2, rounding_mode="up"), ValueError, "rounding_mode")],
    ),
    OpInfo("remainder", np.remainder, [*DIVISIONS, S(X(4), -0.75)], NUMBERS, bad=[MISMATCH]),
    OpInfo("fmod", np.fmod, [*DIVISIONS, S(X(4), -0.75)], NUMBERS, bad=[MISMATCH]),
    OpInfo(
        "floor_divide", np.floor_divide, [*DIVISIONS, S(X(4), -0.75)], NUMBERS, bad=[MISMATCH],
        call=lambda fw, a, b: fw.div(a, b, rounding_mode="floor") if fw is not mg else mg.floor_divide(a, b),
    ),  # PyTorch's floor_divide is the same but for having no derivative
    OpInfo(
        "pow", np.power,
        [
            *pairs(POSITIVE, {"low": 0.1, "high": 1.4}), *[S(X(3), n) for n in (0, 1, 2, 3)],
            S(X(3, **POSITIVE), 0.5), S(X(3, **POSITIVE), -1.5), S(2, X(3, **POSITIVE)), S(0.5, X(3)),
        ],
        NUMBERS, bad=[MISMATCH, *[(S(np.array([2]), n), mg.DTypeError, "negative power") for n in (-1, np.int8(-1))]],
    ),
    OpInfo("atan2", lambda a, b: np.arctan2(a, b, dtype=float), pairs(), bad=[MISMATCH]),
    OpInfo("maximum", np.maximum, pairs(), bad=[MISMATCH]),
    OpInfo("minimum", np.minimum, pairs(), bad=[MISMATCH]),
    OpInfo(
        "clamp", clamp,
        [
            S(X(2, 3), 0, 1), S(X(2, 3), min=-0.5), S(X(2, 3), max=1), S(X(), 0, 1), S(X(0), 0), S(X(4), 1, 0),
            S(X(2, 3), X(3, high=0), X(2, 1, low=0.5)), S(X(3), max=X(2, 1)),
        ],
        NUMBERS, bad=[(S(X(2)), ValueError, "min, max or both"), MISMATCH],
    ),
    *[
        OpInfo(name, reference, [*pairs(), S(X(4), 1), S(X(4), 0.5), S(X(4), 0), S(MASK, MASK[0])], bad=[MISMATCH])
        for name, reference in {
            "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
            "ge": np.greater_equal,
        }.items()
    ],
    *[
        OpInfo(name, getattr(np, name), [*pairs(), S(X(3), MASK)], bad=[MISMATCH])
        for name in ("logical_and", "logical_or", "logical_xor")
    ],
    *[
        OpInfo(
            name, getattr(np, name), [*pairs(), S(X(4), 3), S(X(3), MASK)], BITS,
            bad=[(S(X(2), X(2)), mg.DTypeError, f"{name}.*float"), (S(MASK, 0.5), mg.DTypeError, "float")],
        )
        for name in ("bitwise_and", "bitwise_or", "bitwise_xor")
    ],
    OpInfo(
        "where", np.where,
        [
            S(MASK, X(2, 3), X(2, 3)), S(MASK, X(3), X(2, 1)), S(MASK[0], X(2, 1), X()), S(MASK, X(3), 0),
            S(MASK, 0.5, X(3)), S(MASK, 1, 0), S(MASK, 1.5, 2), S(np.array(True), X(), X()), S(MASK[:0], X(3), X()),
            S(MASK),
        ],
        bad=[(S(X(3), X(3), X(3)), mg.DTypeError, "bool"), (S(MASK, X(2), 0), mg.ShapeError, r"\(2, 3\) and \(2,\)")],
    ),
    OpInfo(
        "masked_fill", lambda x, mask, value: np.where(mask, np.asarray(value).astype(x.dtype), x),
        [
            S(X(2, 3), MASK, 1), S(X(2, 3), MASK[0], 2.5), S(X(3), MASK, 0), S(X(2, 3), MASK, X()),
            S(X(), np.array(True), 1), S(X(0, 3), MASK[0], 1),
        ],
        bad=[
            (S(X(3), X(3), 0), mg.DTypeError, "bool"), (S(X(2), MASK, 0), mg.ShapeError, "masked_fill"),
            (S(X(2, 3), MASK, X(3)), mg.ShapeError, "one number"),
        ],
    ),
]  # fmt: skip

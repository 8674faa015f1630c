import numpy as np

import minigrad as mg

from .opinfo import FLOATS, NUMBERS, Draw, OpInfo, S, X

ODD = np.array([np.nan, np.inf, -np.inf, 0.0, 1.0])
UNIT = X(2, 3, low=0.1, high=0.9)
WHOLE = ("int64", "float32")


def clamped_logit(x, eps=0):
    x = x.clip(eps, 1 - eps)
    return np.log(x / (1 - x))


def with_mean(spread):
    return lambda x, dim=None, correction=1: (spread(x, dim, ddof=correction), x.mean(dim))


OPS = [
    OpInfo("Tensor.type_as", lambda x, y: x, [S(X(2), np.zeros(1))], view=True),
    OpInfo(
        "result_type", lambda a, b: True, [S(X(2), 1), S(X(2), np.array(1, "int8"))], WHOLE,
        call=lambda framework, a, b: framework.result_type(a, b) is a.dtype,
    ),
    OpInfo("numel", np.size, [S(X(2, 3)), S(X()), S(X(0))], WHOLE),
    OpInfo("is_floating_point", lambda x: x.dtype.kind == "f", [S(X(2))]),
    OpInfo("is_complex", np.iscomplexobj, [S(X(2))], WHOLE),
    OpInfo("clamp_min", np.maximum, [S(X(2, 3), 1), S(X(3), X(2, 1))], NUMBERS),
    OpInfo("clamp_max", np.minimum, [S(X(2, 3), 1), S(X(3), X(2, 1))], NUMBERS),
    OpInfo(
        "lerp", lambda a, b, w: a + w * (b - a), [S(X(2, 3), X(3), 0.2), S(X(), X(), 0.9), S(X(2, 3), X(3), UNIT)],
        FLOATS, bad=[(S(np.arange(2), np.arange(2), 0.5), mg.DTypeError, "floating")],
    ),
    OpInfo(
        "addcmul", lambda x, a, b, value=1: x + value * a * b, [S(X(2, 3), X(3), X(2, 1), value=2), S(X(), X(), X())],
        NUMBERS,
    ),
    OpInfo("addcdiv", lambda x, a, b, value=1: x + value * a / b, [S(X(2, 3), X(3), UNIT, value=-0.5)], FLOATS),
    OpInfo(
        "nan_to_num", lambda x, *fills: np.nan_to_num(x, True, *fills), [S(X(2)), S(ODD), S(ODD, 1.0, 2.0, -3.0)]
    ),
    OpInfo("frac", lambda x: np.modf(x)[0], [S(X(2, 3)), S(X())], FLOATS),
    OpInfo("exp2", lambda x: 2.0**x, [S(X(2, 3)), S(X())], (*FLOATS, "int64")),
    OpInfo("logit", clamped_logit, [S(UNIT), S(UNIT, 0.25)], FLOATS),
    OpInfo("atanh", np.arctanh, [S(X(2, 3, low=-0.9, high=0.9)), S(ODD)], FLOATS),
    OpInfo("logaddexp", np.logaddexp, [S(X(2, 3), X(3)), S(ODD, ODD[:, None]), S(X(low=900, high=902), X())], FLOATS),
    *[
        OpInfo(
            name, getattr(np, name), [S(X(2, 3), X(3), 0.5, 1), S(ODD, ODD[:, None]), S(ODD, ODD, equal_nan=True)],
            bad=[(S(X(5), ODD), mg.DTypeError, "one dtype"), (S(ODD, ODD, -1), ValueError, "negative")],
        )
        for name in ("isclose", "allclose")
    ],
    OpInfo("equal", np.array_equal, [S(X(2), X(3)), S(X(0), X(0)), S(ODD, ODD), S(ODD[1:], ODD[1:])], WHOLE),
    OpInfo("count_nonzero", np.count_nonzero, [S(X(2, 3)), S(X(2, 3), (0, -1)), S(ODD, 0)]),
    OpInfo("nansum", np.nansum, [S(X(2, 3), 1), S(ODD[[0, 3, 4]])], (*FLOATS, "int64")),
    OpInfo("nanmean", np.nanmean, [S(X(2, 3), 1), S(ODD[[0, 3, 4]])], FLOATS),
    OpInfo("var_mean", with_mean(np.var), [S(X(2, 3)), S(X(2, 3), dim=0, correction=0)], FLOATS),
    OpInfo("std_mean", with_mean(np.std), [S(X(2, 3)), S(X(2, 3), -1)], FLOATS),
    OpInfo(
        "from_dlpack", lambda x: x, [S(X(2, 3, grad=False)), S(X(grad=False))], WHOLE, view=True,
        bad=[(S([1.0]), TypeError, "__dlpack__")],
    ),
]  # fmt: skip

WEIGHTS = [0.0, 2.0, 0.0, 6.0]  # as an index: mean 2.5, variance 0.75

DRAWS = [
    Draw("normal", lambda n, **how: mg.normal(3, 2, (n,), **how), 3, 4),
    Draw("normal", lambda n, **how: mg.normal(mg.ones(n), mg.tensor(0.5), **how), 1, 0.25),
    Draw("bernoulli", lambda n, **how: mg.bernoulli(mg.full((n,), 0.25), **how), 0.25, 3 / 16, 0, 1),
    Draw("Tensor.bernoulli_", lambda n, **how: mg.empty(n).bernoulli_(0.75, **how), 0.75, 3 / 16, 0, 1),
    Draw("multinomial", lambda n, **how: mg.tensor(WEIGHTS).multinomial(n, True, **how), 2.5, 0.75, 1, 3),
    Draw("multinomial", lambda n, **how: mg.tensor(WEIGHTS).expand(n, 4).multinomial(1, **how)[:, 0], 2.5, 0.75, 1, 3),
    Draw("multinomial", lambda n, **how: mg.tensor(WEIGHTS).expand(n, 4).multinomial(2, **how)[:, 1], 1.5, 0.75, 1, 3),
    Draw("randint_like", lambda n, **how: mg.randint_like(mg.empty(n), 7, **how), 3, 4, 0, 6),
    Draw("Tensor.random_", lambda n, **how: mg.empty(n).random_(-2, 5, **how), 1, 4, -2, 4),
    Draw("Tensor.random_", lambda n, **how: mg.empty(n, dtype=mg.uint8).random_(**how), 127.5, 65535 / 12, 0, 255),
    Draw("Tensor.exponential_", lambda n, **how: mg.empty(n).exponential_(2, **how), 0.5, 0.25, 0),
]

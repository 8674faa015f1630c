"""The references are the standard library's, or plain sums and quadratures that share nothing with our formulas."""

import math
import statistics

import numpy as np

from .opinfo import OpInfo, S, X
from .pointwise import MISMATCH, POSITIVE

SOME = ("float64", "float32", "bfloat16", "int32")
REAL = ("float64", "float32", "float16")


def each(function):
    return np.vectorize(function, otypes=[float])


def polygamma(n, x):
    """2,000 terms of the defining series, and the midpoint rule for the rest."""
    x = np.asarray(x, float)
    terms, end = ((x[..., None] + np.arange(2000)) ** (-n - 1.0)).sum(-1), x + 1999.5
    rest = (end**-n / n if n else -np.log(end)) - (n + 1) / 24 * end ** (-n - 2.0)
    return (-1) ** (n + 1) * math.factorial(n) * (terms + rest)


def bessel(order, scaled):
    angles = (np.arange(400) + 0.5) * np.pi / 400
    return each(lambda x: np.mean(np.exp(x * np.cos(angles) - scaled * abs(x)) * np.cos(order * angles)))


def unary(name, reference, dtypes=SOME, extra=(), slack=1, **bounds):
    samples = [S(X(2, 2, **bounds)), S(X(0)), *extra]
    return OpInfo(name, lambda x: reference(x.astype(float)), samples, dtypes, slack=slack)


def binary(name, reference, left=None, right=None, extra=(), dtypes=SOME):
    samples = [S(X(2, 2, **left or {}), X(2, **right or {})), S(X(**left or {}), X(0)), *extra]
    return OpInfo(name, lambda a, b: reference(np.asarray(a, float), np.asarray(b, float)), samples, dtypes, [MISMATCH])


lgamma, erfc, ndtri = each(math.lgamma), each(math.erfc), each(statistics.NormalDist().inv_cdf)
FAR = S(X(2, low=19, high=22))
ZEROS = np.array([0, 0, 1], "float32")

OPS = [
    unary("asinh", np.arcsinh),
    unary("acosh", np.arccosh, low=1.5, high=4),
    unary("lgamma", lgamma, extra=[S(X(**POSITIVE))], **POSITIVE),
    unary("digamma", lambda x: polygamma(0, x), REAL, extra=[S(X(2, low=-1.9, high=-1.1))], slack=10, **POSITIVE),
    OpInfo(
        "polygamma", polygamma, [S(0, X(**POSITIVE)), S(1, X(2, **POSITIVE)), S(2, X(2, low=-1.8, high=-1.2))], REAL,
        bad=[(S(-1, X(2)), ValueError, "polygamma: n")], slack=100,  # PyTorch's trigamma has nine digits
        call=lambda framework, n, x: framework.polygamma(n, x),
    ),
    OpInfo(
        "mvlgamma", lambda x, p: sum(lgamma(x - k / 2) for k in range(p)) + p * (p - 1) / 4 * math.log(math.pi),
        [S(X(2, low=2, high=4), 3), S(X(**POSITIVE), 1)], SOME, bad=[(S(X(2), 0), ValueError, "mvlgamma: p")],
    ),
    unary("erfc", erfc),
    unary("erfinv", lambda y: ndtri((y + 1) / 2) / math.sqrt(2), REAL, low=-0.9, high=0.9),
    unary("i0", np.i0),
    unary("sinc", np.sinc, extra=[S(X(2, low=-0.1, high=0.1))]),
    unary("special.erfcx", lambda x: np.exp(x * x) * erfc(x), low=-1),
    unary("special.ndtr", lambda x: erfc(-x / math.sqrt(2)) / 2),
    unary("special.log_ndtr", lambda x: np.log(erfc(-x / math.sqrt(2)) / 2), low=-4),
    unary("special.ndtri", ndtri, REAL, low=0.05, high=0.95),
    unary("special.i0e", bessel(0, True), extra=[FAR]),
    unary("special.i1", bessel(1, False)),
    unary("special.i1e", bessel(1, True), extra=[FAR]),
    unary("special.entr", lambda x: -x * np.log(x), **POSITIVE),
    binary("hypot", np.hypot, dtypes=REAL),
    binary("copysign", np.copysign, extra=[S(X(2), -0.0)]),
    binary(
        "xlogy", lambda a, b: np.where(a == 0, 0, a * np.log(b)), right=POSITIVE,
        extra=[S(X(2), 2), S(2, X(2, **POSITIVE)), S(ZEROS, ZEROS[::-1] + ZEROS)],
    ),
    binary("special.xlog1py", lambda a, b: a * np.log1p(b), right=POSITIVE, extra=[S(X(2), 2)]),
]  # fmt: skip

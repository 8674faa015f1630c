"""The mathematics of the special functions, written as `backends/_expressions.py` describes."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ...backends._expressions import both_forms
from .elementwise import Elementwise

ROOT_PI, ROOT_TWO = math.sqrt(math.pi), math.sqrt(2)
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4, ...
_SHIFT = 10  # from here on, the asymptotic series of digamma and zeta are good to rounding


def primitive(name: str, formula: Callable[..., Any], *partials: Callable[..., Any] | None) -> Elementwise:
    """The op that evaluates a formula."""
    return Elementwise(name, *both_forms(formula), *partials, domain="float")


def _series(x: Any, ratios: Sequence[float]) -> Any:
    """The power series that starts with 1, and has these ratios between its coefficients."""
    *rest, total = itertools.accumulate(ratios, operator.mul, initial=1.0)
    for coefficient in reversed(rest):
        total = total * x + coefficient
    return total


def digamma(m: Any, x: Any) -> Any:
    y = m.where(x < 0, 1 - x, x)
    z, tail = y + _SHIFT, 0
    for k, bernoulli in reversed(list(enumerate(_BERNOULLI, 1))):
        tail = (tail + bernoulli / (2 * k)) * (1 / (z * z))
    value = m.log(z) - 0.5 / z - tail - sum((1 / (y + k) for k in range(1, _SHIFT)), 1 / y)
    offset = x - m.rint(x)
    return value - m.where(x < 0, m.where(offset == 0, math.nan, math.pi / m.tan(math.pi * offset)), 0)


def _zeta(m: Any, s: Any, x: Any) -> Any:
    """The sum of (x + k) ** -s over all k >= 0, by Euler and Maclaurin's formula. `x` is not negative."""
    z, tail = x + _SHIFT, 0
    for k, bernoulli in reversed(list(enumerate(_BERNOULLI, 1))):
        tail = tail * ((s + (2 * k - 1)) * (s + 2 * k)) * (1 / (z * z)) + bernoulli / math.factorial(2 * k)
    rest = m.pow(1 / z, s - 1) * (1 / (s - 1) + (0.5 + tail * s / z) / z)
    return sum((m.pow(1 / (x + k), s) for k in reversed(range(_SHIFT))), rest)


def trigamma(m: Any, x: Any) -> Any:
    value = _zeta(m, 2, m.where(x < 0, 1 - x, x))
    return m.where(x < 0, m.pow(math.pi / m.sin(math.pi * (x - m.rint(x))), 2) - value, value)


def zeta(m: Any, x: Any, s: Any) -> Any:
    """Hurwitz's, for a whole `s` from 2 to 199. The terms to the left of 0 are the difference of two such sums."""
    right = _zeta(m, s, m.where(x < 0, x - m.floor(x), x))
    sign = m.pow(-1, s)
    value = m.where(x < 0, right + sign * _zeta(m, s, m.floor(x) + 1 - x) - sign * _zeta(m, s, 1 - x), right)
    return m.where((s > 1) & (s < 200) & (s == m.rint(s)), value, math.nan)


def erfcx(m: Any, x: Any) -> Any:
    head = m.rint(x * 4096) / 4096  # its square is exact, whereas exp would magnify the rounding of x * x
    near = m.exp(head * head) * (m.exp((x - head) * (x + head)) * m.erfc(x))
    far = _series(1 / (x * x), [0.5 - k for k in range(1, 8)]) / ROOT_PI / x
    return m.where(x > 25, far, m.where(x < -27, math.inf, near))


def log_ndtr(m: Any, x: Any) -> Any:
    t = x / ROOT_TWO
    return m.where(x < -1, m.log(erfcx(m, -t) / 2) - t * t, m.log1p(m.erfc(t) / -2))


def _guess(m: Any, log_product: Any) -> Any:
    """|erfinv(y)| to three digits, from log(1 - y * y), by Winitzki's approximation."""
    middle = 2 / (math.pi * 0.147) + log_product / 2
    return m.sqrt(m.fabs(m.sqrt(middle * middle - log_product / 0.147) - middle))


def _refined(m: Any, x: Any, log_erfc: Any) -> Any:
    """A step of Halley's method towards the x >= 0 with this log(erfc(x)). It triples the digits that are right."""
    scaled = erfcx(m, x)
    slope = 2 / ROOT_PI / scaled
    newton = (m.where(x < 0.5, m.log1p(-m.erf(x)), m.log(scaled) - x * x) - log_erfc) / slope
    return m.where(log_erfc == -math.inf, math.inf, x + newton / (1 + newton * (slope / 2 - x)))


def erfinv_guess(m: Any, y: Any) -> Any:
    return _guess(m, m.log1p(-y * y))


def erfinv_step(m: Any, y: Any, x: Any) -> Any:
    size = _refined(m, m.fmin(m.fabs(x), 6), m.log1p(-m.fabs(y)))
    return m.where(m.fabs(y) < 1e-9, y * (ROOT_PI / 2), m.copysign(size, y))


def ndtri_guess(m: Any, p: Any) -> Any:
    return ROOT_TWO * _guess(m, m.log(4 * p * (1 - p)))


def ndtri_step(m: Any, p: Any, x: Any) -> Any:
    log_erfc = m.log(2 * m.where(p > 0.5, 1 - p, p))
    return m.where(p == 0.5, 0, m.copysign(ROOT_TWO * _refined(m, m.fabs(x) / ROOT_TWO, log_erfc), p - 0.5))


def bessel(m: Any, x: Any, order: int, scaled: bool) -> Any:
    """The modified Bessel function of order 0 or 1, times exp(-|x|) if `scaled`."""
    size = m.fabs(x)
    near = _series(x * x, [0.25 / (k * (k + order)) for k in range(1, 35)])
    far = _series(1 / size, [((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, 27)])
    far = far / math.sqrt(math.tau) / m.sqrt(size)
    if order:
        near, far = near * x / 2, m.copysign(far, x)
    if scaled:
        return m.where(size < 18, near * m.exp(-size), far)
    return m.where(size < 18, near, far * m.exp(size / 2) * m.exp(size / 2))  # in halves, to overflow no sooner


def sinc_slope(x: Any) -> Any:
    """The derivative of sinc near 0, where its closed form cancels. It takes a tensor."""
    return x * (-(math.pi**2) / 3) * _series(x * x, [-(math.pi**2) / (2 * k * (2 * k + 3)) for k in range(1, 7)])

"""Gamma, error and Bessel functions, and their kin. Integers give the default float."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._core import dispatch, is_tensor
from .._conversion import cast, check_real, widened
from .._declare import tensor_op, to_float32_on_gpu
from . import special_formulas as formulas
from .comparison import where
from .elementwise import Elementwise, Operand, common_dtype
from .special_formulas import ROOT_PI, ROOT_TWO, primitive

if TYPE_CHECKING:
    from ..._tensor import Tensor


def _i1_slope(x: Tensor, out: Tensor, order_zero: Callable[[Tensor], Tensor]) -> Tensor:
    """i0(x) - i1(x) / x, with its limit at 0. Both may be scaled."""
    near = x.abs() < 1e-30 if x.dtype.itemsize > 2 else x == 0
    return order_zero(x) - where(near, 0.5, out / where(near, 1, x))


def _sinc_slope(x: Tensor, out: Tensor) -> Tensor:
    near = x.abs() < 0.125
    return where(near, formulas.sinc_slope(where(near, x, 0)), ((x * math.pi).cos() - out) / where(near, 1, x))


def _by_weight(function: Callable[..., Tensor], grad: Tensor, weight: Tensor, y: Any, pole: int) -> Tensor:
    """The gradient of x in x log y. It is 0 where x is 0 and y has no logarithm."""
    y = y if is_tensor(y) else grad.new_full((), y)
    return function(grad, where((weight == 0) & (y <= pole), pole + 1, y))


def _solved(guess: Elementwise, step: Elementwise, input: Tensor) -> Tensor:
    """A guess and two steps. The last stands for the whole function, and has its derivative."""
    y = widened(input)
    fixed = y.detach()
    return cast(dispatch(step, y, dispatch(step, fixed, dispatch(guess, fixed))), common_dtype(input, 1.0))


def lgamma(input: Tensor) -> Tensor:
    """The logarithm of the absolute value of the gamma function."""
    return dispatch(_LGAMMA, input)


def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return dispatch(_DIGAMMA, input)


@tensor_op()
def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`-th derivative of `digamma`."""
    if not 0 <= operator.index(n) <= 170:
        raise ValueError(f"polygamma: n must be from 0 to 170, got {n}")
    if n < 2:
        return dispatch(_TRIGAMMA if n else _DIGAMMA, input)
    check_real("polygamma", input.dtype)
    scale = float(math.factorial(n) * (-1) ** (n + 1))
    return cast(dispatch(_ZETA, input.double(), n + 1.0) * scale, common_dtype(input, 1.0))


@tensor_op()
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    if p < 1:
        raise ValueError(f"mvlgamma: p must be at least 1, got {p}")
    x = widened(input) * 1.0
    terms = lgamma(x.unsqueeze(-1) - x.new_ones(p).cumsum(0) / 2 + 0.5)
    return cast(terms.sum(-1) + p * (p - 1) / 4 * math.log(math.pi), common_dtype(input, 1.0))


def erfc(input: Tensor) -> Tensor:
    """`1 - erf(input)`, accurate where that is tiny."""
    return dispatch(_ERFC, input)


@tensor_op()
def erfcx(input: Tensor) -> Tensor:
    """`exp(input ** 2) * erfc(input)`, without overflow."""
    return dispatch(_ERFCX, input)


@tensor_op(autocast=to_float32_on_gpu)
def erfinv(input: Tensor) -> Tensor:
    """The inverse of `erf`."""
    return _solved(_ERFINV_GUESS, _ERFINV, input)


@tensor_op()
def ndtr(input: Tensor) -> Tensor:
    """The probability that a standard normal number is below each element."""
    check_real("ndtr", input.dtype)
    return cast(erfc(input.double() / -ROOT_TWO) / 2, common_dtype(input, 1.0))


@tensor_op()
def log_ndtr(input: Tensor) -> Tensor:
    """The logarithm of `ndtr`, accurate in both tails."""
    return dispatch(_LOG_NDTR, input)


@tensor_op()
def ndtri(input: Tensor) -> Tensor:
    """The inverse of `ndtr`."""
    return _solved(_NDTRI_GUESS, _NDTRI, input)


def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
    return dispatch(_I0, input)


@tensor_op()
def i0e(input: Tensor) -> Tensor:
    """`exp(-abs(input)) * i0(input)`, without overflow."""
    return dispatch(_I0E, input)


@tensor_op()
def i1(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 1."""
    return dispatch(_I1, input)


@tensor_op()
def i1e(input: Tensor) -> Tensor:
    """`exp(-abs(input)) * i1(input)`, without overflow."""
    return dispatch(_I1E, input)


def sinc(input: Tensor) -> Tensor:
    """`sin(pi * input) / (pi * input)`, and 1 at 0."""
    return dispatch(_SINC, input)


@tensor_op()
def entr(input: Tensor) -> Tensor:
    """`-input * log(input)`: 0 at 0, and -inf below."""
    return dispatch(_ENTR, input)


def xlogy(input: Operand, other: Operand) -> Tensor:
    """`input * log(other)`, and 0 where `input` is 0."""
    return dispatch(_XLOGY, input, other)


@tensor_op()
def xlog1py(input: Operand, other: Operand) -> Tensor:
    """`input * log1p(other)`, and 0 where `input` is 0."""
    return dispatch(_XLOG1PY, input, other)


# The primitives come last, since their partials call the functions above.
_LGAMMA = primitive("lgamma", lambda m, x: m.lgamma(x), lambda grad, a: grad * digamma(a))
_DIGAMMA = primitive("digamma", formulas.digamma, lambda grad, a: grad * polygamma(1, a))
_TRIGAMMA = primitive("trigamma", formulas.trigamma, lambda grad, a: grad * polygamma(2, a))
_ZETA: Elementwise = primitive("zeta", formulas.zeta, lambda grad, a, b: grad * -b * dispatch(_ZETA, a, b + 1), None)
_ERFC = primitive("erfc", lambda m, x: m.erfc(x), lambda grad, a: grad * (-2 / ROOT_PI) * (-a * a).exp())
_ERFCX = primitive("erfcx", formulas.erfcx, lambda grad, a, out: grad * (2 * a * out - 2 / ROOT_PI))
_LOG_NDTR = primitive("log_ndtr", formulas.log_ndtr, lambda grad, a: grad * (ROOT_TWO / ROOT_PI) / erfcx(a / -ROOT_TWO))
_ERFINV_GUESS = primitive("erfinv_guess", formulas.erfinv_guess)
_ERFINV = primitive("erfinv", formulas.erfinv_step, lambda grad, out: grad * (ROOT_PI / 2) * (out * out).exp(), None)
_NDTRI_GUESS = primitive("ndtri_guess", formulas.ndtri_guess)
_NDTRI = primitive(
    "ndtri", formulas.ndtri_step, lambda grad, out: grad * (ROOT_TWO * ROOT_PI) * (out * out / 2).exp(), None
)
_I0 = primitive("i0", lambda m, x: formulas.bessel(m, x, 0, False), lambda grad, a: grad * i1(a))
_I1 = primitive("i1", lambda m, x: formulas.bessel(m, x, 1, False), lambda grad, a, out: grad * _i1_slope(a, out, i0))
_I0E = primitive(
    "i0e", lambda m, x: formulas.bessel(m, x, 0, True), lambda grad, a, out: grad * (i1e(a) - a.sign() * out)
)
_I1E = primitive(
    "i1e", lambda m, x: formulas.bessel(m, x, 1, True),
    lambda grad, a, out: grad * (_i1_slope(a, out, i0e) - a.sign() * out),
)  # fmt: skip
_SINC = primitive(
    "sinc", lambda m, x: m.where(x == 0, 1, m.sin(math.pi * x) / (math.pi * x)),
    lambda grad, a, out: grad * _sinc_slope(a, out),
)  # fmt: skip
_ENTR = primitive(
    "entr", lambda m, x: m.where(x < 0, -math.inf, m.where(x == 0, 0, -x * m.log(x))),
    lambda grad, a: grad * (-1 - a.log()),
)  # fmt: skip
_XLOGY = Elementwise(
    "xlogy", lambda a, b: np.where((a == 0) & (b == b), 0, a * np.log(b, dtype=np.result_type(a, b))),
    "a == 0 && b == b ? 0 : a * log(b)",
    lambda grad, a, b: _by_weight(xlogy, grad, a, b, 0), lambda grad, a, b: grad * a / b, domain="float",
)  # fmt: skip
_XLOG1PY = Elementwise(
    "xlog1py", lambda a, b: np.where((a == 0) & (b == b), 0, a * np.log1p(b, dtype=np.result_type(a, b))),
    "a == 0 && b == b ? 0 : a * log1p(b)",
    lambda grad, a, b: _by_weight(xlog1py, grad, a, b, -1), lambda grad, a, b: grad * a / (b + 1), domain="float",
)  # fmt: skip

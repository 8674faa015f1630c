"""States a long formula once, in Python, and gives both forms that a `Formula` needs: NumPy's and C's.

The formula is a function `f(m, *operands)` of doubles. It uses operators, and the functions of `m`: those of <math.h>,
and `where`. In C a value that is used twice is written out twice, and the compiler computes it once.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ._special import erf


def _text(x: Any) -> str:
    return x.text if type(x) is Expression else _literal(x)


@functools.cache
def _literal(x: float) -> str:
    return repr(float(x)) if math.isfinite(x) else f"({(x > 0) - (x < 0)}.0 / 0.0)"  # NVRTC has no INFINITY or NAN


def _operator(symbol: str, reflected: bool = False) -> Any:
    if reflected:
        return lambda self, number: Expression(f"({_literal(number)} {symbol} {self.text})")
    return lambda self, other: Expression(f"({self.text} {symbol} {_text(other)})")


class Expression:
    """The C text of a double, or of a condition."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    __add__, __sub__, __mul__, __truediv__ = map(_operator, "+-*/")
    __radd__, __rsub__, __rmul__, __rtruediv__ = (_operator(symbol, reflected=True) for symbol in "+-*/")
    __lt__, __gt__, __eq__, __and__ = map(_operator, ["<", ">", "==", "&&"])

    def __neg__(self) -> Expression:
        return Expression(f"(-{self.text})")


class _InC:
    def __getattr__(self, name: str) -> Callable[..., Expression]:
        # In parentheses, a name keeps meaning the function of doubles when the loop is over floats.
        return lambda *arguments: Expression(f"({name})({', '.join(map(_text, arguments))})")

    def where(self, condition: Expression, a: Any, b: Any) -> Expression:
        return Expression(f"({condition.text} ? {_text(a)} : {_text(b)})")


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # a pole, or beyond the largest float
        return math.inf


class _InNumpy:
    pow, erf = np.power, staticmethod(erf)
    erfc, lgamma = np.vectorize(math.erfc, [float]), np.vectorize(_lgamma, [float])

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


def both_forms(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[[], str]]:
    """The NumPy function, and what writes the C. Both work in float64, and round once to the operands' dtype."""

    def numpy(*operands: Any) -> Any:
        out = function(_InNumpy(), *[np.asarray(x, np.float64) for x in operands])
        return np.asarray(out, np.result_type(*operands))

    names = "abcd"[: function.__code__.co_argcount - 1]
    return numpy, lambda: f"(T){function(_InC(), *[Expression(f'(double){name}') for name in names]).text}"

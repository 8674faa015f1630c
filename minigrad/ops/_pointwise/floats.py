"""The rest of <math.h>, and the parts of floating-point numbers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..._core import dispatch
from .arithmetic import flat
from .elementwise import Elementwise, Operand
from .transcendental import analytic

if TYPE_CHECKING:
    from ..._tensor import Tensor

_ASINH = analytic(
    "asinh", np.arcsinh, "asinh(a)", lambda grad, a: grad / ((a * a + 1).sqrt() if a.is_complex() else hypot(a, 1))
)
_ACOSH = analytic("acosh", np.arccosh, "acosh(a)", lambda grad, a: grad * (a - 1).rsqrt() * (a + 1).rsqrt())
_HYPOT = Elementwise(
    "hypot", np.hypot, "hypot(a, b)",
    lambda grad, a, out: grad * (a / out), lambda grad, b, out: grad * (b / out), domain="float",
)  # fmt: skip
_COPYSIGN = Elementwise(
    "copysign", np.copysign, "copysign(a, b)", lambda grad, a, out: grad * (a.sign() * out.sign()), flat, domain="float"
)


def asinh(input: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
    return dispatch(_ASINH, input)


def acosh(input: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
    return dispatch(_ACOSH, input)


def hypot(input: Tensor, other: Operand) -> Tensor:
    """The length of each vector (input, other), without overflow."""
    return dispatch(_HYPOT, input, other)


def copysign(input: Tensor, other: Operand) -> Tensor:
    """The size of `input` with the sign of `other`."""
    return dispatch(_COPYSIGN, input, other)

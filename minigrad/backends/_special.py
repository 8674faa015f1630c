"""The functions of <math.h> that NumPy lacks."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

_PER_UNIT, _LAST = 64, 6  # beyond 6, erf rounds to 1


@functools.cache
def _erf_series(dtype: np.dtype) -> np.ndarray:
    """Taylor coefficients of erf around each grid point, highest first. Its derivatives are Hermite functions."""
    x = np.arange(_PER_UNIT * _LAST + 1) / _PER_UNIT
    derivatives = [np.array([math.erf(point) for point in x]), 2 / math.sqrt(math.pi) * np.exp(-x * x)]
    for n in range(7 if dtype == np.float64 else 2):
        derivatives.append(-2 * x * derivatives[-1] - 2 * n * derivatives[-2])
    return np.array([d / math.factorial(n) for n, d in enumerate(derivatives)][::-1], dtype)


def erf(x: Any) -> Any:
    """The error function of a float32 or float64 array, to rounding."""
    size = np.minimum(np.abs(x), _LAST)
    nearest = np.rint(size * _PER_UNIT)
    offset, index = size - nearest / _PER_UNIT, nearest.astype(np.intp)
    highest, *rest = _erf_series(x.dtype)
    total = highest.take(index, mode="clip")  # NaN has no index, and comes through by `offset`
    for coefficients in rest:
        total *= offset
        total += coefficients.take(index, mode="clip")
    return np.copysign(total, x)

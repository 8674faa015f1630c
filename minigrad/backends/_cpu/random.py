"""Random numbers on the CPU. NumPy makes them a part at a time, as its steps take several times their room."""

from __future__ import annotations

import math

import numpy as np

from .._interface import RANDOM_STEP
from .native import kernels

_PART = 1 << 16
_F64 = np.dtype(np.float64)


def uniform(key: int, count: int, dtype: np.dtype) -> np.ndarray:
    """See `Backend.random`."""
    out = np.empty(count, dtype)
    if kernels:
        kernels.draw(out, key, count)
        return out
    kept = 63 if dtype.kind == "i" else 24 if dtype == np.float32 else 53
    for start in range(0, count, _PART):
        bits = np.arange(start, min(count, start + _PART), dtype=np.uint64)
        bits *= RANDOM_STEP
        bits += key
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            bits ^= bits >> shift
            bits *= factor
        bits ^= bits >> 31
        out[start : start + _PART] = (bits >> (64 - kept)).view(np.int64)
    if dtype.kind != "i":
        out *= 2.0**-kept
    return out


def normal(key: int, count: int, dtype: np.dtype) -> np.ndarray:
    """See `Backend.normal`."""
    out = np.empty(count, dtype)
    if dtype == np.float32 and kernels:
        kernels.normal(out, key)
        return out
    for start in range(0, count, _PART):
        part = out[start : start + _PART]
        share, turns = (
            uniform((key + first * RANDOM_STEP) % 2**64, len(part), _F64) for first in (start, count + start)
        )
        part[...] = np.sqrt(np.log(1 - share) * -2) * np.cos(turns * math.tau)
    return out

"""Elementwise formulas and copies, with their casts: in one pass, and on all threads."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._base.dtypes import NUMPY_HALVES
from .._interface import Formula
from .native import kernels, primitive_name, primitives, runtime

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)

# The functions that vectorise, with their names in csrc/functions.h. A formula with any other stays with NumPy.
VECTOR_FUNCTIONS = {name: f"vector_{name}" for name in ["exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos"]}
VECTOR_FUNCTIONS |= {name: f"LIBM({name})" for name in ["sqrt", "fabs", "copysign"]}
CALL = re.compile(r"\b([a-z]\w*)\(")
_SLOW_CALL = re.compile(r"\([a-z]\w+\)\(\(")  # of libm in double precision, as the special functions write it

# For each formula, a function of its operands that gives the result, or None where NumPy should compute it.
evaluators: dict[Formula | None, Callable[..., np.ndarray | None]] = {}


def working(dtype: np.dtype) -> np.dtype:
    """What a dtype is computed in."""
    return F32 if dtype in NUMPY_HALVES else dtype


def vectorises(expression: str) -> bool:
    """Whether C computes a formula for floats. It then does at every size, with the bits of a fused loop."""
    return set(CALL.findall(expression)) <= VECTOR_FUNCTIONS.keys()


def first_evaluation(formula: Formula, operands: Sequence[Any]) -> np.ndarray | None:
    """For a formula that has no evaluator yet."""
    names = [primitive_name(real, "bool" if formula.predicate else real, formula.c) for real in ("float32", "float64")]
    loops = [*map(primitives.get, names)]
    if all(loops) and vectorises(formula.c):
        arithmetic = 200 if _SLOW_CALL.search(formula.c) else 16 if CALL.search(formula.c) else 0
        cost = arithmetic + 8 * (len(operands) + 1)
        evaluators[formula] = runtime.evaluator(*loops, formula.predicate, len(operands), cost)
    else:
        evaluators[formula] = lambda *operands: None
    return evaluators[formula](*operands)


def empty_like(lead: np.ndarray | None, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array to fill, whose axes lie in memory in the order of `lead`'s."""
    if lead is None or lead.flags.c_contiguous or 0 in lead.strides:
        return np.empty(shape, dtype)
    return laid_out(shape, dtype, lead.strides)


def laid_out(shape: tuple[int, ...], dtype: np.dtype, strides: Sequence[int]) -> np.ndarray:
    """An array to fill, whose axes lie in memory in the order that `strides` have."""
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]))
    out = np.empty(tuple([shape[axis] for axis in order]), dtype)
    return out.transpose(sorted(range(len(shape)), key=order.__getitem__))


def assign(target: np.ndarray, source: Any) -> None:
    """See `Backend.assign`."""
    if not (kernels and kernels.assign(target, source)):
        np.copyto(target, source, casting="unsafe")


def dense(array: np.ndarray) -> np.ndarray:
    """The array itself if it is contiguous, and else such a copy."""
    if array.flags.c_contiguous:
        return array
    out = np.empty(array.shape, array.dtype)
    assign(out, array)
    return out

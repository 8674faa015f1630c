"""Elementwise formulas and copies of float32 arrays: in one pass, and on all threads."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._interface import Formula
from .native import kernels, primitive_name, primitives, runtime

F32 = np.dtype(np.float32)
_SMALL, _LARGE = 64, 1 << 12  # elements, from which on C takes a formula over

# The functions that vectorise. A formula with any other stays with NumPy.
VECTOR_FUNCTIONS = {
    "exp": "vector_exp", "expm1": "vector_expm1", "log1p": "vector_log1p", "tanh": "vector_tanh", "erf": "vector_erf",
    "sqrt": "__builtin_sqrtf", "fabs": "__builtin_fabsf",
}  # fmt: skip
CALL = re.compile(r"\b([a-z]\w*)\(")

# For each formula, a function of its operands that gives the result, or None where NumPy should compute it.
evaluators: dict[Formula | None, Callable[..., np.ndarray | None]] = {}


def vectorises(expression: str) -> bool:
    """Whether C is quicker than NumPy at a formula."""
    return set(CALL.findall(expression)) <= VECTOR_FUNCTIONS.keys()


def first_evaluation(formula: Formula, operands: Sequence[Any]) -> np.ndarray | None:
    """For a formula that has no evaluator yet."""
    loop = primitives.get(primitive_name("float32", "bool" if formula.predicate else "float32", formula.c))
    if loop and vectorises(formula.c):
        calls = CALL.search(formula.c)
        # `exp` and the like round otherwise in C, and keep NumPy's bits where one call of NumPy is quick.
        least = _LARGE if calls and isinstance(formula.numpy, np.ufunc) else _SMALL
        evaluators[formula] = runtime.evaluator(loop, formula.predicate, len(operands), least, 24 if calls else 8)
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
    large = kernels and target.size >= _LARGE and target.dtype == F32
    if large and not np.may_share_memory(target, source) and kernels.assign(target, source):
        return
    np.copyto(target, source, casting="unsafe")


def dense(array: np.ndarray) -> np.ndarray:
    """The array itself if it is contiguous, and else such a copy."""
    if array.flags.c_contiguous:
        return array
    out = np.empty(array.shape, array.dtype)
    assign(out, array)
    return out

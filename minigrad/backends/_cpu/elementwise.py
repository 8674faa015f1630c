"""Elementwise formulas and copies of float32 arrays: in one pass, and on all threads."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._interface import Formula
from . import native

F32 = np.dtype(np.float32)
_SMALL, _LARGE = 64, 1 << 12  # elements, from which on C takes a formula over
_LARGE_COPY = 1 << 15

# The functions that vectorise. A formula with any other stays with NumPy.
VECTOR_FUNCTIONS = {
    "exp": "vector_exp", "expm1": "vector_expm1", "log1p": "vector_log1p", "tanh": "vector_tanh", "erf": "vector_erf",
    "sqrt": "__builtin_sqrtf", "fabs": "__builtin_fabsf",
}  # fmt: skip
CALL = re.compile(r"\b([a-z]\w*)\(")
_ON_BITS = re.compile(r" [&|^%] |~|<<|>>")  # not C for floats; NumPy refuses them
_SOURCE = """#include "functions.h"
#include "python.h"
typedef float T;
static void loop(long n, void *restrict out, const T *as, const T *bs, const T *cs, const T *ds) {{
    for (long i = 0; i < n; i++) {{
        T {loads};
        (({result} *)out)[i] = {expression};
    }}
}}
BUILTIN evaluate(void *fail, Array **operands, long count) {{
    if (count != {count}) return mg_outcome(__LINE__, fail, operands, count);
    return mg_evaluate(loop, {code}, {least}, {cost}, fail, operands, count);
}}
"""

# For each formula, a function of its operands that gives the result, or None where NumPy should compute it.
evaluators: dict[Formula | None, Callable[..., np.ndarray | None]] = {}


def vectorises(expression: str) -> bool:
    """Whether C is quicker than NumPy at a formula."""
    return set(CALL.findall(expression)) <= VECTOR_FUNCTIONS.keys() and not _ON_BITS.search(expression)


def first_evaluation(formula: Formula, operands: Sequence[Any]) -> np.ndarray | None:
    """For a formula that has no evaluator yet. It gets one when an operand is first large enough."""
    size = 0
    for x in operands:
        if type(x) is np.ndarray and x.size > size:
            size = x.size
    if size < _SMALL:
        return None
    # One NumPy call is quick on a small array. So that is not worth starting the compiler for, and `exp` and the like,
    # which round otherwise in C, keep NumPy's bits there.
    single_call = isinstance(formula.numpy, np.ufunc)
    if single_call and size < _LARGE and not native.running:
        return None
    least = _LARGE if single_call and CALL.search(formula.c) else _SMALL
    evaluators[formula] = evaluate = _evaluator(formula, len(operands), least)
    return evaluate(*operands)


def _evaluator(formula: Formula, count: int, least: int) -> Callable[..., np.ndarray | None]:
    loaded = vectorises(formula.c) and native.library("formula", _SOURCE.format(
        loads=", ".join(f"{name} = {name}s[i]" for name in "abcd"[:count]), count=count, least=least,
        expression=CALL.sub(lambda call: VECTOR_FUNCTIONS[call[1]] + "(", formula.c),
        result="uint8_t" if formula.predicate else "T", code="BOOL" if formula.predicate else "F32",
        cost=24 if CALL.search(formula.c) else 8,
    ))  # fmt: skip
    return loaded.evaluate if loaded else lambda *operands: None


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
    large = target.size >= (_LARGE if native.running else _LARGE_COPY)
    if large and target.dtype == F32 and not np.may_share_memory(target, source):
        kernels = native.library("runtime")
        if kernels and kernels.assign(target, float(source) if type(source) is int else source):
            return
    np.copyto(target, source, casting="unsafe")


def dense(array: np.ndarray) -> np.ndarray:
    """The array itself if it is contiguous, and else such a copy."""
    if array.flags.c_contiguous:
        return array
    out = np.empty(array.shape, array.dtype)
    assign(out, array)
    return out

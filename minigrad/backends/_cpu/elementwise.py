"""Elementwise formulas and copies of large float32 arrays: in one pass, on all threads, into reused memory."""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._interface import Formula
from . import memory, native

F32, _BOOL = np.dtype(np.float32), np.dtype(np.bool_)
LARGE = 1 << 15  # below this NumPy's single pass beats the cost of a launch

# The functions that vectorise. A formula with any other stays with NumPy.
VECTOR_FUNCTIONS = {
    "exp": "vector_exp", "tanh": "vector_tanh", "erf": "vector_erf", "sqrt": "__builtin_sqrtf",
    "fabs": "__builtin_fabsf",
}  # fmt: skip
CALL = re.compile(r"\b([a-z]\w*)\(")
_ON_BITS = re.compile(r" [&|^%] |~|<<|>>")  # not C for floats; NumPy refuses them
_LOOP = """#include "functions.h"
typedef float T;
void loop(long n, {result} *restrict out, const T *as, const T *bs, const T *cs, const T *ds) {{
    for (long i = 0; i < n; i++) {{
        T {loads};
        out[i] = {expression};
    }}
}}
"""


@functools.cache
def worthwhile_size(expression: str) -> float:
    """From how many elements on C is quicker. NumPy needs a pass for each operator, and some twenty for erf."""
    called = set(CALL.findall(expression))
    if not called <= VECTOR_FUNCTIONS.keys() or _ON_BITS.search(expression):
        return float("inf")
    return 64 if "erf" in called else LARGE // 8 if called or len(expression) > len("a <= b") else LARGE


@functools.cache
def _kernel(expression: str, predicate: bool, operands: int) -> Callable[..., bool] | None:
    source = _LOOP.format(
        result="unsigned char" if predicate else "T",
        loads=", ".join(f"{name} = {name}s[i]" for name in "abcd"[:operands]),
        expression=CALL.sub(lambda call: VECTOR_FUNCTIONS[call[1]] + "(", expression),
    )
    loaded = native.library("arrays") and native.compiled("formula", source)
    if not loaded:
        return None
    loop = ctypes.cast(loaded.loop, ctypes.c_void_p).value  # ctypes never unloads a library
    return functools.partial(native.library("arrays").map, loop, operands, 24 if CALL.search(expression) else 8)


def evaluate(formula: Formula, operands: Sequence[Any], large: np.ndarray) -> np.ndarray | None:
    """The formula's result, or None where NumPy should compute it. `large` is the first large operand."""
    kernel = _kernel(formula.c, formula.predicate, len(operands))
    if kernel is None:
        return None
    dtype = _BOOL if formula.predicate else F32
    padded = (*operands, None, None, None)[:4]
    if int in map(type, operands):
        padded = tuple([float(x) if type(x) is int else x for x in padded])
    if large.flags.c_contiguous and kernel(out := memory.empty(large.shape, dtype), *padded):
        return out
    shape = np.broadcast(*operands).shape
    if 0 in shape:
        return None
    # NumPy chooses the layout, from the operands' corners, so that a view that works at one size works at all.
    corners = [x[(slice(2),) * x.ndim] for x in operands if isinstance(x, np.ndarray) and x.ndim]
    model = np.nditer([*corners, None]).operands[-1]
    return out if kernel(out := empty_like(model, shape, dtype), *padded) else None


def empty_like(lead: np.ndarray | None, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A reused buffer whose axes lie in memory in the order of `lead`'s."""
    if lead is None or lead.flags.c_contiguous or 0 in lead.strides:
        return memory.empty(shape, dtype)
    return laid_out(shape, dtype, lead.strides)


def laid_out(shape: tuple[int, ...], dtype: np.dtype, strides: Sequence[int]) -> np.ndarray:
    """A reused buffer whose axes lie in memory in the order that `strides` have."""
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]))
    out = memory.empty(tuple([shape[axis] for axis in order]), dtype)
    return out.transpose(sorted(range(len(shape)), key=order.__getitem__))


def assign(target: np.ndarray, source: Any) -> None:
    """See `Backend.assign`."""
    if target.size >= LARGE and target.dtype == F32 and not np.may_share_memory(target, source):
        kernels = native.library("arrays")
        if kernels and kernels.map(None, 1, 8, target, float(source) if type(source) is int else source, *[None] * 3):
            return
    np.copyto(target, source, casting="unsafe")


def dense(array: np.ndarray) -> np.ndarray:
    """The array itself if it is contiguous, and else such a copy."""
    if array.flags.c_contiguous:
        return array
    out = memory.empty(array.shape, array.dtype)
    assign(out, array)
    return out

"""Elementwise formulas and copies of large float32 arrays: in one pass, on all threads, into reused memory."""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._interface import Formula
from . import memory, native

F32, _BOOL = np.dtype(np.float32), np.dtype(np.bool_)
LARGE = 1 << 15  # below this NumPy's single pass beats the cost of a launch

# The functions that vectorise. A formula with any other stays with NumPy.
_FUNCTIONS = {
    "exp": "vector_exp", "tanh": "vector_tanh", "erf": "vector_erf", "sqrt": "__builtin_sqrtf",
    "fabs": "__builtin_fabsf",
}  # fmt: skip
_CALL = re.compile(r"\b([a-z]\w*)\(")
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
    called = set(_CALL.findall(expression))
    if not called <= _FUNCTIONS.keys() or _ON_BITS.search(expression):
        return float("inf")
    return 64 if "erf" in called else LARGE // 4 if called or len(expression) > len("a <= b") else LARGE


@functools.cache
def _loop(expression: str, predicate: bool, operands: int) -> int | None:
    source = _LOOP.format(
        result="unsigned char" if predicate else "T",
        loads=", ".join(f"{name} = {name}s[i]" for name in "abcd"[:operands]),
        expression=_CALL.sub(lambda call: _FUNCTIONS[call[1]] + "(", expression),
    )
    loaded = native.library("arrays") and native.compiled("formula", source)
    return ctypes.cast(loaded.loop, ctypes.c_void_p).value if loaded else None  # ctypes never unloads a library


def evaluate(formula: Formula, operands: Sequence[Any]) -> np.ndarray | None:
    """The formula's result, or None where NumPy should compute it."""
    arrays = [x if type(x) is np.ndarray else np.array(x, F32) for x in operands if x is not None]
    shape = np.broadcast(*arrays).shape
    loop = _loop(formula.c, formula.predicate, len(arrays)) if len(arrays) == len(operands) and 0 not in shape else None
    if loop is None:
        return None
    lead = next((x for x in arrays if x.shape == shape and 0 not in x.strides), None)
    out = empty_like(lead, shape, _BOOL if formula.predicate else F32)
    if _inner_size(out) < 8 and not all(x.size == 1 or x.strides == out.strides for x in arrays):
        return None  # a call for each tiny row would cost more than the row
    native.library("arrays").map(loop, out, native.listed(arrays), len(arrays), 32 if "(" in formula.c else 8)
    return out


def empty_like(lead: np.ndarray | None, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A reused buffer whose axes lie in memory in the order of `lead`'s."""
    if lead is None or lead.flags.c_contiguous:
        return memory.empty(shape, dtype)
    order = sorted(range(len(shape)), key=lambda axis: -abs(lead.strides[axis]))
    out = memory.empty(tuple([shape[axis] for axis in order]), dtype)
    return out.transpose(sorted(range(len(shape)), key=order.__getitem__))


def _inner_size(array: np.ndarray) -> int:
    """The size of the axis that is contiguous in memory, or 0 if none is or a stride is not positive."""
    inner = 0
    for size, stride in zip(array.shape, array.strides):
        if size > 1 and stride <= 0:
            return 0
        if size > 1 and stride == array.itemsize:
            inner = size
    return inner


def assign(target: np.ndarray, source: Any) -> None:
    """See `Backend.assign`."""
    if target.size >= LARGE and target.dtype == F32 and _inner_size(target) >= 8:
        array = source if type(source) is np.ndarray else np.array(source, F32)
        if array.dtype == F32 and not np.may_share_memory(target, array) and (arrays := native.library("arrays")):
            arrays.map(None, target, native.listed([array]), 1, 8)
            return
    np.copyto(target, source, casting="unsafe")


def dense(array: np.ndarray) -> np.ndarray:
    """The array itself if it is contiguous, and else such a copy."""
    if array.flags.c_contiguous:
        return array
    out = memory.empty(array.shape, array.dtype)
    assign(out, array)
    return out

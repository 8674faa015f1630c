"""Elementwise kernels, generated from C expressions. Copies, casts and fills are among them."""

from __future__ import annotations

import functools
import re
import string
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .._interface import Array, Formula, Shape
from .launch import UNCONTRACTED, Launcher, Program, arithmetic, is_float, number_dtype, read_source
from .walks import Layout, Walk, layout_of, row_major, strides_over, walk

if TYPE_CHECKING:
    from .backend import CudaBackend

Operands = Sequence["Array | float"]
Layouts = tuple[Layout | None, ...]  # None for a Python number

_DIVISOR = re.compile(r"([/%])\s*(\w*\([^()]*\)|\w+)")


def evaluate(backend: CudaBackend, formula: Formula, operands: Operands, dtype: np.dtype) -> Array:
    """See `Backend.elementwise`."""
    stored, back, out_dtype, launcher, path = _plan_result(backend, formula, dtype, _layouts(backend, operands))
    out = backend.empty(stored, out_dtype)
    _launch(launcher, path, out, operands)
    return out if back is None else out.transpose(back)


def write(backend: CudaBackend, out: Array, expression: str, operands: Operands, dtype: np.dtype) -> None:
    """Store an expression of operands, taken as `dtype`, in `out`. One that overlaps `out` must be `out` itself."""
    _launch(*_plan(backend, expression, dtype, layout_of(out), _layouts(backend, operands)), out, operands)


def _layouts(backend: CudaBackend, operands: Operands) -> Layouts:
    return tuple([layout_of(x) if type(x) is backend.array_type else None for x in operands])


def _launch(launcher: Launcher, path: Walk, out: Array, operands: Operands) -> None:
    arguments: list[Any] = []
    for x in operands:
        arguments += (x, 0) if type(x) is type(out) else (None, x)
    launcher(path.size, out, path, *arguments)


@functools.lru_cache(4096)
def _plan_result(
    backend: CudaBackend, formula: Formula, dtype: np.dtype, layouts: Layouts
) -> tuple[Shape, Shape | None, np.dtype, Launcher, Walk]:
    """The result's shape in memory, the transposition from that to its own shape, its dtype, and the launch."""
    with np.errstate(all="ignore"):  # what NumPy refuses, such as the bits of floats, would not compile
        formula.numpy(*[np.ones(1, arithmetic(layout[2] if layout else dtype)) for layout in layouts])
    arrays = [layout for layout in layouts if layout]
    shape = np.broadcast_shapes(*[layout[0] for layout in arrays])
    order = _memory_order(shape, arrays)
    stored, back = tuple([shape[axis] for axis in order]), tuple(np.argsort(order).tolist())
    out_dtype = np.dtype(bool) if formula.predicate else dtype
    strides = tuple([row_major(stored)[axis] * out_dtype.itemsize for axis in back])
    expression = formula.c if is_float(dtype) else formula.c_integer or formula.c
    launch = _plan(backend, expression, dtype, (shape, strides, out_dtype), layouts)
    return stored, None if order == sorted(order) else back, out_dtype, *launch


def _memory_order(shape: Shape, arrays: list[Layout]) -> list[int]:
    """The axes, slowest first, as NumPy would lay out the result: a view that works on the CPU must work here."""
    if 0 in shape:
        return list(range(len(shape)))
    models = [as_strided(np.empty(1, bool), [min(n, 2) for n in own], strides) for own, strides, _ in arrays]  # unread
    result = np.nditer([*models, None]).operands[-1]
    if result.flags.c_contiguous:
        return list(range(len(shape)))
    return sorted(range(len(shape)), key=lambda axis: -result.strides[axis])


@functools.lru_cache(4096)
def _plan(
    backend: CudaBackend, expression: str, dtype: np.dtype, out: Layout, layouts: Layouts
) -> tuple[Launcher, Walk]:
    shape = out[0]
    strides = [strides_over(layout, shape) if layout else (0,) * len(shape) for layout in (out, *layouts)]
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[0][axis]))  # adjacent threads write side by side
    path = walk(tuple([shape[axis] for axis in order]), [tuple([steps[axis] for axis in order]) for steps in strides])
    dtypes = tuple([layout[2] if layout else dtype for layout in layouts])
    return program_for(backend, expression, dtype, out[2], dtypes, path.room).elementwise, path


@functools.cache
def program_for(
    backend: CudaBackend, expression: str, dtype: np.dtype, out: np.dtype, operands: tuple[np.dtype, ...], rank: int
) -> Program:
    """One program serves every shape and stride, and arrays as well as numbers, so that few are compiled."""
    names = "abcd"[: len(operands)]
    parameters = "".join(f", const {x.upper()}* {x}_array /* strided */, Number {x}_number" for x in names)
    loads = " ".join(f"T {x} = {x}_array ? (T){x}_array[at[{i}]] : (T){x}_number;" for i, x in enumerate(names, 1))
    if not is_float(dtype) and (divisions := len(re.findall("[/%]", expression))):
        expression, guarded = _DIVISOR.subn(r"\1 Divisor{(Index)\2, faults}", expression)
        if guarded != divisions:
            raise NotImplementedError(f"cuda: cannot find every divisor in {expression!r}; keep each one simple")
        parameters += ", Faults* faults"
    template = string.Template(read_source("elementwise.cu"))
    text = template.substitute(parameters=parameters, loads=loads, expression=expression)
    types = {"T": arithmetic(dtype), "Number": number_dtype(dtype), "Out": out, **dict(zip(names.upper(), operands))}
    return Program(backend, text, UNCONTRACTED, **types, ARRAYS=1 + len(operands), RANK=rank)

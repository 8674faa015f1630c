"""Writes the CUDA of a fused loop. Strides and all sizes but the outermost are in the text, so indexing is cheap."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._program import Number, Ref, Step, Term
from .launch import FLOAT64, INT64, arithmetic, is_float
from .walks import merge_axes, strides_over


def can_loop(expression: str, working: np.dtype, summed: bool) -> bool:
    """See `Backend.can_loop`. A sum keeps its own kernel, and so its order; so does what can fault."""
    return not summed and (is_float(working) or not re.search(r"[/%]|\w\(", expression))


def type_name(dtype: np.dtype) -> str:
    """Such as Float32, which the program must define."""
    return dtype.name.title()


def write(step: Step) -> str:
    """The text of a kernel NAME, whose arguments are the number of elements, the outputs and then the inputs."""
    first_term = len(step.inputs)
    arrays: dict[str, Any] = {f"out{i}": x for i, x in enumerate(step.outputs)}
    arrays |= {f"in{i}": x for i, x in enumerate(step.inputs) if type(x) is Ref}
    indices, places = _indexing(list(arrays.values()))
    element = {name: f"{name}[{place}]" for name, place in zip(arrays, places)}
    parameters = [f"{type_name(arrays[f'out{i}'].dtype)}* out{i} /* strided */" for i in range(len(step.outputs))]
    workings = {i: term.working for term in step.op.terms for i in term.operands}
    dtypes: list[np.dtype] = []  # of the values
    setup, body = [], indices
    for i, x in enumerate(step.inputs):
        if type(x) is Ref:
            dtypes.append(x.dtype)
            parameters.append(f"const {type_name(x.dtype)}* in{i} /* strided */")
            body.append(f"{type_name(x.dtype)} v{i} = {element[f'in{i}']};")
            continue
        fractional = x.kind is float if type(x) is Number else isinstance(x, float) or is_float(workings[i])
        dtypes.append(FLOAT64 if fractional else INT64)
        kind = "double" if fractional else "Bits" if type(x) is Number else "Index"
        parameters.append(f"Fresh<{kind}> in{i}" if type(x) is Number else f"{kind} in{i}")
        setup.append(f"{kind} v{i} = in{i};")
    for i, term in enumerate(step.op.terms, first_term):
        body.append(f"{type_name(term.dtype)} v{i} = {_computed(term, dtypes)};")
        dtypes.append(term.dtype)
    body += [f"{element[f'out{i}']} = v{value};" for i, value in enumerate(step.op.results)]
    lines = [*setup, "EACH(i, count) {", *["    " + line for line in body], "}"]
    return "\n    ".join([f"KERNEL NAME({', '.join(['Index count', *parameters])}) {{", *lines]) + "\n}"


def _indexing(refs: Sequence[Ref]) -> tuple[list[str], list[str]]:
    """The lines that split `i` into an index for each axis, and then each ref's place."""
    shape, strides = refs[0].shape, [strides_over(x[2:], x.shape) for x in refs]
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[0][axis]))  # adjacent threads write side by side
    axes = merge_axes(tuple([shape[a] for a in order]), [tuple([steps[a] for a in order]) for steps in strides])
    lines, inner = [], 1
    for n, (length, *_) in enumerate(axes):
        lines.append(f"Index i{n} = (Bits)i{f' / {inner}' * (n > 0)}{f' % {length}' * (n + 1 < len(axes))};")
        inner *= length
    sums = [[f"i{n} * {axis[k]}" for n, axis in enumerate(axes) if axis[k]] for k in range(1, len(refs) + 1)]
    return lines, [" + ".join(terms) or "0" for terms in sums]


def _computed(term: Term, dtypes: Sequence[np.dtype]) -> str:
    """With the conversions of the eager kernel, so that each value is rounded where that rounds it."""
    working, expression, result = term.working, term.expression, type_name(term.dtype)
    if expression == "a":  # see `CudaBackend.assign`
        working = dtypes[term.operands[0]]
        expression = "(Index)a" if term.dtype.kind in "iu" and is_float(working) else "a"
    operands = ", ".join(f"{letter} = (T)v{i}" for letter, i in zip("abcd", term.operands))
    value = f"[&] {{ typedef {type_name(arithmetic(working))} T; T {operands}; return ({result})({expression}); }}()"
    return f"wrapped({value})" if term.dtype.kind == "i" else value

"""Writes the C of a fused loop. Sizes and strides are in the text; addresses and numbers come in slots."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._program import Ref, Step, Term
from ..elementwise import CALL, F32, VECTOR_FUNCTIONS

C_TYPES = {
    "float32": "float", "float64": "double", "bool": "uint8_t", "uint8": "uint8_t", "int8": "int8_t",
    "int16": "int16_t", "int32": "int32_t", "int64": "int64_t",
}  # fmt: skip
_SHARE = 1 << 13  # elements in a task
_SHORT = 1 << 11  # up to here, libm's one number at a time costs less than a call of NumPy
_INSTRUCTIONS = {"sqrt", "fabs", "floor", "ceil", "trunc", "rint"}


def can_loop(expression: str, dtypes: Sequence[np.dtype], size: int) -> bool:
    """See `Backend.can_loop`."""
    if not all(dtype.name in C_TYPES for dtype in dtypes):
        return False
    called = set(CALL.findall(expression))
    if dtypes[0].kind != "f":
        return not called and not re.search("[/%]", expression)  # which can raise an error
    quick = _INSTRUCTIONS | VECTOR_FUNCTIONS.keys() if dtypes[0] == F32 else _INSTRUCTIONS
    return dtypes[-1].kind in "fb" and (size <= _SHORT or called <= quick)  # C leaves some casts to integers undefined


def number_types(step: Step) -> dict[int, str]:
    """For each input that is a number, whether it travels as a "double" or a "long"."""
    return {
        i: "double" if term.working.kind == "f" else "long"
        for term in step.op.terms for i in term.operands if i < len(step.inputs) and type(step.inputs[i]) is not Ref
    }  # fmt: skip


def _walk(refs: Sequence[Ref]) -> tuple[list[int], list[list[int]]]:
    """The sizes of the nested loops, and each ref's steps in elements. Axes merge where every ref lets them."""
    lead = max(reversed(refs), key=lambda x: sum(map(bool, x.strides)))
    axes = sorted([axis for axis, n in enumerate(lead.shape) if n > 1], key=lambda axis: -abs(lead.strides[axis]))
    sizes: list[int] = []
    columns: list[list[int]] = []
    for axis in axes:
        size, steps = lead.shape[axis], [x.strides[axis] // x.dtype.itemsize for x in refs]
        if sizes and columns[-1] == [step * size for step in steps]:
            size *= sizes.pop()
            columns.pop()
        sizes.append(size)
        columns.append(steps)
    return sizes or [1], [list(row) for row in zip(*columns or [[1] * len(refs)])]


def _computed(name: str, term: Term) -> str:
    def function(call: re.Match[str]) -> str:
        return (VECTOR_FUNCTIONS.get(call[1], call[1] + "f") if term.working == F32 else call[1]) + "("

    operands = ", ".join(f"{letter} = v{i}" for letter, i in zip("abcd", term.operands))
    value = f"({CALL.sub(function, term.expression)}){' != 0' * (term.dtype.kind == 'b')}"
    working = C_TYPES[term.working.name]
    return f"{C_TYPES[term.dtype.name]} {name}; {{ typedef {working} T; T {operands}; {name} = {value}; }}"


def write(step: Step) -> tuple[str, list[int]]:
    """The text of a function NAME, and the bytes of each workspace that it needs.

    Its slots are the inputs, the outputs and the workspaces. Sums go through doubles, and each task has its own
    where tasks would share one, so the result does not depend on the number of threads.
    """
    operands: Any = (*step.inputs, *step.outputs)
    places = [i for i, x in enumerate(operands) if type(x) is Ref]
    sizes, rows = _walk([operands[i] for i in places])
    steps, first_output, last = dict(zip(places, rows)), len(step.inputs), len(sizes) - 1
    summed = [i for i in places if i >= first_output and 0 in steps[i]]
    each = -(-_SHARE // math.prod(sizes[1:]))
    if any(steps[i][0] == 0 for i in summed):
        each = max(each, 32, sizes[0] // 64)
    tasks = -(-sizes[0] // each)

    def at(i: int) -> str:
        return " + ".join([f"i{axis} * {step}" for axis, step in enumerate(steps[i]) if step]) or "0"

    # The lines of a task: at its start, and before, in and after the innermost loop. Then those around all tasks.
    setup, before, body, after, opening, closing = (list[str]() for _ in range(6))
    workspaces: list[int] = []
    for i, kind in number_types(step).items():
        setup.append(f"{kind} v{i} = *({kind} *)slots[{i}];")
    for i in places:
        kind = C_TYPES[operands[i].dtype.name]
        if i not in summed:
            setup.append(f"{kind} *p{i} = slots[{i}];")
        if i < first_output:
            (body if steps[i][last] else before).append(f"{kind} v{i} = p{i}[{at(i)}];")
    body += [_computed(f"v{i}", term) for i, term in enumerate(step.op.terms, first_output)]
    reductions = ""
    for i, value in enumerate(step.op.results, first_output):
        if i not in summed:
            body.append(f"p{i}[{at(i)}] = v{value};")
            continue
        wide, slot = "double" if operands[i].dtype.kind == "f" else "long", len(operands) + len(workspaces)
        count, copies = math.prod([n for n, step in zip(sizes, steps[i]) if step]), 1 if steps[i][0] else tasks
        workspaces.append(8 * count * copies)
        opening.append(f"{wide} *sums{i} = memset(slots[{slot}], 0, {workspaces[-1]});")
        setup.append(f"{wide} *sums{i} = ({wide} *)slots[{slot}]{f' + task * {count}' * (copies > 1)};")
        if steps[i][last]:
            body.append(f"sums{i}[{at(i)}] += v{value};")
        else:
            reductions += f" reduction(+ : sum{i})"
            before.append(f"{wide} sum{i} = 0;")
            body.append(f"sum{i} += v{value};")
            after.append(f"sums{i}[{at(i)}] += sum{i};")
        every = f"for (long j = 0; j < {count}; j++)"
        if copies > 1:
            closing.append(f"for (long k = 1; k < {copies}; k++) {every} sums{i}[j] += sums{i}[k * {count} + j];")
        closing.append(f"{every} (({C_TYPES[operands[i].dtype.name]} *)slots[{i}])[j] = sums{i}[j];")

    bounds = [("0", str(n)) for n in sizes]
    if tasks > 1:
        setup.append(f"long first = task * {each}, end = MIN({sizes[0]}, first + {each});")
        bounds[0] = "first", "end"
    heads = [f"for (long i{axis} = {low}; i{axis} < {high}; i{axis}++)" for axis, (low, high) in enumerate(bounds)]
    nest = [*before, f"#pragma omp simd{reductions}", *_block(heads[-1], body), *after]
    for head in heads[-2::-1]:
        nest = _block(head, nest)
    calls = sum(len(CALL.findall(term.expression)) for term in step.op.terms)
    work = math.prod(sizes) * (3 * sum(any(row) for row in rows) + 16 * calls)
    run = f"mg_parallel(NAME_task, slots, {tasks}, 0, {work})" if tasks > 1 else "(NAME_task(slots, 0, NULL), OK)"
    task = ["void *const *slots = job;", *setup, *nest]
    lines = _block("static void NAME_task(const void *job, long task, float *scratch)", task)
    lines += _block("int NAME(void **slots)", [*opening, f"int status = {run};", *closing, "return status;"])
    return "\n".join(lines), workspaces


def _block(head: str, lines: Sequence[str]) -> list[str]:
    return [head + " {", *["    " + line for line in lines], "}"]

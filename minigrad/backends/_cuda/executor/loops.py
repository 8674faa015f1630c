"""Writes the CUDA of a fused loop. Strides and all sizes but the outermost are in the text, so indexing is cheap."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from ..._interface import Shape
from ..._program import Number, Ref, Step, Term
from ..launch import FLOAT64, INT64, PACK, arithmetic, is_float
from ..layouts import merge_axes, strides_over

LONG = 1 << 16  # elements: a shorter loop is done sooner with a thread for each


def can_loop(expression: str, working: np.dtype, summed: bool) -> bool:
    """See `Backend.can_loop`. A sum keeps its own kernel, and so its order; so does what can fault."""
    return not summed and (is_float(working) or not re.search(r"[/%]|\w\(", expression))


def type_name(dtype: np.dtype) -> str:
    """Such as Float32, which the program must define."""
    return dtype.name.title()


def threads(step: Step) -> int:
    """How many threads a loop takes."""
    refs = _refs(step)
    return refs[0].size // _width(refs)


def write(group: Sequence[Step]) -> str:
    """The text of a kernel NAME that runs independent loops side by side.

    Its arguments are where each loop's threads end, then all the outputs, and then all the inputs.
    """
    ends, outputs, inputs, lines = [], [], [], []
    for number, step in enumerate(group):
        names = [f"x{number}_{place}" for place in range(len(step.outputs) + len(step.inputs))]
        parameters, body = _loop(step, names)
        ends.append(f"Index end{number}")
        outputs += parameters[: len(step.outputs)]
        inputs += parameters[len(step.outputs) :]
        start = f" - end{number - 1}" if number else ""
        lines += [f"if (thread < end{number}) {{", *_indented([f"Index i = thread{start};", *body, "continue;"]), "}"]
    lines = _indented([f"EACH(thread, end{len(group) - 1}) {{", *_indented(lines), "}"])
    return "\n".join([f"KERNEL NAME({', '.join([*ends, *outputs, *inputs])}) {{", *lines, "}"])


def _indented(lines: Sequence[str]) -> list[str]:
    return ["    " + line for line in lines]


def _refs(step: Step) -> list[Ref]:
    return [x for x in (*step.outputs, *step.inputs) if type(x) is Ref]


def _loop(step: Step, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The parameters for a loop's outputs and inputs, and the lines that compute its pack number `i`."""
    refs, count = _refs(step), len(step.outputs)
    width, axes = _width(refs), _axes(refs)
    before, places = _indexing(axes, width, len(refs))
    strides = axes[0][1:] if width > 1 else (0,) * len(refs)
    where = iter(zip(places, strides))
    parameters, lanes, after = [], [], []
    for i, (name, out) in enumerate(zip(names, refs[:count])):
        parameters.append(f"{type_name(out.dtype)}* {name} /* strided */")
        before.append(f"Pack<{type_name(out.dtype)}, {width}> out{i};")
        after.append(f"store({name} + {next(where)[0]}, out{i});")
    workings = {i: term.working for term in step.op.terms for i in term.operands}
    dtypes: list[np.dtype] = []  # of the values
    for i, (name, x) in enumerate(zip(names[count:], step.inputs)):
        if type(x) is Ref:
            (place, stride), kind = next(where), type_name(x.dtype)
            dtypes.append(x.dtype)
            parameters.append(f"const {kind}* {name} /* strided */")
            packed, single = f"auto in{i} = load<{width}>({name} + {place});", f"{kind} v{i} = {name}[{place}];"
            before.append(packed if stride else single)
            lanes += [f"{kind} v{i} = in{i}[lane];"] if stride else []
            continue
        fractional = x.kind is float if type(x) is Number else isinstance(x, float) or is_float(workings[i])
        dtypes.append(FLOAT64 if fractional else INT64)
        kind = "double" if fractional else "Bits" if type(x) is Number else "Index"
        parameters.append(f"Fresh<{kind}> {name}" if type(x) is Number else f"{kind} {name}")
        before.append(f"{kind} v{i} = {name};")
    for i, term in enumerate(step.op.terms, len(step.inputs)):
        lanes.append(f"{type_name(term.dtype)} v{i} = {_computed(term, dtypes)};")
        dtypes.append(term.dtype)
    lanes += [f"out{i}.at[lane] = v{value};" for i, value in enumerate(step.op.results)]
    return parameters, [*before, f"UNROLLED(lane, {width}) {{", *_indented(lanes), "}", *after]


def _axes(refs: Sequence[Ref]) -> list[Shape]:
    """See `merge_axes`. Adjacent threads write side by side."""
    shape, strides = refs[0].shape, [strides_over(x[2:], x.shape) for x in refs]
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[0][axis]))
    return merge_axes(tuple([shape[a] for a in order]), [tuple([steps[a] for a in order]) for steps in strides])


def _width(refs: Sequence[Ref]) -> int:
    """The elements in a thread's pack: several, if the loop is long and each ref has them adjacent or repeats one."""
    width = min(PACK // max(x.dtype.itemsize for x in refs), 8)
    if refs[0].size < LONG:
        return 1
    length, *strides = _axes(refs)[0]
    return width if not length % width and set(strides) <= {0, 1} else 1


def _indexing(axes: Sequence[Shape], width: int, count: int) -> tuple[list[str], list[str]]:
    """The lines that split the first element of pack `i` into an index for each axis, and then each ref's place."""
    lines, inner = [], 1
    for n, (length, *_) in enumerate(axes):
        lines.append(f"Index i{n} = (Bits)i * {width}{f' / {inner}' * (n > 0)}{f' % {length}' * (n + 1 < len(axes))};")
        inner *= length
    sums = [[f"i{n} * {axis[k]}" for n, axis in enumerate(axes) if axis[k]] for k in range(1, count + 1)]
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

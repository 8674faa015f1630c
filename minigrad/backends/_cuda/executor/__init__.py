"""Runs a fused program: its loops become generated kernels, and the interpreter or a graph launches everything."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._interface import Array
from ..._executor import step_by_step
from ..._program import Loop, Program, Ref, Replay, Step
from .. import launch
from . import loops
from .graphs import Captured, maker

if TYPE_CHECKING:
    from ..backend import CudaBackend

_MOST_PARAMETERS = 60  # of a kernel of several loops


class _AddedOp(NamedTuple):
    """The op of a step that we add."""

    name: str
    forward: Callable[..., Any]
    writes: int = 0
    has_effects: bool = False


def prepare(backend: CudaBackend, program: Program, capture: bool | None) -> Replay:
    """See `Backend.prepare`."""
    groups = _side_by_side(program.steps)
    kernels, names = generate(backend, groups)
    steps, made = [], {*program.inputs, *program.fixed}
    for group, name in zip(groups, names):
        step = group[0]
        if name:
            outputs: list[Any] = [x for loop in group for x in loop.outputs]
            for storage in dict.fromkeys(x.storage for x in outputs if x.storage not in made):
                steps.append(Step(_AddedOp("empty", maker(storage.whole)), backend, (), (storage.whole,)))
            ends = [*itertools.accumulate(map(loops.threads, group))]
            forward = functools.partial(_launch, getattr(kernels, name), ends)
            operands = tuple(map(_start, (*outputs, *[x for loop in group for x in loop.inputs])))
            steps.append(Step(_AddedOp(step.op.name, forward, len(outputs)), backend, operands, (), step.line))
        elif step.op.name == "tensor":  # a constant: uploaded once, and copied in each run, which may write to it
            steps.append(step._replace(op=_AddedOp("tensor", functools.partial(_copy, step.op.forward(backend)))))
        else:
            steps.append(step)
        made.update(x for step in group for x in step.written)
    lowered = program._replace(steps=steps)
    run = step_by_step(lowered).run if capture is False else Captured(backend, lowered, asked=bool(capture)).run
    return Replay(run, kernels.source)


def _side_by_side(steps: Sequence[Step]) -> list[list[Step]]:
    """The steps, each in a list of its own, except that neighbouring loops share one if they can share a launch."""
    groups: list[list[Step]] = []
    for step in steps:
        last = groups[-1] if groups else [step]
        fits = sum(1 + len(x.inputs) + len(x.outputs) for x in (*last, step)) <= _MOST_PARAMETERS
        if groups and type(step.op) is type(last[0].op) is Loop and fits and all(_independent(x, step) for x in last):
            last.append(step)
        else:
            groups.append([step])
    return groups


def _independent(first: Step, second: Step) -> bool:
    """Whether neither loop writes what the other uses. Two outside storages may be the same memory."""
    pairs: list[Any] = [
        (written, used) for writer, user in ((first, second), (second, first))
        for written in writer.outputs for used in (*user.inputs, *user.outputs) if type(used) is Ref
    ]  # fmt: skip
    return not any((a.storage.outside and b.storage.outside) or a.overlaps(b) for a, b in pairs)


def generate(backend: CudaBackend, groups: Sequence[Sequence[Step]]) -> tuple[launch.Library, list[str]]:
    """One source for all the loops, and each group's kernel, or "". Groups with the same text share one."""
    text, dtypes, names = launch.read_source("loops.cuh"), {launch.FLOAT32, launch.FLOAT64, launch.INT64}, []
    known: dict[str, str] = {"": ""}
    for group in groups:
        kernel = loops.write(group) if type(group[0].op) is Loop else ""
        if kernel not in known:
            known[kernel] = f"loop{len(known)}"
            text += f"\n// {', '.join(step.op.name for step in group)}\n{kernel.replace('NAME', known[kernel])}\n"
            dtypes.update(x.dtype for step in group for x in step.inputs if type(x) is Ref)
            dtypes.update(dtype for step in group for term in step.op.terms for dtype in (term.working, term.dtype))
        names.append(known[kernel])
    types = {loops.type_name(dtype): dtype for dtype in sorted(dtypes, key=str)}
    return launch.Library(backend, text, launch.UNCONTRACTED, **types), names


def _start(x: Any) -> Any:
    """A loop needs only the address of a ref. Where that is its storage's, no view need be made."""
    return x.storage.whole if type(x) is Ref and not x.offset and x.dtype == x.storage.whole.dtype else x


def _launch(launcher: launch.Launcher, ends: Sequence[int], backend: CudaBackend, *operands: Any) -> None:
    launcher(ends[-1], *ends, *operands)


def _copy(array: Array, backend: CudaBackend) -> Array:
    return backend.copy(array)

"""Runs a fused program: its loops become generated kernels, and the interpreter or a graph launches everything."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._interface import Array
from .._interpreter import interpret
from .._program import Loop, Program, Ref, Replay, Step
from . import launch, loops
from .graphs import Captured, maker

if TYPE_CHECKING:
    from .backend import CudaBackend


class _Call(NamedTuple):
    """The op of a step that we add."""

    name: str
    forward: Callable[..., Any]
    writes: int = 0
    has_effects: bool = False


def prepare(backend: CudaBackend, program: Program, capture: bool) -> Replay:
    """See `Backend.prepare`."""
    kernels, names = generate(backend, program.steps)
    steps, made = [], {*program.inputs, *program.fixed}
    for step, name in zip(program.steps, names):
        if name:
            for storage in dict.fromkeys(x.storage for x in step.outputs if x.storage not in made):  # type: ignore[union-attr]
                steps.append(Step(_Call("empty", maker(storage.whole)), backend, (), (storage.whole,)))
            forward = functools.partial(_launch, getattr(kernels, name), step.outputs[0].size)  # type: ignore[union-attr]
            operands = tuple(map(_start, (*step.outputs, *step.inputs)))
            steps.append(Step(_Call(step.op.name, forward, len(step.outputs)), backend, operands, (), step.line))
        elif step.op.name == "tensor":  # a constant: uploaded once, and copied in each run, which may write to it
            steps.append(step._replace(op=_Call("tensor", functools.partial(_copy, step.op.forward(backend)))))
        else:
            steps.append(step)
        made.update(step.written)
    lowered = program._replace(steps=steps)
    return Replay(Captured(backend, lowered).run if capture else interpret(lowered).run, kernels.source)


def generate(backend: CudaBackend, steps: Sequence[Step]) -> tuple[launch.Program, list[str]]:
    """One source for all the loops, and each step's kernel, or "". Loops with the same text share one."""
    text, dtypes, names = launch.read_source("loops.cuh"), {launch.FLOAT32, launch.FLOAT64, launch.INT64}, []
    known: dict[str, str] = {"": ""}
    for step in steps:
        kernel = loops.write(step) if type(step.op) is Loop else ""
        if kernel not in known:
            known[kernel] = f"loop{len(known)}"
            text += f"\n// {step.op.name}\n{kernel.replace('NAME', known[kernel])}\n"
            dtypes.update(x.dtype for x in step.inputs if type(x) is Ref)
            dtypes.update(dtype for term in step.op.terms for dtype in (term.working, term.dtype))
        names.append(known[kernel])
    types = {loops.type_name(dtype): dtype for dtype in sorted(dtypes, key=str)}
    return launch.Program(backend, text, launch.UNCONTRACTED, **types), names


def _start(x: Any) -> Any:
    """A loop needs only the address of a ref. Where that is its storage's, no view need be made."""
    return x.storage.whole if type(x) is Ref and not x.offset and x.dtype == x.storage.whole.dtype else x


def _launch(launcher: launch.Launcher, count: int, backend: CudaBackend, *operands: Any) -> None:
    launcher(count, count, *operands)


def _copy(array: Array, backend: CudaBackend) -> Array:
    return backend.copy(array)

"""Runs a program one array call at a time, on any devices."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ._program import Number, Program, Ref, Replay, Step, Var, variables

Environment = dict[Any, Any]  # of the storages and numbers that are not fixed


def step_by_step(program: Program) -> Replay:
    """For a program with no `Loop`. Each array is let go after its last use."""
    last_use = {x: i for i, step in enumerate(program.steps) for x in variables((*step.inputs, *step.outputs))}
    dying: list[list[Var]] = [[] for _ in program.steps]
    for x in last_use.keys() - {*program.outputs, *program.fixed}:
        dying[last_use[x]].append(x)
    plan = [(step.backend, _action(step, program.fixed), dead) for step, dead in zip(program.steps, dying)]

    def run(inputs: list[Any]) -> list[Any]:
        values: Environment = dict(zip(program.inputs, inputs))
        for backend, action, dead in plan:
            if backend is None:
                action(None, values)
            else:
                backend.run(action, values)
            for x in dead:
                del values[x]
        return [values[x] for x in program.outputs]

    return Replay(run)


def _action(step: Step, fixed: Mapping[Any, Any]) -> Callable[[Any, Environment], None]:
    known = list(step.inputs)  # the operands that are the same in every run
    reads: list[tuple[int, Any, Any]] = []  # the others: a place, a variable, and the layout of a view
    for place, x in enumerate(step.inputs):
        if type(x) is Number:
            reads.append((place, x, None))
        elif type(x) is Ref and x.storage in fixed:
            known[place] = x.view(fixed[x.storage])
        elif type(x) is Ref:
            reads.append((place, x.storage, None if x == x.storage.whole else x[1:]))

    def run(backend: Any, values: Environment) -> None:
        operands = known.copy()
        for place, x, layout in reads:
            operands[place] = x.backend.restride(values[x], *layout) if layout else values[x]
        for out, result in zip(step.outputs, step.forward(backend, operands)):
            if isinstance(out, Number):
                values[out] = result
            elif out is not None and type(result) is backend.array_type and out.is_laid_out_as(result):
                values[out.storage] = result
            elif out is not None:  # later steps count on the strides that the trace saw
                values[out.storage] = out.allocate()
                backend.assign(values[out.storage], backend.xp.asarray(result))

    return run

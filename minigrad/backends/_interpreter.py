"""Runs a program one array call at a time, on any devices."""

from __future__ import annotations

from typing import Any

from ._program import Loop, Number, Program, Ref, Replay, Step, Variable, variables


def interpret(program: Program) -> Replay:
    """Each array is let go after its last use."""
    last_use = {x: i for i, step in enumerate(program.steps) for x in variables((*step.inputs, *step.outputs))}
    dying: list[list[Variable]] = [[] for _ in program.steps]
    for x in last_use.keys() - {*program.outputs}:
        dying[last_use[x]].append(x)

    def run(inputs: list[Any]) -> list[Any]:
        values: dict[Any, Any] = {**program.fixed, **dict(zip(program.inputs, inputs))}
        for step, dead in zip(program.steps, dying):
            if step.backend is None:
                _run_step(None, step, values)
            else:
                step.backend.run(_run_step, step, values)
            for x in dead:
                del values[x]
        return [values[x] for x in program.outputs]

    return Replay(run)


def _run_step(backend: Any, step: Step, values: dict[Any, Any]) -> None:
    operands = [
        x.view(values[x.storage]) if type(x) is Ref else values[x] if type(x) is Number else x for x in step.inputs
    ]
    outputs: Any = step.outputs
    if type(step.op) is Loop:
        for out in outputs:
            if out.storage not in values:
                values[out.storage] = out.storage.whole.allocate()
        backend.loop(step, operands, [out.view(values[out.storage]) for out in outputs])
        return
    results = step.op.forward(backend, *operands)
    for out, result in zip(outputs, results if isinstance(results, tuple) else (results,)):
        if type(out) is Number:
            values[out] = result
        elif out is not None and type(result) is backend.array_type and out.is_laid_out_as(result):
            values[out.storage] = result
        elif out is not None:  # later steps count on the strides that the trace saw
            values[out.storage] = out.allocate()
            backend.assign(values[out.storage], backend.xp.asarray(result))

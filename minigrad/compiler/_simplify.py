"""Removes views, repeated work and dead work from a program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from ..backends._program import Program, Ref, Step, Storage, Var, variables
from ._trace import identity


def simplify(program: Program) -> Program:
    """The same results and effects in fewer steps."""
    steps = [step for step in program.steps if not step.op.is_view]
    return program._replace(steps=without_dead(_without_repeats(steps, program.outputs), program.outputs))


def is_outside(x: Var) -> bool:
    """Whether a write to it can be seen after the run."""
    return type(x) is Storage and x.outside


def is_needed(step: Step, needed: Collection[Var]) -> bool:
    """Whether a step must run, given what the later ones read."""
    return step.op.has_effects or any(x in needed or is_outside(x) for x in step.written)


def without_dead(steps: Sequence[Step], outputs: Sequence[Var]) -> list[Step]:
    """The steps that lead to the outputs or have an effect."""
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if is_needed(step, needed):
            needed.update(variables(step.inputs))
            kept.append(step)
    return kept[::-1]


def _without_repeats(steps: Sequence[Step], outputs: Sequence[Var]) -> list[Step]:
    overwritten = {x for step in steps for x in variables(step.inputs[: step.op.writes])}
    own = overwritten | {*outputs}  # these need memory of their own
    writes: Counter[Any] = Counter()
    earlier: dict[Any, Step] = {}
    replaced: dict[Any, Storage] = {}
    kept = []
    for step in steps:
        inputs = [x._replace(storage=replaced.get(x.storage, x.storage)) if type(x) is Ref else x for x in step.inputs]
        step = step._replace(inputs=tuple(inputs))
        made = step.written
        # Outside arrays may share memory. Forgetting at each effect also keeps a checkpoint's second run.
        if step.op.has_effects or any(map(is_outside, made)):
            earlier.clear()
        if step.op.writes:
            writes.update(made)
        elif not step.op.has_effects and overwritten.isdisjoint(made):
            key = identity((step.op, inputs)), tuple([writes[x] for x in variables(inputs)])
            first = earlier.setdefault(key, step)
            if first is not step and own.isdisjoint(made):
                replaced.update(zip(made, first.written))  # type: ignore[arg-type]
                continue
        kept.append(step)
    return kept

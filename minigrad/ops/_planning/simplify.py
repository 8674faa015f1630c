"""Removes views, common subexpressions and dead code from a program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ...backends._program import Program, Ref, Step, Storage, Var, variables
from .trace import structural_key


def simplify(program: Program) -> Program:
    """The same results and effects in fewer steps."""
    steps = [step for step in program.steps if not step.op.is_view]
    if not program.exact:  # whose inputs all count as different, so that it has few
        steps = _eliminate_common_subexpressions(steps, program.outputs)
    return program._replace(steps=_eliminate_dead_code(steps, program.outputs))


def is_outside(x: Var) -> bool:
    """Whether a write to it can be seen after the run."""
    return type(x) is Storage and x.outside


def mutated(step: Step) -> Iterator[Var]:
    """The storages that a step writes in place."""
    return variables(step.inputs[: step.op.writes])


def is_needed(step: Step, needed: Collection[Var]) -> bool:
    """Whether a step must run, given what the later ones read."""
    return step.op.has_effects or any(x in needed or is_outside(x) for x in step.written)


def _eliminate_dead_code(steps: Sequence[Step], outputs: Sequence[Var]) -> list[Step]:
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if is_needed(step, needed):
            needed.update(variables(step.inputs))
            kept.append(step)
    return kept[::-1]


def _eliminate_common_subexpressions(steps: Sequence[Step], outputs: Sequence[Var]) -> list[Step]:
    overwritten, returned = {x for step in steps for x in mutated(step)}, set(outputs)  # these cannot share memory
    versions: Counter[Var] = Counter()  # the writes so far to each storage
    earlier: dict[Any, Step] = {}
    replaced: dict[Any, Storage] = {}
    kept = []
    for step in steps:
        inputs = [x._replace(storage=replaced.get(x.storage, x.storage)) if type(x) is Ref else x for x in step.inputs]
        step = step._replace(inputs=tuple(inputs))
        written = step.written
        # A write to one outside array may change any other. Forgetting at an effect keeps a checkpoint's recomputation.
        if step.op.has_effects or any(map(is_outside, written)):
            earlier.clear()
        if step.op.writes:
            versions.update(written)
        elif not step.op.has_effects and overwritten.isdisjoint(written):
            key = structural_key((step.op, inputs)), tuple([versions[x] for x in variables(inputs)])
            first = earlier.setdefault(key, step)
            if first is not step and returned.isdisjoint(written):
                replaced.update(zip(written, first.written))  # type: ignore[arg-type]
                continue
        kept.append(step)
    return kept

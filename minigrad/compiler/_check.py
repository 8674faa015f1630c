"""`check=True`: every call is traced again, and compared with the trace that would have been replayed."""

from __future__ import annotations

import itertools
from typing import Any

from .._base.caller import describe_line
from ..backends._program import Number, Ref, Step
from ..ops._planning.trace import CompileError, Trace, listing, structural_key
from ._cache_entry import CacheEntry


def fingerprint(trace: Trace, entry: CacheEntry) -> list[Any]:
    """An item for each step and one for the results. Traces that would replay alike have equal fingerprints."""
    # An input is named by its position, an array under guard by its id, and any other outside array by its values.
    names: dict[Any, Any] = {storage: ("input", i) for storage, i in entry.program.positions.items()}
    for storage, array in trace.arrays.items():
        if entry.guards.covers(trace.outside[storage]) or id(array) in entry.matcher.guarded_arrays:
            names.setdefault(storage, ("fixed", id(array)))
        else:
            names.setdefault(storage, ("values", structural_key(storage.backend.to_host(array))))

    def operand_key(x: Any) -> Any:
        if type(x) is Ref:
            return names.setdefault(x.storage, len(names)), x.offset, x.shape, x.strides, x.dtype
        return names.setdefault(x, len(names)) if type(x) is Number else structural_key(x)

    def step_key(step: Step) -> Any:
        operands = step.inputs + step.outputs
        if step.backend is None:  # it computes runtime scalars, and its other arguments are state that it reads again
            return step.op.name, [operand_key(x) for x in operands if type(x) in (Number, int)]
        op = step.op.name if step.op.has_effects else structural_key(step.op)
        return op, [operand_key(x) for x in operands]

    steps, spec = [step_key(step) for step in trace.steps], entry.results
    structures = [spec.returned, *[structure for _, structure in spec.stored]]
    new = [operand_key(ref) for ref in entry.new_refs]
    return [*steps, (structures, spec.sources, new, structural_key(spec.constants))]


def compare(expected: list[Any], found: list[Any], trace: Trace) -> None:
    """Raise at the first difference between two fingerprints, of which `found` is the trace's."""
    for i, (then, now) in enumerate(itertools.zip_longest(expected, found)):
        if then != now:
            where = "how it ends"
            if i < len(trace.steps):
                where = f"`{listing(trace.steps)[i]}`, at {describe_line(*trace.steps[i].line)}"
            raise CompileError(
                f"compile: a replay would have been stale. This call differs from its trace in {where}; "
                "pass what has changed as an argument"
            )

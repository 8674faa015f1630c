"""The checking mode: every call is traced again, and held against the trace that would have been replayed."""

from __future__ import annotations

import itertools
from typing import Any

from .._base.caller import describe_line
from ..backends._program import Number, Ref, Step
from ._cache_entry import CacheEntry
from ._trace import CompileError, Trace, identity, listing


def outline(trace: Trace, cached: CacheEntry) -> list[Any]:
    """An entry for each step and one for the results, which are equal for traces that would replay alike."""
    names: dict[Any, Any] = {x: ("input", i) for x, i in zip(cached.given, cached.sources)}
    for storage, array in trace.arrays.items():
        if not cached.state.covers(trace.outside[storage]) and id(array) not in cached.reached:
            names.setdefault(storage, ("values", identity(storage.backend.to_host(array))))
        names.setdefault(storage, ("fixed", id(array)))

    def named(x: Any) -> Any:
        if type(x) is Ref:
            return names.setdefault(x.storage, len(names)), *x[1:]
        return names.setdefault(x, len(names)) if type(x) is Number else identity(x)

    def entry(step: Step) -> Any:
        if step.backend is None:  # its other arguments are state that it reads again
            return step.op.name, [named(x) for x in step.inputs + step.outputs if type(x) in (Number, int)]
        op = step.op.name if step.op.has_effects else identity(step.op)
        return op, [*map(named, step.inputs + step.outputs)]

    steps = [*map(entry, trace.steps)]
    made = [named(ref or cached.shown[place].whole) for place, _, ref in cached.made]  # type: ignore[union-attr]
    return [*steps, (cached.structures, cached.results, made, identity(cached.kept))]


def compare(expected: list[Any], found: list[Any], trace: Trace) -> None:
    """Raise at the first difference between two outlines, of which `found` is the trace's."""
    for place, (then, now) in enumerate(itertools.zip_longest(expected, found)):
        if then != now:
            where = "how it ends"
            if place < len(trace.steps):
                where = f"`{listing(trace.steps)[place]}`, at {describe_line(*trace.steps[place].line)}"
            raise CompileError(
                f"compile: a replay would have been stale. This call differs from its trace in {where}; "
                "pass what has changed as an argument"
            )

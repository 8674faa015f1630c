"""Makes the replay of eager work. It calls the kernels that the ops call, and so gives the same bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ..._core import grad_mode, wrap
from ...backends._interface import Backend
from ...backends._program import Program, Storage, Var
from .._conversion import clone
from .fuse import fuse
from .simplify import simplify
from .trace import Trace

if TYPE_CHECKING:
    from ..._tensor import Tensor

Work: TypeAlias = Callable[[list[Any]], Sequence["Tensor"]]  # from arrays and runtime scalars to tensors with no gaps
Run: TypeAlias = Callable[[list[Any]], list[Any]]


def checked_replay(work: Work, values: list[Any], backend: Backend) -> Run | None:
    """The replay of work that writes to none of its arrays, if it has one that agrees with it. It runs twice."""
    try:
        wanted = [_digest(x._array) for x in work(values)]
        replay = traced_replay(work, values, backend)
        return replay if replay and [*map(_digest, replay(values))] == wanted else None
    except Exception:  # the caller's own run raises it again
        return None


def _digest(array: Any) -> int:
    """Less to hold than the array. Adding 0 makes the two zeros one."""
    return hash((array + array.dtype.type(0)).tobytes())


def traced_replay(work: Work, values: list[Any], backend: Backend) -> Run | None:
    """Run some work, and give its replay if it has one. What it writes must never overlap another of its arrays."""
    trace = Trace(strict=False)
    trace.start = 1  # so that no node is older
    # A trace knows values by identity, and two that are one object now may differ later.
    values = [trace.new_scalar(x) if type(x) in (int, float) else x[...] for x in values]
    inputs = [trace.number(x) if type(x) in (int, float) else trace.ref(wrap(x, backend)).storage for x in values]
    outputs: list[Var] = []
    with trace:
        results = work(values)
        if any(result is None for result in results):  # a gradient that is absent, which is rare
            return None
        for result in results:
            outputs.append(_own_storage(trace, result, outputs))
    stays_within = trace.outside.keys() <= set(inputs) and all(step.backend is backend for step in trace.steps)
    if trace.refusal or trace.assumptions or trace.failed_ops or not stays_within:
        return None
    program = fuse(simplify(Program(trace.steps, inputs, {}, outputs, exact=True)), backend)
    replay = backend.prepare(program, False)
    return replay and replay.run


def _own_storage(trace: Trace, result: Tensor, taken: Sequence[Var]) -> Storage:
    """A storage that is the result and nothing else."""
    ref = trace.ref(result)
    storage = ref.storage
    if storage.outside or storage in taken or ref.span() != storage.whole.span():
        with grad_mode(False):
            return trace.ref(clone(result)).storage
    storage.whole = ref  # the same bytes, which a replay now allocates in the result's shape
    return storage

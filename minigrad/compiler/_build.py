"""The pipeline from a traced program to one that runs: simplify, fuse, and let the backend plan its memory."""

from __future__ import annotations

import functools

from .._base.caller import warn
from ..backends._executor import step_by_step
from ..backends._program import Program, Ref, Replay
from ..ops._planning.fuse import fuse
from ..ops._planning.simplify import simplify
from ..ops._planning.trace import listing


class Executable:
    """A program that is built when it is first needed, so that a shape which comes only once costs no planning."""

    def __init__(self, traced: Program, capture: bool | None) -> None:
        self.program, self._capture = simplify(traced), capture

    @functools.cached_property
    def replay(self) -> Replay:
        """Fused and native where one backend does all the work and has kernels."""
        backends = {step.backend for step in self.program.steps if step.backend}
        backends |= {storage.backend for storage in self.program.fixed}
        backends |= {x.storage.backend for step in self.program.steps for x in step.inputs if type(x) is Ref}
        if len(backends) == 1:
            (backend,) = backends
            fused = fuse(self.program, backend)
            if replay := backend.prepare(fused, self._capture):
                self.program = fused
                return replay
        elif self._capture and backends:
            warn("compile: running without a CUDA graph, because the step uses several devices; move tensors outside")
        return step_by_step(self.program)

    def graph(self) -> str:
        """The steps that a run takes."""
        _ = self.replay  # which fuses them
        return "\n".join(listing(self.program.steps))

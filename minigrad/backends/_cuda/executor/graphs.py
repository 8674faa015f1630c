"""A program captured as a CUDA graph.

A graph freezes every address and number in its launches. So what changes between runs goes into a *table* in device
memory: the numbers that Python works out, and the addresses of the run's inputs and outputs. The graph's first kernel
copies the inputs into its own memory, and its last one copies the outputs out. A run is two launches: one that fills
the table from its own arguments, which is no transfer, and the graph.
"""

from __future__ import annotations

import itertools
import math
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...._base.caller import warn
from ..._executor import step_by_step
from ..._interface import Array
from ..._precision import get_float32_matmul_precision
from ..._program import Number, Program, Ref, Storage, row_major, variables
from ..launch import INT64, TableSlot

if TYPE_CHECKING:
    from ..backend import CudaBackend

LENGTH = 96  # four lists of this length fit the 4 KB that a kernel's arguments may take
_CHUNK = 16  # bytes that a thread copies
_FEW_BYTES = 1 << 20
_BYTES_PER_LAUNCH = 4 << 20  # what a GPU copies in the time that Python takes over a launch
_MEMORY_SHARE = 0.25  # of the memory that no tensor uses
# CuPy's own routines, which wait, use cuSOLVER, or use a plan that CuPy's cache may free.
_WAITING = {
    "argsort", "cholesky", "det", "eig", "eigh", "eigvalsh", "fft", "inv", "matrix_exp", "qr", "slogdet", "solve",
    "svd",
}  # fmt: skip


class Lane:
    """What one GPU's graphs share. They take turns, even on different streams, as cuBLAS has one workspace."""

    def __init__(self, xp: Any) -> None:
        self.lock = threading.RLock()
        self.stream = xp.cuda.Stream(non_blocking=True)  # only for capturing
        self.done = xp.cuda.Event(disable_timing=True)
        self.held: weakref.WeakKeyDictionary[Captured, int] = weakref.WeakKeyDictionary()  # the bytes of each graph


class Captured:
    """Captures a program at its first run, or else interprets it.

    If a graph was `asked` for, it says why there is none. If not, a graph must also be worth its copies and its memory.
    """

    def __init__(self, backend: CudaBackend, program: Program, asked: bool) -> None:
        self._backend, self._program, self._plain, self._asked = backend, program, step_by_step(program).run, asked
        self._graph: _CudaGraph | None = None
        self._tried = self._warned = False

    def run(self, inputs: list[Any]) -> list[Any]:
        """See `Replay`."""
        return self._backend.run(self._run, inputs)

    def _run(self, backend: CudaBackend, inputs: list[Any]) -> list[Any]:
        stream = backend.xp.cuda.get_current_stream()
        if stream.ptr and stream.is_capturing():  # into the user's own graph
            return self._plain(inputs)
        with backend.lane.lock:
            reason = "" if self._tried else self._capture()
            self._tried = True
            if self._graph:
                outputs = self._graph.run(inputs)
                if not isinstance(outputs, str):
                    return outputs
                reason = outputs
        if reason and self._asked and not self._warned:
            self._warned = True
            warn(f"compile: running without a CUDA graph, because {reason}")
        return self._plain(inputs)

    def _capture(self) -> str:
        backend, program = self._backend, self._program
        if reason := _obstacle(backend, program):
            return reason
        if not self._asked and _copied_bytes(program) > _BYTES_PER_LAUNCH * len(program.steps):
            return "its copies would take longer than its launches"
        # A graph owns no memory. So we keep every block that its pool takes: a pool gives blocks up when short.
        xp, blocks, sizes = backend.xp, list[Any](), list[int]()
        budget = math.inf if self._asked else _budget(backend)

        def grow(size: int) -> Any:
            sizes.append(size)
            if sum(sizes) > budget:
                raise MemoryError("it would keep too much memory")
            blocks.append(xp.get_default_memory_pool().malloc(size))
            return blocks[-1]

        pool = xp.cuda.MemoryPool(grow)
        try:
            self._graph, self._blocks = _CudaGraph(backend, program, pool), blocks
            backend.lane.held[self] = sum(sizes)
        except (RuntimeError, MemoryError, TypeError) as error:  # capturing runs nothing, so nothing is half done
            reason = f"capturing failed: {error.__context__ or error}"
        pool.free_all_blocks()
        if reason:  # the default pool would keep the blocks for the lane's stream alone
            blocks.clear()
            xp.get_default_memory_pool().free_all_blocks(backend.lane.stream)
        return reason


def _budget(backend: CudaBackend) -> float:
    """The bytes that one more graph may keep, so that eager work between replays still finds room."""
    held, pool = sum(backend.lane.held.values()), backend.xp.get_default_memory_pool()
    unused = backend.xp.cuda.runtime.memGetInfo()[0] + pool.total_bytes() - pool.used_bytes()
    return (unused + held) * _MEMORY_SHARE - held


def _copied_bytes(program: Program) -> int:
    return sum(map(_length, [*_used_inputs(program), *[x for x in program.outputs if type(x) is Storage]]))


def _obstacle(backend: CudaBackend, program: Program) -> str:
    for step in program.steps:
        name, outside = step.op.name, "do that outside the compiled function"
        if any(x.storage.backend is not backend or not step.backend for x in step.inputs if type(x) is Ref):
            return f"{name} reads a tensor through the host; {outside}"
        if step.backend and (name in _WAITING or (step.op.has_effects and name != "require")):
            return f"{name} waits for the GPU; {outside}"
    written = {x for step in program.steps for x in step.written}
    for x in _used_inputs(program):
        own = x.whole.size * x.whole.dtype.itemsize
        if _length(x) - own > (0 if x in written else max(own, _FEW_BYTES)):  # the gaps would be copied too
            return f"an input of shape {x.whole.shape} has gaps in memory; pass a contiguous() one"
    return ""


def _used_inputs(program: Program) -> list[Storage]:
    used = {*program.outputs, *[x for step in program.steps for x in variables(step.inputs)]}
    return [x for x in program.inputs if type(x) is Storage and x in used]


def _length(x: Storage) -> int:
    low, high = x.whole.span()
    return high - low


def maker(whole: Ref) -> Callable[[CudaBackend], Array]:
    """A function that gives new memory with a layout."""
    (shape, strides, dtype), (low, high) = whole[2:], whole.span()
    if low == high or strides == row_major(shape, dtype.itemsize):
        return lambda backend: backend.empty(shape, dtype)
    flat = ((high - low) // dtype.itemsize,)
    return lambda backend: backend.restride(backend.empty(flat, dtype), -low, shape, strides, dtype)


class _CudaGraph:
    """Its table holds where each *moved* storage starts, the inputs before the outputs, and then the numbers."""

    def __init__(self, backend: CudaBackend, program: Program, pool: Any) -> None:
        self._backend, self._program, self._precision = backend, program, get_float32_matmul_precision()
        self._kernels = backend.library("graphs.cu", LENGTH=LENGTH)
        steps = [step for step in program.steps if step.backend]
        self._numbers = [*dict.fromkeys(x for step in steps for x in step.inputs if type(x) is Number)]
        self._given_numbers = [x for x in program.inputs if type(x) is Number]
        self._host_results = [*self._numbers, *[x for x in program.outputs if type(x) is Number]]
        on_host = [step for step in program.steps if not step.backend]  # they read no array, so they can all go first
        self._on_host = step_by_step(Program(on_host, self._given_numbers, {}, self._host_results)).run

        self._inputs = [x for x in _used_inputs(program) if x.whole.size]
        self._makers = {x: maker(x.whole) for x in program.outputs if type(x) is Storage}
        self._outputs = [x for x in self._makers if x.whole.size]
        self._lows = [x.whole.span()[0] for x in (*self._inputs, *self._outputs)]
        codes = "q" * len(self._lows) + "".join(["d" if x.kind is float else "Q" for x in self._numbers])
        self._pack, self._words = struct.Struct(codes).pack, struct.Struct("q" * len(codes)).unpack
        written = {x for step in steps for x in step.written}
        self._overlaps = _overlap_test(self._inputs, program.fixed, written)

        with backend.lane.stream as stream:
            self._table = backend.empty((len(codes),), INT64)
            if "cublas" in vars(backend):
                backend.cublas.handle()  # which cannot be made during capture
            with backend.xp.cuda.using_allocator(pool.malloc):
                stream.begin_capture()
                try:
                    self._launch_all(program._replace(steps=steps), written)
                finally:
                    self._may_fault = backend.faults.retract()
                    self._graph = stream.end_capture()

    def _launch_all(self, program: Program, written: set[Any]) -> None:
        own = {x: maker(x.whole)(self._backend) for x in _used_inputs(program)}
        first = self._table.data.ptr + 8 * len(self._lows)
        given: Any = {**own, **{x: TableSlot(first + 8 * i, x.kind) for i, x in enumerate(self._numbers)}}
        rows = [(row, x, own[x]) for row, x in enumerate(self._inputs)]
        self._exchange(rows, inwards=True)
        results = step_by_step(program._replace(inputs=[*given], outputs=self._outputs)).run([*given.values()])
        back = [row for row in rows if row[1] in written]
        self._exchange([*back, *zip(itertools.count(len(rows)), self._outputs, results)], inwards=False)

    def _exchange(self, moved: Sequence[tuple[int, Storage, Array]], inwards: bool) -> None:
        """Copy between the graph's own arrays and those at some rows of the table."""
        for start in range(0, len(moved), LENGTH):
            rows, storages, arrays = zip(*moved[start : start + LENGTH])
            ours = tuple([array.data.ptr + self._lows[row] for row, array in zip(rows, arrays)])
            lengths = tuple(map(_length, storages))
            ends = tuple(itertools.accumulate(-(-length // _CHUNK) for length in lengths))
            self._kernels.exchange(ends[-1], self._table, rows, ours, lengths, ends, ends[-1], inwards)

    def run(self, inputs: list[Any]) -> list[Any] | str:
        """The outputs, or why the graph does not suit this run."""
        backend, lane, values = self._backend, self._backend.lane, dict(zip(self._program.inputs, inputs))
        starts = [values[x].data.ptr + low for x, low in zip(self._inputs, self._lows)]
        if self._overlaps and self._overlaps(starts):
            return "an argument shares memory with another tensor, and the step writes to one of them; pass a clone()"
        if self._precision != get_float32_matmul_precision():
            return "the float32 matmul precision has changed since the forward pass"
        made: dict[Any, Any] = {x: make(backend) for x, make in self._makers.items()}
        starts += [made[x].data.ptr + low for x, low in zip(self._outputs, self._lows[len(starts) :])]
        numbers = self._on_host([values[x] for x in self._given_numbers])
        made.update(zip(self._host_results, numbers))
        words = self._words(self._pack(*starts, *numbers[: len(self._numbers)]))

        stream = backend.xp.cuda.get_current_stream()
        stream.wait_event(lane.done)
        for first in range(0, len(words), LENGTH):
            part = words[first : first + LENGTH]
            self._kernels.fill_table(len(part), self._table, part, first, len(part))
        self._graph.launch(stream)
        stream.record(lane.done)
        if self._may_fault:
            backend.faults.expect()
        return [made[x] for x in self._program.outputs]


def _overlap_test(inputs: Sequence[Storage], fixed: Any, written: set[Any]) -> Callable[[list[int]], bool] | None:
    """From where the inputs start to whether one overlaps an array where either is written: a copy would hide it."""
    storages = [*inputs, *[x for x in fixed if x.whole.size]]
    changes, lengths = np.array([x in written for x in storages], bool), np.array([*map(_length, storages)], np.int64)
    one, other = np.nonzero(np.triu(changes[: len(inputs), None] | changes, 1))
    starts = np.array([0] * len(inputs) + [fixed[x].data.ptr + x.whole.span()[0] for x in storages[len(inputs) :]])
    above, below = lengths[one], -lengths[other]

    def overlaps(of_inputs: list[int]) -> bool:
        starts[: len(of_inputs)] = of_inputs
        gaps = starts[other] - starts[one]
        return bool(((below < gaps) & (gaps < above)).any())

    return overlaps if len(one) else None

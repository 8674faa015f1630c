"""Runs a program from tables of C calls, over memory that was planned once."""

from __future__ import annotations

import bisect
import functools
import itertools
import operator
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._interface import Backend
from ..._program import Number, Program, Ref, Replay, Step, Storage, row_major
from .. import native
from .calls import CallRecorder, NativeCall
from .tables import Stretch

_BYTE = np.dtype(np.uint8)
_LINE = 64  # bytes
_KEPT_ARENA = 1 << 20  # a larger one goes back to the pool after each run, where other programs find it
_POOLED = 1 << 16  # malloc recycles smaller outputs well, and is quicker to reach
_PACKED = {float: "d", int: "Q"}

Action = Callable[[list[Any]], None]


def prepare(backend: Backend, program: Program) -> Replay | None:
    """See `Backend.prepare`."""
    if not native.runtime:
        return None
    recorder = CallRecorder(backend)
    recorder.exact = program.exact
    calls = [call for step in program.steps for call in recorder.calls(step)]
    native.runtime.release()  # the buffers of the traced call, which the arena replaces
    source = "\n".join(map(_describe, calls))
    return Replay(_Runner(backend, program, calls, recorder.renamed).run, source)


def _describe(call: NativeCall) -> str:
    name = call.step.op.name
    if call.kernel == "loop":
        return "\n    ".join([f"{name}:", *call.arguments[0].listing])
    return f"{name}: the C kernel {call.kernel}" if call.kernel else f"{name}: in Python"


def plan(lives: dict[Storage, list[int]]) -> tuple[dict[Storage, int], int]:
    """An offset in one arena for each storage, given its first and last use, and the arena's size."""
    offsets, size = {}, 0
    taken: list[tuple[int, int, int]] = []  # (start, end, last use), in the order of memory
    for storage, (first, last) in lives.items():
        taken = [block for block in taken if block[2] >= first]
        length = -(-storage.whole.span()[1] // _LINE) * _LINE
        ends, starts = [0, *[block[1] for block in taken]], [block[0] for block in taken]
        gaps = [(start - end, end) for end, start in zip(ends, starts) if start - end >= length]
        offsets[storage] = start = min(gaps)[1] if gaps else ends[-1]
        bisect.insort(taken, (start, start + length, last))
        size = max(size, start + length)
    return offsets, size


def _refs(call: NativeCall) -> list[Ref]:
    return [x for held in call.arguments for x in (held if type(held) is list else [held]) if type(x) is Ref]


class _Runner:
    """A run's *arrays* are its inputs, its outputs and then the arena, unless that is kept."""

    def __init__(
        self, backend: Backend, program: Program, calls: Sequence[NativeCall], renamed: dict[Storage, Storage]
    ) -> None:
        self.backend, self.renamed, self.lock = backend, renamed, threading.Lock()

        ends = [*program.inputs, *program.outputs]
        # Where each storage is: in an array of the run, by its place, or in one that stays. Then the offset there.
        self.homes: dict[Any, tuple[Any, int]] = {x: (array, 0) for x, array in program.fixed.items()}
        self.homes.update({x: (place, 0) for place, x in enumerate(ends)})
        lives: dict[Storage, list[int]] = {}
        for time, call in enumerate(calls):
            for ref in _refs(call):
                if (storage := renamed.get(ref.storage, ref.storage)) not in self.homes:
                    lives.setdefault(storage, [time, time])[1] = time
        offsets, size = plan(lives)
        self.makers = [self._maker(x) for x in program.outputs]
        arena: Any = len(ends)
        if size > (_POOLED if program.exact else _KEPT_ARENA):  # there can be hundreds of exact ones
            self.makers.append(functools.partial(self.backend.run, type(backend).empty, (size,), _BYTE))
        else:
            arena = np.empty(size + _LINE, _BYTE)
            arena = arena[-arena.ctypes.data % _LINE :]
        self.homes.update({storage: (arena, offset) for storage, offset in offsets.items()})

        self.numbers: dict[Number, tuple[Any, int]] = {}  # each one's buffer, and its offset there
        self.actions = [self._take_number(x, place) for place, x in enumerate(program.inputs) if type(x) is Number]
        for group in [list(group) for _, group in itertools.groupby(calls, lambda call: bool(call.kernel))]:
            self.actions += [self._stretch(group)] if group[0].kernel else [self._python(call.step) for call in group]
        self.actions += [self._give_number(x, ends.index(x)) for x in program.outputs if type(x) is Number]
        self.results = slice(len(program.inputs), len(ends))

    def run(self, inputs: list[Any]) -> list[Any]:
        arrays = [*inputs, *map(operator.call, self.makers)]
        with self.lock:  # the tables hold this run's addresses
            for action in self.actions:
                action(arrays)
        return arrays[self.results]

    # Numbers live in buffers, where both C and Python read them.

    def _packer(self, numbers: Sequence[Number]) -> Callable[..., None]:
        buffer: Any = np.zeros(len(numbers), np.uint64)
        self.numbers.update({x: (buffer, 8 * i) for i, x in enumerate(numbers)})
        return functools.partial(struct.Struct("".join([_PACKED[x.kind] for x in numbers])).pack_into, buffer, 0)

    def _take_number(self, x: Number, place: int) -> Action:
        pack = self._packer([x])
        return lambda arrays: pack(arrays[place])

    def _give_number(self, x: Number, place: int) -> Action:
        read = self._reader(x)
        return lambda arrays: arrays.__setitem__(place, read(arrays))

    # Steps in Python

    def _reader(self, x: Any) -> Callable[[list[Any]], Any]:
        if type(x) is Number:
            return lambda arrays: struct.unpack_from(_PACKED[x.kind], *self.numbers[x])[0]
        if type(x) is Ref:
            home, offset = self.homes[x.storage]
            restride, layout = self.backend.restride, (offset + x.offset, *x[2:])
            if type(home) is int:
                return lambda arrays: restride(arrays[home], *layout)
            x = restride(home, *layout)
        return lambda arrays: x

    def _python(self, step: Step) -> Action:
        readers = [self._reader(x) for x in step.inputs]
        if step.backend is None:
            pack = self._packer(step.outputs)  # type: ignore[arg-type]
            if any(type(x) is Number for x in step.inputs):
                return lambda arrays: pack(*step.op.function(*[read(arrays) for read in readers]))
            function = functools.partial(step.op.function, *step.inputs)
            return lambda arrays: pack(*function())
        targets = [None if x is None else self._reader(x) for x in step.outputs]

        def run(backend: Backend, arrays: list[Any]) -> None:
            for target, result in zip(targets, step.forward(backend, [read(arrays) for read in readers])):
                if target:
                    backend.assign(target(arrays), result)

        return functools.partial(self.backend.run, run)

    # Steps in C

    def _stretch(self, calls: Sequence[NativeCall]) -> Action:
        stretch = Stretch([(call.kernel, call.arguments) for call in calls if call.kernel], self._locate)
        replay, address, steps = native.runtime.replay, stretch.address, [call.step for call in calls]

        def run(arrays: list[Any]) -> None:
            try:
                replay(address, arrays)
                return
            except IndexError as error:
                failure = error
            step = steps[stretch.latest]  # the op itself says which index
            self.backend.run(step.forward, [self._reader(x)(arrays) for x in step.inputs])
            raise failure

        return run

    def _locate(self, x: Ref | Number) -> tuple[np.ndarray | int, int]:
        if isinstance(x, Number):
            return self.numbers[x]
        home, offset = self.homes[self.renamed.get(x.storage, x.storage)]
        return home, offset + x.offset

    def _maker(self, x: Storage | Number) -> Callable[[], Any]:
        if isinstance(x, Number):
            return int
        shape, strides, dtype = x.whole[2:]
        if strides == row_major(shape, dtype.itemsize) and x.whole.span()[1] < _POOLED:
            return functools.partial(np.empty, shape, dtype)
        return functools.partial(self.backend.run, lambda backend: x.whole.allocate())

"""Runs a program from tables of C calls, over memory that was planned once."""

from __future__ import annotations

import bisect
import ctypes
import functools
import itertools
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..._interface import Backend
from ..._program import Number, Program, Ref, Replay, Step, Storage, row_major
from .. import native
from .calls import NativeCall, CallRecorder

_BYTE = np.dtype(np.uint8)
_LINE = 64  # bytes
_KEPT_ARENA = 1 << 20  # a larger one goes back to the pool after each run, where other programs find it
_POOLED = 1 << 16  # malloc recycles smaller outputs well, and is quicker to reach
_PACKED = {"double": "d", "long": "q", "uint64_t": "Q", float: "d", int: "Q"}
# A product fused with a later sum would round unlike eager's: a * a - b * b could be negative where a equals b.
_FLAGS = ("-ffp-contract=off", "-fwrapv")

Action = Callable[[list[Any]], None]


def prepare(backend: Backend, program: Program) -> Replay | None:
    """See `Backend.prepare`."""
    if native.library("runtime") is None:
        return None
    recorder = CallRecorder(backend)
    calls = [call for step in program.steps for call in recorder.calls(step)]
    names: dict[str, str] = {}
    source = '#include "replay.h"\n'
    for call in calls:
        if call.text and call.text not in names:
            names[call.text] = name = f"step{len(names)}"
            title = call.title if call.slots[0][0] != "function" else f"calls a kernel, such as {call.title}"
            source += f"\n// {title}\n{call.text.replace('NAME', name)}\n"
    library = native.compiled("program", source, flags=_FLAGS)
    if library is None:
        return None
    native.library("runtime").release()  # the buffers of the traced call, which the arena replaces
    return Replay(_Runner(backend, program, calls, recorder.renamed, library, names).run, source)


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
    return [x for _, held in call.slots for x in (held if type(held) is list else [held]) if type(x) is Ref]


class _Runner:
    """A run's *arrays* are its inputs, its outputs and then the arena, unless that is kept."""

    def __init__(
        self, backend: Backend, program: Program, calls: Sequence[NativeCall], renamed: dict[Storage, Storage],
        library: ctypes.CDLL, names: dict[str, str],
    ) -> None:  # fmt: skip
        self.backend, self.renamed, self.library, self.names = backend, renamed, library, names
        self.lock, self.kept = threading.Lock(), list[Any]()
        library.replay.argtypes = ctypes.c_void_p, ctypes.py_object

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
        if size > _KEPT_ARENA:
            self.makers.append(functools.partial(self.backend.run, type(backend).empty, (size,), _BYTE))
        else:
            arena = np.empty(size + _LINE, _BYTE)
            arena = arena[-arena.ctypes.data % _LINE :]
        self.homes.update({storage: (arena, offset) for storage, offset in offsets.items()})

        self.numbers: dict[Number, tuple[Any, int]] = {}  # each one's buffer, and its offset there
        self.actions = [self._take_number(x, place) for place, x in enumerate(program.inputs) if type(x) is Number]
        for group in [list(group) for _, group in itertools.groupby(calls, lambda call: bool(call.text))]:
            self.actions += [self._stretch(group)] if group[0].text else [self._python(call.step) for call in group]
        self.actions += [self._give_number(x, ends.index(x)) for x in program.outputs if type(x) is Number]
        self.results = slice(len(program.inputs), len(ends))

    def run(self, inputs: list[Any]) -> list[Any]:
        arrays = inputs + [make() for make in self.makers]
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
        patches: list[tuple[int, int, int]] = []
        rows = []
        for call in calls:
            slots = np.zeros(len(call.slots), np.uintp)
            for i, (kind, x) in enumerate(call.slots):
                if kind == "data":
                    self._point(slots.ctypes.data + 8 * i, x, patches)
                else:
                    slots[i] = self._slot(kind, x, patches)
            function = native.address(self.library[self.names[call.text]])
            rows.append((function, self._keep(slots).ctypes.data))
        tables = [self._keep(np.array(table, np.int64)) for table in (rows, patches)]
        stretch = self._keep(np.array([tables[0].ctypes.data, len(rows), tables[1].ctypes.data, len(patches), 0]))
        replay, address = self.library.replay, stretch.ctypes.data

        def run(arrays: list[Any]) -> None:
            if status := replay(address, arrays):
                self._fail(calls[stretch[-1]], status, arrays)

        return run

    def _keep(self, x: Any) -> Any:
        self.kept.append(x)
        return x

    def _slot(self, kind: str, x: Any, patches: list[Any]) -> int:
        if kind == "function":
            return x
        if kind == "Array *":
            return id(self._keep(self._object(x, patches)))
        if type(x) is Number:
            return self.numbers[x][0].ctypes.data + self.numbers[x][1]
        return self._keep(np.array(x, _PACKED[kind])).ctypes.data

    def _object(self, x: Any, patches: list[Any]) -> Any:
        """What a kernel takes for a ref: an ndarray that only C sees, whose data pointer we set."""
        if type(x) is not Ref:
            return [self._object(item, patches) for item in x] if type(x) is list else x
        array = as_strided(np.empty(1, x.dtype), x.shape, x.strides)
        self._point(id(array) + object.__basicsize__, x, patches)
        return array

    def _point(self, cell: int, ref: Ref, patches: list[Any]) -> None:
        home, offset = self.homes[self.renamed.get(ref.storage, ref.storage)]
        if type(home) is int:
            patches.append((cell, home, offset + ref.offset))
        else:
            ctypes.c_void_p.from_address(cell).value = home.ctypes.data + offset + ref.offset

    def _fail(self, call: NativeCall, status: int, arrays: list[Any]) -> None:
        if status == native.BAD_INDEX:  # the op itself says which
            self.backend.run(call.step.forward, [self._reader(x)(arrays) for x in call.step.inputs])
        native.fail(call.title, status, ())

    def _maker(self, x: Storage | Number) -> Callable[[], Any]:
        if isinstance(x, Number):
            return int
        shape, strides, dtype = x.whole[2:]
        if strides == row_major(shape, dtype.itemsize) and x.whole.span()[1] < _POOLED:
            return functools.partial(np.empty, shape, dtype)
        return functools.partial(self.backend.run, lambda backend: x.whole.allocate())

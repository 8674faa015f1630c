"""Plans a fused loop for csrc/loop.c, as instructions over blocks of elements.

Each term is one prebuilt primitive. An operand that is contiguous within a block is read or written where it lies, and
any other passes through a buffer. Sums go through doubles, in an order that does not depend on the number of threads.
"""

from __future__ import annotations

import enum
import functools
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._program import Number, Ref, Step, Storage
from ..elementwise import CALL, F32, VECTOR_FUNCTIONS, working
from ..native import REALS, primitive_name, primitives
from .tables import Tables

_F64, _I64 = np.dtype(np.float64), np.dtype(np.int64)
_BLOCK = 512  # elements
_LONG_ROW = 256  # from here on, a block of one row costs less than gathering several
_SHARE = 1 << 13  # elements in a task
_SHORT = 1 << 11  # up to here, libm's one number at a time costs less than a call of NumPy
_INSTRUCTIONS = {"sqrt", "fabs", "floor", "ceil", "trunc", "rint"}
_name = functools.cache(lambda dtype: dtype.name)  # which NumPy works out slowly

_Action = enum.IntEnum("_Action", "APPLY APPLY_ONCE GATHER SCATTER SUM_FLOAT SUM_DOUBLE SUM_INTEGER", start=0)
_SUMS = {F32: _Action.SUM_FLOAT, _F64: _Action.SUM_DOUBLE, _I64: _Action.SUM_INTEGER}


def _primitive(working: np.dtype, result: np.dtype, expression: str = "a") -> int:
    return primitives.get(primitive_name(_name(working), _name(result), expression), 0)


def can_loop(expression: str, dtypes: Sequence[np.dtype], size: int, summed: bool) -> bool:
    """See `Backend.can_loop`."""
    stored, *operands, result = dtypes
    wide, computed = working(stored), working(result)
    if computed != result and wide != F32:
        return False  # it would be rounded twice
    takes_numbers = len(operands) < len(set(re.findall(r"\b[abcd]\b", expression)))
    if wide != stored and takes_numbers and (expression == "a" or result.kind == "b"):
        return False  # these round their number to a half first
    if not _primitive(wide, computed, expression) or not all(_primitive(x, wide) for x in operands):
        return False
    quick = _INSTRUCTIONS | VECTOR_FUNCTIONS.keys() if wide in REALS else _INSTRUCTIONS
    return (result in _SUMS or not summed) and (size <= _SHORT or set(CALL.findall(expression)) <= quick)


def _merged(sizes: Sequence[int], columns: Sequence[list[int]]) -> tuple[list[int], list[list[int]]]:
    """Axes join where every operand steps through them evenly. `columns` has the operands' strides for each axis."""
    joined_sizes: list[int] = []
    joined: list[list[int]] = []
    for size, strides in zip(sizes, columns):
        if joined and joined[-1] == [stride * size for stride in strides]:
            size *= joined_sizes.pop()
            joined.pop()
        joined_sizes.append(size)
        joined.append(strides)
    return joined_sizes, joined


def _walk(refs: Sequence[Ref]) -> tuple[list[int], dict[Ref, list[int]]]:
    """The sizes of the nested loops, and each ref's steps in elements."""
    lead = max(reversed(refs), key=lambda x: sum(map(bool, x.strides)))
    axes = sorted([axis for axis, n in enumerate(lead.shape) if n > 1], key=lambda axis: -abs(lead.strides[axis]))
    columns = [[x.strides[axis] // x.dtype.itemsize for x in refs] for axis in axes]
    sizes, columns = _merged([lead.shape[axis] for axis in axes] or [1], columns or [[1] * len(refs)])
    return sizes, dict(zip(refs, map(list, zip(*columns))))


@functools.lru_cache(256)
def _filled(dtype: np.dtype, bits: bytes) -> np.ndarray:
    """A block of one constant, at a cache line."""
    memory = np.empty(_BLOCK * dtype.itemsize + 64, np.uint8)
    block = memory[-memory.ctypes.data % 64 :][: _BLOCK * dtype.itemsize].view(dtype)
    block[...] = np.frombuffer(bits, dtype)
    return block


class _BlockValue:
    """A block's worth of one value, or if `single` its one element. It is in an operand, or else gets a buffer."""

    def __init__(self, dtype: np.dtype, operand: int | None = None, varies: bool = True, single: bool = False) -> None:
        self.dtype, self.operand, self.varies, self.single = dtype, operand, varies and not single, single


class _LoopInstruction(NamedTuple):
    action: _Action
    out: _BlockValue
    inputs: Sequence[_BlockValue]
    expression: str = ""
    strides: Sequence[int] = ()


class LoopPlan(Tables):
    """The `address` of a Loop structure, and the `operands` to run it on."""

    def __init__(self, step: Step) -> None:
        super().__init__()
        self._step, self.operands = step, list[Any]()
        self._sizes, self._steps = _walk([x for x in (*step.inputs, *step.outputs) if type(x) is Ref])
        self._cut()
        self._moves: list[list[int]] = []  # each operand's bytes along the outer axes, and from task to task
        self._instructions: list[_LoopInstruction] = []
        self._totals: list[int] = []
        self._converted: dict[tuple[Any, ...], _BlockValue] = {}
        self._compute()
        self._assemble()

    def _cut(self) -> None:
        """Choose the blocks, which have `rows` indices of axis `split` and all of each later axis, and the tasks."""
        sizes = self._sizes
        self._split, self._inner = len(sizes) - 1, 1
        while self._split and sizes[-1] < _LONG_ROW and self._inner * sizes[self._split] <= _BLOCK // 2:
            self._inner *= sizes[self._split]
            self._split -= 1
        self._rows = min(sizes[self._split], _BLOCK // self._inner)
        self._blocks = math.prod(sizes[: self._split]) * -(-sizes[self._split] // self._rows)
        self._each = -(-_SHARE * self._blocks // math.prod(sizes))
        sums = [self._steps[out] for out in self._step.outputs if 0 in self._steps[out]]  # type: ignore[index]
        if sums:  # a task has whole indices of the first axis, and enough to be worth its own copy of a sum
            least = max(32, sizes[0] // 64) if any(steps[0] == 0 for steps in sums) else 1
            if self._split:
                per_index = self._blocks // sizes[0]
                self._each = per_index * max(least, -(-self._each // per_index))
            else:
                self._each = max(self._each, -(-least // self._rows))

    # From terms to instructions

    def _compute(self) -> None:
        loop, inputs, outputs = self._step.op, self._step.inputs, self._step.outputs
        values: list[Any] = list(inputs)
        for term in loop.terms:
            source = values[term.operands[0]]
            # A copy costs nothing, unless the memory that it names is overwritten while the copy is in use.
            if term.expression == "a" and term.working == term.dtype and source not in outputs:
                values.append(self._value(source, term.dtype))
            else:
                operands = [self._value(values[i], working(term.working)) for i in term.operands]
                widens = term.expression == "a" and term.working != term.dtype == operands[0].dtype
                narrows = term.expression == "a" and operands[0].dtype == F32 and working(term.dtype) != term.dtype
                cast_alone = widens or narrows  # which makes a value of its own
                value = operands[0] if cast_alone else self._apply(term.expression, operands, working(term.dtype))
                values.append(self._value(value, term.dtype))
        for out, result in zip(outputs, loop.results):
            self._deliver(self._spread(values[result]), out)  # type: ignore[arg-type]

    def _operand(self, x: Any, dtype: np.dtype, steps: Sequence[int] = (), per_task: int = 0) -> _BlockValue:
        outer = [step * dtype.itemsize for step in steps[: self._split + 1]] or [0] * (self._split + 1)
        self.operands.append(x)
        self._moves.append([*outer, per_task])
        return _BlockValue(dtype, len(self.operands) - 1, varies=any(steps), single=not any(steps))

    def _strides(self, steps: list[int]) -> list[int]:
        """A ref's way through a block, as the elements in a step and the step for each axis. [1, 1] is contiguous."""
        sizes, columns = _merged([self._rows, *self._sizes[self._split + 1 :]], [[s] for s in steps[self._split :]])
        return [field for axis, (step,) in enumerate(columns) for field in (math.prod(sizes[axis + 1 :]), step)]

    def _value(self, x: Any, dtype: np.dtype) -> _BlockValue:
        """An input or an earlier value, in some dtype."""
        if not isinstance(x, Ref | Number | _BlockValue):
            with np.errstate(all="ignore"):
                x = np.array(x, _F64 if dtype.kind == "f" else _I64).astype(dtype).tobytes()
        if (x, dtype) not in self._converted:
            if type(x) is bytes:
                value = self._operand(_filled(dtype, x), dtype)
                value.single = False
            elif type(x) is Number:
                value = self._operand(x, _F64 if x.kind is float else _I64)
            elif type(x) is Ref:
                value = self._load(x) if x.dtype == dtype else self._value(x, x.dtype)
            else:
                value = x
            self._converted[x, dtype] = value if value.dtype == dtype else self._apply("a", [value], dtype)
        return self._converted[x, dtype]

    def _load(self, x: Ref) -> _BlockValue:
        steps = self._steps[x]
        source, strides = self._operand(x, x.dtype, steps), self._strides(steps)
        if source.single or strides == [1, 1]:
            return source
        value = _BlockValue(x.dtype, varies=any(steps[: self._split + 1]))
        self._instructions.append(_LoopInstruction(_Action.GATHER, value, [source], strides=strides))
        return value

    def _spread(self, value: _BlockValue) -> _BlockValue:
        """The value as a whole block."""
        if value.single and (value, "spread") not in self._converted:
            self._converted[value, "spread"] = whole = _BlockValue(value.dtype, varies=False)
            self._instructions.append(_LoopInstruction(_Action.GATHER, whole, [value], strides=[1, 0]))
        return self._converted[value, "spread"] if value.single else value

    def _apply(self, expression: str, operands: list[_BlockValue], dtype: np.dtype) -> _BlockValue:
        constants = [x.operand is not None and type(self.operands[x.operand]) is np.ndarray for x in operands]
        single = all(x.single or constant for x, constant in zip(operands, constants))
        operands = operands if single else [*map(self._spread, operands)]
        value = _BlockValue(dtype, varies=any(x.varies for x in operands), single=single)
        self._instructions.append(_LoopInstruction(_Action(single), value, operands, expression))
        return value

    def _deliver(self, value: _BlockValue, out: Ref) -> None:
        steps = self._steps[out]
        strides = self._strides(steps)
        if 0 in steps:
            wide = _F64 if out.dtype.kind == "f" else _I64
            count = math.prod([n for n, step in zip(self._sizes, steps) if step])
            copies = 1 if steps[0] else -(-self._blocks // self._each)
            workspace = Storage(out.storage.backend, (copies * count,), (8,), wide).whole
            sums = self._operand(workspace, wide, steps, per_task=8 * count * (copies > 1))
            place = self._operand(out, out.dtype).operand
            self._totals += [sums.operand, place, count, copies, wide is _F64, _primitive(wide, out.dtype)]  # type: ignore[list-item]
            sums.varies = True
            self._instructions.append(_LoopInstruction(_SUMS[out.dtype], sums, [value], strides=strides))
            return
        target = self._operand(out, out.dtype, steps)
        if strides == [1, 1] and value.operand is None and value.varies and not self._is_read_after(out, value):
            value.operand = target.operand  # it is computed where it belongs
        else:
            self._instructions.append(_LoopInstruction(_Action.SCATTER, target, [value], strides=strides))

    def _is_read_after(self, x: Ref, value: _BlockValue) -> bool:
        """Whether an input is still needed once a value has been computed."""
        later = itertools.takewhile(lambda instruction: instruction.out is not value, reversed(self._instructions))
        loaded = self._converted.get((x, x.dtype))
        return loaded is not None and any(loaded in instruction.inputs for instruction in later)

    # From instructions to tables

    def _assemble(self) -> None:
        setup = [i for i in self._instructions if not i.out.varies]
        ordered = setup + [i for i in self._instructions if i.out.varies]
        places, offsets = self._allocate(ordered)
        rows, self.listing = [], []
        for action, out, inputs, expression, strides in ordered:
            function = expression and _primitive(inputs[0].dtype, out.dtype, expression)
            assert function or not expression, f"can_loop let in {expression} from {inputs[0].dtype} to {out.dtype}"
            sources = [places[x] for x in inputs]
            rows += [action, function or 0, places[out], *(sources * 4)[:4], inputs[0].dtype.itemsize]
            rows += [len(strides) // 2, self.store(strides)]
            what = f"{_name(out.dtype)}({expression})" if expression else action.name.lower()
            self.listing.append(f"v{places[out]} = {what} of {', '.join(f'v{place}' for place in sources)}")
        calls = sum(len(CALL.findall(term.expression)) for term in self._step.op.terms)
        cost = 8 * sum(map(any, self._steps.values())) + len(ordered) + 16 * calls
        self.address = self.store([
            self._split + 1, self._rows, self._inner, self._blocks, self._each, math.prod(self._sizes) * cost,
            offsets[-1] // F32.itemsize, self.store(self._sizes),
            len(self.operands), self.store([move for axis in zip(*self._moves) for move in axis]),
            len(offsets) - 1, self.store(offsets),
            len(setup), len(ordered), self.store(rows),
            len(self._totals) // 6, self.store(self._totals),
        ])  # fmt: skip

    def _allocate(self, ordered: Sequence[_LoopInstruction]) -> tuple[dict[_BlockValue, int], list[int]]:
        """Each value's place, and the buffers' offsets with their end. A buffer is reused to keep L1 small."""
        last_use = {x: time for time, instruction in enumerate(ordered) for x in instruction.inputs}
        places = {x: x.operand for i in ordered for x in (i.out, *i.inputs) if x.operand is not None}
        offsets, free = [0], dict[int, list[int]]()
        for time, (_, out, inputs, _, _) in enumerate(ordered):
            for x in dict.fromkeys(inputs):
                if x.operand is None and x.varies and last_use[x] == time:
                    free.setdefault(x.dtype.itemsize, []).append(places[x])
            if out.operand is None and free.get(out.dtype.itemsize):
                places[out] = free[out.dtype.itemsize].pop()
            elif out.operand is None:
                places[out] = len(self.operands) + len(offsets) - 1
                offsets.append(offsets[-1] + (64 if out.single else _BLOCK * out.dtype.itemsize))
        return places, offsets

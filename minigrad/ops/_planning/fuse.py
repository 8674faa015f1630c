"""Joins neighbouring elementwise steps, copies and sums into loops that pass over memory once."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...backends._interface import Backend, Shape
from ...backends._program import Loop, Program, Ref, Step, Storage, Term, Var, row_major, variables
from .._conversion import Copy
from .._creation import Full
from .._inplace import Assign
from .._matmul.products import MatMul
from .._pointwise.elementwise import Elementwise
from .._reduction.reduce import Sum
from .._shape.join import Cat
from .simplify import is_needed, is_outside

_MAX_STATEMENTS = 32  # in one loop: beyond this it runs out of registers
_MAX_OPEN_GROUPS = 32  # so that the search for one to join stays short
_SMALL_PRODUCT = 1 << 15  # multiply-adds


class _Statement(NamedTuple):
    """`out = expression(inputs)` at each element of `out.shape`, or `+=` along the axes where `out` has stride 0."""

    name: str
    expression: str
    working: np.dtype  # the dtype that the expression is computed in
    inputs: tuple[Any, ...]
    out: Ref
    line: tuple[str, int]

    @property
    def refs(self) -> list[Ref]:
        return [x for x in (*self.inputs, self.out) if type(x) is Ref]


_Group = list[_Statement]  # the statements of one loop, which all have the same shape


def fuse(program: Program, backend: Backend) -> Program:
    """The program with `Loop` steps, for the one backend that it runs on."""
    grouper, items = _Grouper(program, backend), []
    for step in program.steps:
        items += grouper.take(step)
    # Go backwards, since a loop stores only what later steps need.
    needed, steps = set(program.outputs), []
    for item in reversed([*items, *grouper.open]):
        step = item if isinstance(item, Step) else _loop_step(item, needed, backend)
        if is_needed(step, needed):
            needed.update(variables(step.inputs))
            steps.append(step)
    return program._replace(steps=steps[::-1])


def _lower(step: Step) -> Iterator[_Statement]:
    """The statements that do a step's work, or none if a loop cannot."""
    op, inputs = step.op, step.inputs
    if not isinstance(op, Elementwise) and type(op) not in (Copy, Full, Assign, Cat, Sum, MatMul):
        return
    out: Any = step.outputs[0] if step.outputs else inputs[0]

    def statement(target: Ref, operands: Sequence[Any], expression: str = "a") -> _Statement:
        values = operands[getattr(op, "masks", 0) :]  # the leading operands of `where` and its like are conditions
        working = next((x for x in values if type(x) is Ref), target).dtype
        operands = [x.broadcast(target.shape) if type(x) is Ref else x for x in operands]
        return _Statement(op.name, expression, working, tuple(operands), target.broadcast(target.shape), step.line)

    if isinstance(op, Elementwise):
        lowered = statement(out, inputs, op.formula.c)
        is_float = lowered.working.kind in "fV"  # bfloat16 has the kind "V"
        yield lowered if is_float else lowered._replace(expression=op.formula.c_integer or op.formula.c)
    elif type(op) in (Copy, Full, Assign):
        yield statement(out, [0 if inputs[-1] is None else inputs[-1]])
    elif type(op) is Cat:
        for part, start in zip(inputs, itertools.accumulate([0, *op.lengths])):
            if part.size:
                yield statement(out._replace(offset=start * out.strides[op.axis], shape=part.shape), [part])
    elif type(op) is Sum and out.dtype.kind != "b":
        # The output takes the input's shape, with stride 0 along the summed axes.
        shape = inputs[0].shape
        out_axes = [axis for axis in range(len(shape)) if op.keepdim or axis not in op.axes]
        stride_of = dict(zip(out_axes, out.strides))
        strides = [0 if axis in op.axes else stride_of[axis] for axis in range(len(shape))]
        yield statement(out._replace(shape=shape, strides=tuple(strides)), inputs)
    elif type(op) is MatMul and len(out.shape) == 2 and out.dtype.kind == "f" and out.dtype.itemsize > 2:
        # A product is a sum over (rows, inner, columns). With a vector for an operand, one of these is 1 and can go.
        a, b = _matrix(inputs[0], op.transpose_a), _matrix(inputs[1], op.transpose_b)
        rows, inner, columns = sizes = (*a.shape, b.shape[1])
        if 1 in sizes and 0 < rows * inner * columns <= _SMALL_PRODUCT:
            a, b = _in_product(a, sizes, lacks=2), _in_product(b, sizes, lacks=0)
            yield statement(_in_product(out, sizes, lacks=1), [a, b], "a * b")


def _matrix(x: Ref, transposed: bool) -> Ref:
    return x._replace(shape=x.shape[::-1], strides=x.strides[::-1]) if transposed else x


def _in_product(x: Ref, sizes: Shape, lacks: int) -> Ref:
    """A matrix broadcast to (rows, inner, columns) along the axis that it lacks, less one axis of size 1."""
    shape, strides = list(sizes), [*x.strides[:lacks], 0, *x.strides[lacks:]]
    unit_axis = 1 if sizes[1] == 1 else sizes.index(1)
    del shape[unit_axis], strides[unit_axis]
    return x._replace(shape=tuple(shape), strides=tuple(strides))


def _is_sum(out: Ref) -> bool:
    return any(n > 1 and not stride for n, stride in zip(out.shape, out.strides))


def _reshaped(group: _Group, shape: Shape) -> _Group | None:
    """The same statements over another shape, if each of their refs is contiguous or one repeated element."""

    def reshape(x: Any, shape: Shape) -> Any:
        if type(x) is not Ref:
            return x
        strides = row_major(shape, x.dtype.itemsize) if any(x.strides) else (0,) * len(shape)
        return x._replace(shape=shape, strides=strides).broadcast(shape)

    if any(x != reshape(x, x.shape) for statement in group for x in statement.refs):
        return None
    return [s._replace(inputs=tuple([reshape(x, shape) for x in s.inputs]), out=reshape(s.out, shape)) for s in group]


class _Grouper:
    """Gathers statements into groups. The `open` ones can still grow; none depends on another, so any can end first."""

    def __init__(self, program: Program, backend: Backend) -> None:
        self.backend, self.exact = backend, program.exact
        self.addresses = {storage: backend.address(array) for storage, array in program.fixed.items()}
        self.open: list[_Group] = []
        self.memory: dict[int, set[Storage | None]] = {}  # what each open group uses, by its id
        self.constants: dict[Var, _Statement] = {}  # for a storage that holds one number everywhere, what filled it

    def take(self, step: Step) -> list[Step | _Group]:
        """Take in the next step, and return the groups and steps that must run now."""
        reorders_sums = self.exact and type(step.op) in (Sum, MatMul)
        statements = [] if reorders_sums else [self._fold_constants(statement) for statement in _lower(step)]
        for x in step.written:
            self.constants.pop(x, None)
        if statements and all(map(self._can_fuse, statements)):
            fill = statements[0]
            if type(step.op) is Full and fill.working.name not in ("float16", "bfloat16"):  # these round the number
                self.constants[fill.out.storage] = fill
            return [group for statement in statements for group in self._add(statement)]
        # Any other step ends them all. A loop that waited longer would keep its inputs alive, and miss the cache.
        ended, self.open = self.open, []
        return [*ended, step]

    def _fold_constants(self, statement: _Statement) -> _Statement:
        """The statement with numbers in place of the inputs that are known to hold one."""

        def fold(x: Any) -> Any:
            fill = self.constants.get(x.storage) if type(x) is Ref else None
            return fill.inputs[0] if fill and fill.out.dtype == x.dtype == statement.working else x

        return statement._replace(inputs=tuple(map(fold, statement.inputs)))

    def _can_fuse(self, statement: _Statement) -> bool:
        out, dtypes = statement.out, [statement.working, *[x.dtype for x in statement.refs]]
        if not out.size or any(x != out and self._may_overlap(x, out) for x in statement.refs):
            return False
        size = sys.maxsize if self.exact else out.size  # a short loop may take other routines than the op does
        return self.backend.can_loop(statement.expression, dtypes, size, _is_sum(out))

    def _may_overlap(self, a: Ref, b: Ref) -> bool:
        a_base = b_base = 0
        if a.storage is not b.storage:
            if self.exact or not (a.storage.outside and b.storage.outside):
                return False
            if a.storage not in self.addresses or b.storage not in self.addresses:
                return True  # an argument can be anywhere in the next run
            a_base, b_base = self.addresses[a.storage], self.addresses[b.storage]
        (a_start, a_end), (b_start, b_end) = a.span(), b.span()
        return a_base + a_start < b_base + b_end and b_base + b_start < a_base + a_end

    def _hazard(self, writer: _Statement, user: _Statement) -> bool:
        """Whether one writes memory that the other uses, unless both are at the same element at the same time."""
        out = writer.out
        return any(self._may_overlap(out, x) and (x != out or _is_sum(out)) for x in user.refs)

    def _add(self, new: _Statement) -> list[_Group]:
        """Join a statement with the open groups that use the same refs, and return the groups that must end first."""
        new = self._match_producer_shape(new)
        refs = {x for x in new.refs if x.size == 1 or any(x.strides)}  # a broadcast scalar is no reason to join
        ended, staying, joined = [], [], _Group()
        # Only statements with one of these in common can bear on each other. None stands for all that may overlap.
        memory = {None if x.storage.outside and not self.exact else x.storage for x in new.refs}
        all_memory = set(memory)
        for group in self.open:
            if memory.isdisjoint(self.memory[id(group)]):
                staying.append(group)
                continue
            related = any(not refs.isdisjoint(statement.refs) for statement in group)
            conflicts = any(self._hazard(statement, new) or self._hazard(new, statement) for statement in group)
            if conflicts or (related and len(joined) + len(group) >= _MAX_STATEMENTS):
                ended.append(group)
            elif related:
                joined += group
                all_memory |= self.memory.pop(id(group))
            else:
                staying.append(group)
        self.open = [*staying, [*joined, new]]
        self.memory[id(self.open[-1])] = all_memory
        if len(self.open) > _MAX_OPEN_GROUPS:
            ended.append(self.open.pop(0))
        return ended

    def _match_producer_shape(self, new: _Statement) -> _Statement:
        """Where a reshape separates a statement from the group that makes its input, give one the other's shape."""
        read = set(variables(new.inputs))
        for group in self.open:
            other = group[0].out
            is_reshape = other.size == new.out.size and other.shape != new.out.shape
            if is_reshape and any(statement.out.storage in read for statement in group):
                if reshaped := _reshaped([new], other.shape):
                    return reshaped[0]
                if reshaped := _reshaped(group, new.out.shape):
                    group[:] = reshaped
                    break
        return new


class _LoopValue(NamedTuple):
    """One of a loop's inputs or one of its terms, by its position among those."""

    is_term: bool
    position: int


def _loop_step(group: _Group, needed: set[Var], backend: Backend) -> Step:
    """The step for a group. What no later step reads stays in registers, or is not computed at all."""

    def escapes(x: Ref) -> bool:
        return x.storage in needed or is_outside(x.storage)

    live: _Group = []
    used: set[Ref] = set()
    for statement in reversed(group):
        if statement.out in used or escapes(statement.out):
            used.update(statement.refs)
            live.insert(0, statement)

    inputs: list[Any] = []
    latest: dict[Ref, _LoopValue] = {}  # what each ref holds at this point of the loop's body

    def read(x: Any) -> _LoopValue:
        if type(x) is Ref and x in latest:
            return latest[x]
        value = _LoopValue(is_term=False, position=len(inputs))
        inputs.append(x)
        if type(x) is Ref:
            latest[x] = value
        return value

    operands = []
    for position, statement in enumerate(live):
        operands.append([read(x) for x in statement.inputs])
        latest[statement.out] = _LoopValue(is_term=True, position=position)

    def number(value: _LoopValue) -> int:
        """A `Loop` numbers its inputs first, and then its terms."""
        return len(inputs) + value.position if value.is_term else value.position

    terms = [Term(s.expression, tuple(map(number, row)), s.working, s.out.dtype) for s, row in zip(live, operands)]
    stored = {x: number(value) for x, value in latest.items() if value.is_term and escapes(x)}
    name = f"loop<{' '.join(statement.name for statement in live)}>"
    loop = Loop(group[0].out.shape, tuple(terms), tuple(stored.values()), name)
    return Step(loop, backend, tuple(inputs), tuple(stored), group[0].line)

"""Joins neighbouring elementwise steps, copies and sums into loops that pass over memory once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backends._interface import Backend, Shape
from ..backends._program import Loop, Program, Ref, Step, Term, Var, row_major, variables
from ..ops._conversion import Copy
from ..ops._creation import Full
from ..ops._inplace import Assign
from ..ops._matmul.products import MatMul
from ..ops._pointwise.elementwise import Elementwise
from ..ops._reduction.reduce import Sum
from ..ops._shape.join import Cat
from ._simplify import is_needed, is_outside

_LONGEST = 32  # statements in one loop: beyond this it runs out of registers
_SMALL_PRODUCT = 1 << 15  # multiply-adds


class _Statement(NamedTuple):
    """`out = expression(inputs)` at each place of `out.shape`, or `+=` along the axes where `out` has stride 0."""

    name: str
    expression: str
    working: np.dtype
    inputs: tuple[Any, ...]
    out: Ref
    line: tuple[str, int]

    @property
    def refs(self) -> list[Ref]:
        return [x for x in (*self.inputs, self.out) if type(x) is Ref]


_Statements = list[_Statement]


def fuse(program: Program, backend: Backend) -> Program:
    """The program with `Loop` steps, for the one backend that it runs on."""
    grouper, done = _Grouper(program, backend), []
    for step in program.steps:
        done += grouper.take(step)
    needed, steps = set(program.outputs), []
    for item in reversed([*done, *grouper.open]):
        step = item if isinstance(item, Step) else _loop(item, needed, backend)
        if is_needed(step, needed):
            needed.update(variables(step.inputs))
            steps.append(step)
    return program._replace(steps=steps[::-1])


def _statements(step: Step) -> Iterator[_Statement]:
    op, inputs = step.op, step.inputs
    out: Any = step.outputs[0] if step.outputs else inputs[0] if op.writes else None

    def statement(target: Ref, operands: Sequence[Any], expression: str = "a", shape: Any = None) -> _Statement:
        shape = target.shape if shape is None else shape
        working = next((x for x in operands[getattr(op, "masks", 0) :] if type(x) is Ref), target).dtype
        operands = [x.broadcast(shape) if type(x) is Ref else x for x in operands]
        return _Statement(op.name, expression, working, tuple(operands), target.broadcast(shape), step.line)

    if isinstance(op, Elementwise):
        plain = statement(out, inputs, op.formula.c)
        yield plain if plain.working.kind in "fV" else plain._replace(expression=op.formula.c_integer or op.formula.c)
    elif type(op) in (Copy, Full, Assign):
        yield statement(out, [0 if inputs[-1] is None else inputs[-1]])
    elif type(op) is Cat:
        for part, start in zip(inputs, itertools.accumulate([0, *op.lengths])):
            if part.size:
                yield statement(out._replace(offset=start * out.strides[op.axis], shape=part.shape), [part])
    elif type(op) is Sum and out.dtype.kind != "b":
        shape = inputs[0].shape
        kept = iter(out.strides)
        strides = [0 if axis in op.axes and not op.keepdim else next(kept) for axis in range(len(shape))]
        sizes = [1 if axis in op.axes else n for axis, n in enumerate(shape)]
        yield statement(out._replace(shape=tuple(sizes), strides=tuple(strides)), inputs, shape=shape)
    elif type(op) is MatMul and len(out.shape) == 2 and out.dtype.kind == "f" and out.dtype.itemsize > 2:
        # With a vector for an operand, the product is a loop over (rows, inner, columns) of which one size is 1.
        a, b = _matrix(inputs[0], op.transpose_a), _matrix(inputs[1], op.transpose_b)
        sizes = [*a.shape, b.shape[1]]
        if 1 in sizes and 0 < math.prod(sizes) <= _SMALL_PRODUCT:
            a, b, out = (_over(x, sizes, absent) for x, absent in ((a, 2), (b, 0), (out, 1)))
            yield statement(out, [a, b], "a * b")


def _matrix(x: Ref, transposed: bool) -> Ref:
    return x._replace(shape=x.shape[::-1], strides=x.strides[::-1]) if transposed else x


def _over(x: Ref, sizes: Sequence[int], absent: int) -> Ref:
    """A matrix that lacks one of three axes, over the two that remain without one of size 1."""
    shape, strides = list(sizes), [*x.strides[:absent], 0, *x.strides[absent:]]
    unit = 1 if sizes[1] == 1 else sizes.index(1)
    del shape[unit], strides[unit]
    return x._replace(shape=tuple(shape), strides=tuple(strides))


def _is_sum(out: Ref) -> bool:
    return any(n > 1 and not stride for n, stride in zip(out.shape, out.strides))


def _reshaped(group: _Statements, shape: Shape) -> _Statements | None:
    """The same statements over another shape, if each of their refs is contiguous or one repeated element."""

    def contiguous(x: Ref, shape: Shape) -> Ref:
        return x._replace(shape=shape, strides=row_major(shape, x.dtype.itemsize)).broadcast(shape)

    def changed(x: Any) -> Any:
        return x if type(x) is not Ref else contiguous(x, shape) if any(x.strides) else flat(x)

    def flat(x: Ref) -> Ref:
        return x._replace(shape=shape, strides=(0,) * len(shape))

    if any(any(x.strides) and x != contiguous(x, x.shape) for statement in group for x in statement.refs):
        return None
    return [s._replace(inputs=tuple(map(changed, s.inputs)), out=changed(s.out)) for s in group]


class _Grouper:
    """Holds the loops that can still grow. None depends on another, so they can end in any order."""

    def __init__(self, program: Program, backend: Backend) -> None:
        self.backend = backend
        self.addresses = {storage: backend.address(array) for storage, array in program.fixed.items()}
        self.open: list[_Statements] = []
        self.constants: dict[Var, tuple[np.dtype, Any]] = {}  # storages that hold one number everywhere

    def take(self, step: Step) -> list[Step | _Statements]:
        """What has to run now that this step has come."""
        statements = [self._with_constants(statement) for statement in _statements(step)]
        for x in step.written:
            self.constants.pop(x, None)
        if statements and all(map(self._fits, statements)):
            if type(step.op) is Full and statements[0].working.name not in ("float16", "bfloat16"):  # it would round
                self.constants[statements[0].out.storage] = statements[0].out.dtype, statements[0].inputs[0]
            return [group for statement in statements for group in self._add([statement])]
        # Any other step ends them all. A loop that waited longer would keep its inputs alive, and find them cold.
        ended, self.open = self.open, []
        return [*ended, step]

    def _with_constants(self, statement: _Statement) -> _Statement:
        def number(x: Any) -> Any:
            known = self.constants.get(x.storage) if type(x) is Ref else None
            return known[1] if known and known[0] == x.dtype == statement.working else x

        return statement._replace(inputs=tuple(map(number, statement.inputs)))

    def _fits(self, statement: _Statement) -> bool:
        out, dtypes = statement.out, [statement.working, *[x.dtype for x in statement.refs]]
        if not out.size or any(x != out and self._overlap(x, out) for x in statement.refs):
            return False
        return self.backend.can_loop(statement.expression, dtypes, out.size, _is_sum(out))

    def _overlap(self, a: Ref, b: Ref) -> bool:
        first = second = 0
        if a.storage is not b.storage:
            if not (a.storage.outside and b.storage.outside):
                return False
            if a.storage not in self.addresses or b.storage not in self.addresses:
                return True  # an argument can be anywhere in the next run
            first, second = self.addresses[a.storage], self.addresses[b.storage]
        (low, high), (other_low, other_high) = a.span(), b.span()
        return first + low < second + other_high and second + other_low < first + high

    def _clash(self, group: _Statements, other: _Statements) -> bool:
        """Whether one writes memory that the other uses, unless both are at the same element at the same time."""
        return any(
            self._overlap(writer.out, x) and (x != writer.out or _is_sum(writer.out))
            for writers, users in ((group, other), (other, group))
            for writer in writers for user in users for x in user.refs
        )  # fmt: skip

    def _add(self, new: _Statements) -> list[_Statements]:
        self._see_through_reshapes(new)
        shared = {x for x in new[0].refs if x.size == 1 or any(x.strides)}
        ended, staying, joined = [], [], _Statements()
        for group in self.open:
            related = any(not shared.isdisjoint(statement.refs) for statement in group)
            if self._clash(group, new) or (related and len(joined) + len(group) >= _LONGEST):
                ended.append(group)
            elif related:
                joined += group
            else:
                staying.append(group)
        self.open = [*staying, joined + new]
        if len(self.open) > _LONGEST:  # so that the search stays short
            ended.append(self.open.pop(0))
        return ended

    def _see_through_reshapes(self, new: _Statements) -> None:
        """Give a statement and the loop that makes its input one shape, if they differ in nothing else."""
        out, read = new[0].out, set(variables(new[0].inputs))
        for group in self.open:
            other = group[0].out
            if other.size == out.size and other.shape != out.shape and any(s.out.storage in read for s in group):
                for either, shape in (new, other.shape), (group, out.shape):
                    if reshaped := _reshaped(either, shape):
                        either[:] = reshaped
                        return


def _loop(group: _Statements, needed: set[Var], backend: Backend) -> Step:
    """The step for a group. What no later step reads stays in registers."""
    kept: _Statements = []
    wanted: set[Any] = set()
    for statement in reversed(group):
        if statement.out in wanted or statement.out.storage in needed or is_outside(statement.out.storage):
            wanted.update(statement.refs)
            kept.insert(0, statement)
    inputs: list[Any] = []
    known: dict[Ref, int] = {}  # an input's place, or the complement of a term's
    operands = []
    for place, statement in enumerate(kept):
        row = []
        for x in statement.inputs:
            if type(x) is not Ref or x not in known:
                inputs.append(x)
            row.append(known.setdefault(x, len(inputs) - 1) if type(x) is Ref else len(inputs) - 1)
        operands.append(row)
        known[statement.out] = ~place

    def value(place: int) -> int:
        return place if place >= 0 else len(inputs) + ~place

    terms = [Term(s.expression, tuple(map(value, row)), s.working, s.out.dtype) for s, row in zip(kept, operands)]
    stored = [x for x, place in known.items() if place < 0 and (x.storage in needed or is_outside(x.storage))]
    name = f"loop<{' '.join(statement.name for statement in kept)}>"
    loop = Loop(group[0].out.shape, tuple(terms), tuple([value(known[x]) for x in stored]), name)
    return Step(loop, backend, tuple(inputs), tuple(stored), group[0].line)

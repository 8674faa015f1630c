"""A traced computation: steps over strided views of memory. `ops/_planning/` makes them, and backends run them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from .._base.caller import describe_line

if TYPE_CHECKING:
    from ._interface import Array, Backend, Shape


class Storage:
    """The memory of one array, which `whole` describes. If `outside`, it was there before the trace began."""

    def __init__(self, backend: Backend, shape: Shape, strides: Shape, dtype: np.dtype, outside: bool = False) -> None:
        self.backend, self.outside = backend, outside
        self.whole = Ref(self, 0, shape, strides, dtype)


class Ref(NamedTuple):
    """A view of a storage. `offset` counts bytes from the first element of the storage's `whole`."""

    storage: Storage
    offset: int
    shape: Shape
    strides: Shape
    dtype: np.dtype

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def span(self) -> tuple[int, int]:
        """The offsets of the first byte that it covers, and of the one after the last."""
        if 0 in self.shape:
            return self.offset, self.offset
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return self.offset + low, self.offset + high + self.dtype.itemsize

    def overlaps(self, other: Ref) -> bool:
        """Whether two views of one storage have an element in common."""
        if self.storage is not other.storage or not self.size or not other.size:
            return False
        memory = np.empty(self.storage.whole.span()[1], np.uint8)  # never touched
        one, two = [np.ndarray(x.shape, x.dtype, memory, x.offset, x.strides) for x in (self, other)]
        return np.shares_memory(one, two)

    def broadcast(self, shape: Shape) -> Ref:
        """With stride 0 along every axis that is new or of size 1, so that equal walks are equal refs."""
        own = [stride if n > 1 else 0 for n, stride in zip(self.shape, self.strides)]
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(own)) + tuple(own))

    def is_laid_out_as(self, array: Array) -> bool:
        """Whether an array of this shape has the same strides, where they matter."""
        if array.strides == self.strides or 0 in self.shape:
            return True
        return all(n == 1 or ours == theirs for n, ours, theirs in zip(self.shape, self.strides, array.strides))

    def view(self, base: Array) -> Array:
        """This view of an array that is laid out as the storage's `whole`."""
        return base if self == self.storage.whole else self.storage.backend.restride(base, *self[1:])

    def allocate(self) -> Array:
        """New memory with this layout, for a `whole`."""
        backend = self.storage.backend
        if self.strides == row_major(self.shape, self.dtype.itemsize):
            return backend.empty(self.shape, self.dtype)
        return backend.restride(backend.empty((self.span()[1] // self.dtype.itemsize,), self.dtype), *self[1:])


class Number:
    """A float, or a 64-bit random key, that Python works out anew in each run."""

    def __init__(self, kind: type) -> None:
        self.kind = kind


Var: TypeAlias = Storage | Number


class Step(NamedTuple):
    """`outputs = op.forward(backend, *inputs)`. An input that is not a Ref or a Number is a constant."""

    op: Any  # with an Op's `name`, `forward`, `writes`, `is_view` and `has_effects`
    backend: Backend | None  # None for a step that works out Numbers
    inputs: tuple[Any, ...]
    outputs: tuple[Ref | Number | None, ...]
    line: tuple[str, int] = ("", 0)  # the user's file and line

    @property
    def written(self) -> list[Var]:
        """What it makes or overwrites."""
        return list(variables((*self.inputs[: self.op.writes], *self.outputs)))

    def forward(self, backend: Backend | None, operands: Sequence[Any]) -> Sequence[Any]:
        """The op's results. An error gets the user's line, since a replay's traceback lacks it."""
        try:
            results = self.op.forward(backend, *operands)
        except Exception as error:
            error.add_note(f"In the compiled {self.op.name} from {describe_line(*self.line)}")
            raise
        return results if isinstance(results, tuple) else (results,)


def variables(operands: Sequence[Any]) -> Iterator[Var]:
    """The storages and numbers behind some operands."""
    return (x.storage if type(x) is Ref else x for x in operands if type(x) in (Ref, Number))


class Term(NamedTuple):
    """One value in a loop: a `Formula`'s C expression, whose operands are earlier values converted to `working`."""

    expression: str
    operands: tuple[int, ...]
    working: np.dtype
    dtype: np.dtype


class Loop(NamedTuple):
    """The op of a fused step. All its refs have its shape, and its outputs need not be whole storages.

    Its values are numbered: first the step's inputs, then the terms. Output i receives value `results[i]`, and
    along an axis where it has stride 0, the sum of them. An output overlaps an input only if it is the same ref.
    """

    shape: Shape
    terms: tuple[Term, ...]
    results: tuple[int, ...]
    name: str

    writes, is_view, has_effects = 0, False, False  # type: ignore[misc]


class Program(NamedTuple):
    """Steps with no views among them, since a ref says all that a view does."""

    steps: Sequence[Step]
    inputs: Sequence[Var]
    fixed: Mapping[Storage, Array]  # outside memory that is the same in every run, such as parameters
    outputs: Sequence[Var]  # new in each run
    exact: bool = False  # it must round as its ops do one by one. Its inputs overlap only where none is written.


class Replay(NamedTuple):
    """A program that is ready to run."""

    run: Callable[[list[Any]], list[Any]]  # from the values of the inputs to those of the outputs
    source: str = ""


def row_major(shape: Shape, itemsize: int) -> Shape:
    """The strides of a contiguous array."""
    return tuple([math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape))])

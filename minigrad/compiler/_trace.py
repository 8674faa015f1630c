"""Records the ops of a call as it runs, backward and the optimizer's among them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.caller import user_frame, user_line
from .._core import DispatchMode, Inputs, Node, Op, is_tensor, modes
from .._core.node import next_order
from ..backends._program import Number, Ref, Step, Storage
from ..ops._creation import Constant

if TYPE_CHECKING:
    from .._tensor import Tensor


class CompileError(RuntimeError):
    """Something that a compiled function cannot replay."""

    __module__ = "minigrad.compiler"


class RuntimeScalars(Op):
    """The op of a step that calls a function which was given to `runtime_scalars`."""

    has_effects = True

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name, self.function = function.__name__.strip("_<>"), function

    def forward(self, backend: None, *arguments: Any) -> Any:
        return self.function(*arguments)


class Frozen(Constant):
    """A constant for a replay. Its result may be written, so it is a copy."""

    def forward(self, backend: Any) -> Any:
        return backend.from_host(self.array.copy())


class Trace(DispatchMode):
    """The steps of a `with` block, views too. It keeps no intermediate result alive.

    If `strict`, what cannot be replayed raises a CompileError as it happens. Either way `refusal` says what it was.
    """

    def __init__(self, strict: bool = True) -> None:
        self.strict, self.refusal = strict, ""
        self.steps: list[Step] = []
        self.assumptions: list[tuple[str, Callable[[], Any], Any]] = []
        self.outside: dict[Storage, Tensor] = {}  # the first tensor that was seen over each
        self.arrays: dict[Storage, Any] = {}  # and its array then
        self.start = next_order()  # older nodes have a greater order
        self.rehearsing = False  # running steps only to record them, so that they must have no effect
        self.unfinished = 0  # ops that raised an error
        self.options: list[
            tuple[dict[Any, Any], dict[Any, Any]]
        ] = []  # each dict read runtime_scalars, and a copy from then
        self._refs: dict[int, tuple[weakref.ref, Ref]] = {}
        self._numbers: dict[int, tuple[float, Number]] = {}
        self._paused = False

    def ref(self, x: Tensor) -> Ref:
        """Where a tensor is. One that no step has made gets an outside storage."""
        if (ref := self.find(x._array)) is None:
            ref = self._new(x, outside=True)
            self.outside[ref.storage], self.arrays[ref.storage] = x, x._array
        return ref

    def find(self, array: Any) -> Ref | None:
        """The ref of an array that the trace has met."""
        known = self._refs.get(id(array))
        return known[1] if known and known[0]() is array else None

    def refuse(self, what: str, way_out: str) -> None:
        """Give the trace up."""
        running = self in modes.dispatch_modes and not self.rehearsing
        self.refusal = self.refusal or f"{what} cannot be traced; {way_out}" + f"\n  at {user_line()}" * running
        if self.strict or not running:
            raise CompileError(f"compile: {self.refusal}")

    def op(self, proceed: Callable[[], Any], op: Op, inputs: Inputs) -> Any:
        if self._paused or self.refusal:
            return proceed()
        operands = self._operands(inputs)
        if self.rehearsing and (op.has_effects or any(x.storage.outside for x in operands[: op.writes])):
            self._refuse_effect(op.name)
        self.unfinished += 1
        result = proceed()
        self.unfinished -= 1
        outs = () if op.writes else result if type(result) is tuple else (result,)
        if op.is_view:
            outputs: tuple[Any, ...] = tuple([self._view(out, inputs[0], operands[0]) for out in outs])
        else:
            outputs = tuple([out if out is None else self._new(out) for out in outs])
        if type(op) is Constant:
            op = Frozen(op.array.copy(), op.backend)  # type: ignore[arg-type]
        backend = op.backend or next(x._backend for x in inputs if is_tensor(x))
        self._record(op, backend, operands, outputs)
        return result

    def backward(self, proceed: Callable[[], Any], node: Node) -> Any:
        if node.order > self.start and not self.rehearsing:
            self.refuse("backward through ops that ran before the call", "detach() what comes in, or compile them too")
        return proceed()

    def graph_break(self, proceed: Callable[[], Any], what: str, way_out: str) -> Any:
        if not self._paused:
            self.refuse(what, way_out)
        return proceed()

    def runtime_scalars(self, proceed: Callable[[], Any], function: Callable[..., Any], arguments: Inputs) -> Any:
        # An optimizer that was made in this call counts its steps from 1 in every call.
        if self._paused or any(self._made(x) for some in arguments if type(some) is list for x in some):
            return self._unseen(proceed)
        if self.rehearsing:
            self._refuse_effect("a checkpoint or a random draw")
        self.options += [(x, dict(x)) for x in arguments if isinstance(x, dict)]
        operands = self._operands(arguments)
        values = tuple([x + 1 - 1 if type(x) is int else x * 1.0 for x in self._unseen(proceed)])  # new objects
        numbers = tuple([Number(type(x)) for x in values])
        self._numbers.update({id(x): (x, number) for x, number in zip(values, numbers)})
        self._record(RuntimeScalars(function), None, operands, numbers)
        return values

    def assume(self, proceed: Callable[[], Any], what: str, function: Callable[[], Any]) -> Any:
        self.assumptions.append((what, function, self._unseen(function)))
        return proceed()

    def _made(self, array: Any) -> bool:
        return (ref := self.find(array)) is not None and not ref.storage.outside

    def _refuse_effect(self, what: str) -> None:
        self.refuse(f"{what} in the backward pass of a result", "call backward() inside the function")

    def _unseen(self, function: Callable[[], Any]) -> Any:
        before, self._paused = self._paused, True
        try:
            return function()
        finally:
            self._paused = before

    def _operands(self, inputs: Inputs) -> tuple[Any, ...]:
        return tuple([self.ref(x) if is_tensor(x) else self._numbers.get(id(x), (x,))[-1] for x in inputs])

    def _record(self, op: Op, backend: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        frame = user_frame()[0]
        self.steps.append(Step(op, backend, inputs, outputs, (frame.f_code.co_filename, frame.f_lineno)))

    def _new(self, x: Tensor, outside: bool = False) -> Ref:
        array = x._array
        return self._remember(array, Storage(x._backend, array.shape, array.strides, array.dtype, outside).whole)

    def _view(self, out: Tensor, source: Tensor, of: Ref) -> Ref:
        array, address = out._array, out._backend.address
        offset = of.offset + address(array) - address(source._array) if array.size else 0
        return self._remember(array, Ref(of.storage, offset, array.shape, array.strides, array.dtype))

    def _remember(self, array: Any, ref: Ref) -> Ref:
        self._refs[id(array)] = weakref.ref(array), ref
        return ref


def identity(value: Any) -> Any:
    """A hashable fake for an op or one of its parameters, which is equal for those that do the same."""
    if isinstance(value, Op):
        return type(value), identity(sorted(vars(value).items()))
    if type(value) in (Ref, Number):
        return value
    if isinstance(value, list | tuple):
        return tuple(map(identity, value))
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, int | float | slice | Exception):
        return repr(value)  # which tells 1 from 1.0, and 0.0 from -0.0
    return value if isinstance(value, Hashable) else id(value)


def listing(steps: Sequence[Step]) -> list[str]:
    """A line for each step. Storages are numbered as they appear: `in` for outside ones and `t` for the others."""
    names: dict[Any, str] = {}

    def spell(x: Any) -> str:
        if type(x) is Number:
            return names.setdefault(x, f"n{len(names)}")
        if type(x) is not Ref:
            return repr(x) if isinstance(x, int | float | None) else "..."
        name = names.setdefault(x.storage, f"{'in' if x.storage.outside else 't'}{len(names)}")
        return f"{name}:{x.dtype.name.replace('float', 'f').replace('int', 'i')}[{','.join(map(str, x.shape))}]"

    lines = []
    for step in steps:
        call = f"{step.op.name}({', '.join(map(spell, step.inputs))})"
        made = ", ".join([spell(x) for x in step.outputs if x is not None])
        lines.append(f"{made} = {call}" if made else call)
    return lines

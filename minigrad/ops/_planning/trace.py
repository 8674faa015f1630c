"""Records the ops of a call as it runs, including those of backward and of the optimizer."""

from __future__ import annotations

import contextlib
import os
import sysconfig
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._base.caller import PACKAGE, describe_line, user_frame
from ..._core import DispatchMode, Inputs, Node, Op, is_tensor, modes
from ..._core.node import next_order
from ..._core.saved import is_data
from ...backends._program import Number, Ref, Step, Storage
from .._creation import Constant

if TYPE_CHECKING:
    from ..._tensor import Tensor

_LIBRARIES = (PACKAGE, "<frozen", sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))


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
    """A constant with the values that it had in the trace. Each replay gets a copy, which later steps may write to."""

    def forward(self, backend: Any) -> Any:
        return backend.from_host(self.array.copy())


class Trace(DispatchMode):
    """Records a step for each op in a `with` block, views too. It keeps no intermediate result alive.

    If `strict`, what cannot be replayed raises a CompileError as it happens. Either way `refusal` says what it was.
    """

    def __init__(self, strict: bool = True) -> None:
        self.strict, self.refusal = strict, ""
        self.steps: list[Step] = []
        self.assumptions: list[tuple[str, Callable[[], Any], Any]] = []
        self.outside: dict[Storage, Tensor] = {}  # for each storage that no step made, the first tensor seen over it
        self.arrays: dict[Storage, Any] = {}  # and that tensor's array at the time
        self.start = next_order()  # nodes from before the trace have a greater order
        self.failed_ops = 0
        self.strictly_written: set[Storage] = set()  # written other than through `.data`
        self.options: list[tuple[dict, dict]] = []  # each dict that was passed to `runtime_scalars`, and a copy of it
        self._refs: dict[int, tuple[weakref.ref, Ref]] = {}  # by the id of an array
        self._numbers: dict[int, Number] = {}  # by the id of a runtime scalar
        self._scalars: list[float] = []  # kept alive, so that no other object gets the id of one
        self.paused = self._is_dry_run = False
        self.allows_reading = False  # the next read of a value is one that a replay will repeat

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

    def new_scalar(self, x: float) -> float:
        """A number's value as a runtime scalar. Those are known by their id, so it is an object that no constant is."""
        x = x + 1 - 1 if type(x) is int else x * 1.0
        self._numbers[id(x)] = Number(type(x))
        self._scalars.append(x)
        return x

    def number(self, x: float) -> Number:
        """What stands for a runtime scalar."""
        return self._numbers[id(x)]

    def refuse(self, what: str, way_out: str) -> None:
        """Give the trace up. Once the call has ended this always raises, and there is no line of the user's to name."""
        in_call = self in modes.dispatch_modes and not self._is_dry_run
        if not self.refusal:
            self.refusal = f"{what} cannot be traced; {way_out}"
            if in_call:
                self.refusal += f"\n  at {_own_line()}"
        if self.strict or not in_call:
            raise CompileError(f"compile: {self.refusal}")

    @contextlib.contextmanager
    def dry_run(self) -> Iterator[list[Step]]:
        """Trace into a separate list of steps. The ops run only to be recorded, so one with an effect is refused."""
        call_steps, self.steps, self._is_dry_run = self.steps, [], True
        try:
            with self:
                yield self.steps
        finally:
            self.steps, self._is_dry_run = call_steps, False

    def op(self, proceed: Callable[[], Any], op: Op, inputs: Inputs) -> Any:
        if self.paused or self.refusal:
            return proceed()
        operands = self._operands(inputs)
        if self._is_dry_run and (op.has_effects or any(x.storage.outside for x in operands[: op.writes])):
            self._refuse_effect(op.name)
        written = zip(inputs[: op.writes], operands)
        self.strictly_written.update(ref.storage for x, ref in written if op.prechecked or not is_data(x))
        self.failed_ops += 1  # until it returns
        result = proceed()
        self.failed_ops -= 1
        outs = result if type(result) is tuple else (result,)
        outputs: tuple[Any, ...]
        if op.writes:
            outputs = ()
        elif op.is_view:
            outputs = tuple([self._view(out, inputs[0], operands[0]) for out in outs])
        else:
            outputs = tuple([None if out is None else self._new(out) for out in outs])
        if type(op) is Constant:
            op = Frozen(op.array.copy(), op.backend)  # type: ignore[arg-type]
        backend = op.backend or next(x._backend for x in inputs if is_tensor(x))
        self._record(op, backend, operands, outputs)
        return result

    def backward(self, proceed: Callable[[], Any], node: Node) -> Any:
        if node.order > self.start and not self._is_dry_run:
            self.refuse("backward through ops that ran before the call", "detach() what comes in, or compile them too")
        return proceed()

    def graph_break(self, proceed: Callable[[], Any], what: str, way_out: str) -> Any:
        if not (self.paused or self.allows_reading):
            self.refuse(what, way_out)
        self.allows_reading = False
        return proceed()

    def runtime_scalars(self, proceed: Callable[[], Any], function: Callable[..., Any], arguments: Inputs) -> Any:
        # An optimizer that was made in this call starts anew in every call, so its scalars are constants.
        if self.paused or any(self._is_intermediate(x) for items in arguments if type(items) is list for x in items):
            return self._unseen(proceed)
        if self._is_dry_run:
            self._refuse_effect("a checkpoint or a random draw")
        for group in [x for x in arguments if isinstance(x, dict)]:
            self.options.append((group, dict(group)))
            if any(is_tensor(x) and self.find(x._array) for x in group.values()):
                self.refuse("an op on a tensor that is an optimizer's option", "do it outside the compiled function")
        operands = self._operands(arguments)
        values = tuple(map(self.new_scalar, self._unseen(proceed)))
        self._record(RuntimeScalars(function), None, operands, tuple(map(self.number, values)))
        return values

    def assume(self, proceed: Callable[[], Any], what: str, function: Callable[[], Any]) -> Any:
        self.assumptions.append((what, function, self._unseen(function)))
        return proceed()

    def _is_intermediate(self, array: Any) -> bool:
        return (ref := self.find(array)) is not None and not ref.storage.outside

    def _refuse_effect(self, what: str) -> None:
        self.refuse(f"{what} in the backward pass of a result", "call backward() inside the function")

    def _unseen(self, function: Callable[[], Any]) -> Any:
        before, self.paused = self.paused, True
        try:
            return function()
        finally:
            self.paused = before

    def _operands(self, inputs: Inputs) -> tuple[Any, ...]:
        return tuple([self.ref(x) if is_tensor(x) else self._numbers.get(id(x), x) for x in inputs])

    def _record(self, op: Op, backend: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        frame = user_frame()[0]
        self.steps.append(Step(op, backend, inputs, outputs, (frame.f_code.co_filename, frame.f_lineno)))

    def _new(self, x: Tensor, outside: bool = False) -> Ref:
        array = x._array
        return self._remember(array, Storage(x._backend, array.shape, array.strides, array.dtype, outside).whole)

    def _view(self, out: Tensor, source: Tensor, source_ref: Ref) -> Ref:
        array, address = out._array, out._backend.address
        offset = source_ref.offset + address(array) - address(source._array) if array.size else 0
        return self._remember(array, Ref(source_ref.storage, offset, array.shape, array.strides, array.dtype))

    def _remember(self, array: Any, ref: Ref) -> Ref:
        self._refs[id(array)] = weakref.ref(array), ref
        return ref


def _own_line() -> str:
    """The line that is running: in the user's own code if there is any, rather than in a library that it called."""
    frame = first = user_frame()[0]
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
        if frame.f_code.co_filename.startswith(os.path.join(PACKAGE, "compiler")):
            frame = first
            break
    return describe_line(frame.f_code.co_filename, frame.f_lineno)


def structural_key(value: Any) -> Any:
    """A hashable key for an op or one of its parameters. Two that do the same have equal keys."""
    if isinstance(value, Op):
        return type(value), structural_key(sorted(vars(value).items()))
    if type(value) in (Ref, Number):
        return value
    if isinstance(value, list | tuple):
        return tuple(map(structural_key, value))
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, int | float | complex | slice | Exception):
        return repr(value)  # which tells 1 from 1.0, and 0.0 from -0.0
    return value if isinstance(value, Hashable) else id(value)


def listing(steps: Sequence[Step]) -> list[str]:
    """A line for each step. Storages are numbered as they appear: `in` for outside ones and `t` for the others."""
    names: dict[Any, str] = {}

    def show(x: Any) -> str:
        if type(x) is Number:
            return names.setdefault(x, f"n{len(names)}")
        if type(x) is not Ref:
            return repr(x) if isinstance(x, int | float | complex | None) else "..."
        name = names.setdefault(x.storage, f"{'in' if x.storage.outside else 't'}{len(names)}")
        return f"{name}:{x.dtype.name.replace('float', 'f').replace('int', 'i')}[{','.join(map(str, x.shape))}]"

    lines = []
    for step in steps:
        call = f"{step.op.name}({', '.join(map(show, step.inputs))})"
        made = ", ".join([show(x) for x in step.outputs if x is not None])
        lines.append(f"{made} = {call}" if made else call)
    return lines

"""Running a graph's steps. Whatever follows from constants and shapes alone is `Known`, and stays on the host."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ... import ops
from ..._base import dtypes
from ..._base.devices import device
from ..._base.errors import ShapeError
from ..._base.interrupts import SafeExit
from ..._core import modes
from ..._tensor import Tensor
from ...ops._conversion import on_host
from .rules import RULES, Host, HostTensor, Raw, Scalar, ShapeOf, TypeOf, rule


class _unseen(SafeExit):
    """For work whose results are kept between calls. To a trace they are constants, as they are for given shapes."""

    def __enter__(self) -> None:  # type: ignore[override]
        self.close = functools.partial(vars(modes).update, dispatch_modes=modes.dispatch_modes, autocast=modes.autocast)
        modes.dispatch_modes, modes.autocast = (), {}


class Known:
    """A value on the host, which Python may read at no cost. It is never written, and is sent to a device once."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.shape, self.dtype = tensor, tensor.shape, tensor.dtype
        self._copies: dict[Any, Tensor] = {}

    @functools.cached_property
    def numbers(self) -> Any:
        """As a Python number, or nested lists of them."""
        return self.tensor._array.tolist()

    def on(self, device: device, floats: dtypes.dtype | None) -> Tensor:
        """As a tensor on a device, converted to `floats` if it is floating-point."""
        if (x := self._copies.get((device, floats))) is None:
            with _unseen():
                x = self.tensor
                if floats and x.dtype.is_floating_point:  # masks are made with the lowest float, which must stay finite
                    x, limit = x.double(), dtypes.finfo(floats).max
                    x = x.where(x.isinf(), x.clamp(-limit, limit)).to(floats)
                x = self._copies[device, floats] = x.to(device)
        return x

    def __reduce__(self) -> tuple[Any, ...]:
        return Known, (self.tensor,)


@dataclasses.dataclass
class Instruction:
    """A node whose op is in the table. An input or output that is left out has the name ""."""

    op: str
    label: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    spent: Sequence[str] = ()  # the values that no later step reads
    last: tuple[list[Any], list[Known]] | None = None  # its latest operands and results, if all were known

    def operands(self) -> list[tuple[str, Any]]:
        """The name of each input, and the annotation that its rule gives it. A last one stands for all the rest."""
        roles = RULES[self.op].roles
        return [(name, roles[min(position, len(roles) - 1)]) for position, name in enumerate(self.inputs)]

    def graphs(self) -> list["Graph"]:
        """Its branches or its body."""
        return [value for value in self.attributes.values() if isinstance(value, Graph)]


@dataclasses.dataclass
class Graph:
    """Steps in order. Names are unique in a model, so a branch or body shares its parent's values."""

    inputs: list[str]
    steps: list[Instruction]
    outputs: list[str]


@dataclasses.dataclass
class Run:
    """One call of a model."""

    values: dict[str, Any]
    device: device
    floats: dtypes.dtype | None  # what `Module.to` has converted every floating-point dtype to
    training: bool

    def graph(self, graph: Graph, *inputs: Any) -> list[Any]:
        """A graph's outputs, each a tensor or known."""
        values = self.values
        values.update(zip(graph.inputs, inputs, strict=True))
        for step in graph.steps:
            try:
                values.update(zip(step.outputs, self._step(step)))
            except Exception as error:
                error.add_note(f"in the ONNX node {step.label}")
                raise
            values[""] = None
            for name in step.spent:
                del values[name]
        return [values[name] for name in graph.outputs]

    def tensor(self, value: Any) -> Tensor:
        """A value on the model's device."""
        return value.on(self.device, self.floats) if type(value) is Known else value

    def _step(self, step: Instruction) -> Sequence[Any]:
        entry, wanted = RULES[step.op], step.operands()
        operands = [_needed(self.values[name], role) for name, role in wanted]
        extra = {"run": self} if "run" in entry.parameters else {}
        known = not extra and not any(isinstance(x, Tensor) for x in operands)
        if known and (last := step.last) and last[0] == operands:
            return last[1]

        def argument(x: Any, role: Any) -> Any:
            if type(x) is not Known or role is Raw:
                return x
            if role is Host or (role is Scalar and not x.shape):
                return x.numbers
            return x.tensor if known else self.tensor(x)

        with _unseen() if known else contextlib.nullcontext():
            arguments = [argument(x, role) for x, (_, role) in zip(operands, wanted)]
            out = entry.function(*arguments, **step.attributes, **extra)
        out = out if isinstance(out, tuple | list) else [out]
        if known:
            step.last = operands, (out := list(map(Known, out)))
        elif self.floats:
            out = [x.to(self.floats) if isinstance(x, Tensor) and x.dtype.is_floating_point else x for x in out]
        return out


@dataclasses.dataclass
class Rebatched(Run):
    """A call at another batch size than the one that the file fixes.

    The exporter may have written that size into any constant. So the call goes on only while the batch is the first
    axis of all that comes from the inputs, and a Reshape that restates the file's size is given the real one.
    """

    fixed: int
    size: int
    constant: set[str]  # the values that do not come from the inputs

    def _step(self, step: Instruction) -> Sequence[Any]:
        if step.outputs[0] in self.constant:
            return super()._step(step)
        if step.op == "Reshape" and (shape := _needed(self.values[step.inputs[1]], Host).numbers)[:1] == [self.fixed]:
            step = Instruction(step.op, step.label, step.inputs[:1], step.outputs, {"shape": [self.size, *shape[1:]]})
        problem = f"this ONNX file runs only at its batch size of {self.fixed}; export it again with a dynamic axis"
        if self._names_samples(step):
            raise ShapeError(problem)
        try:
            out = super()._step(step)
        except ShapeError as error:
            raise ShapeError(problem) from error
        if tuple(out[0].shape[:1]) != (self.size,):
            raise ShapeError(problem)
        return out

    def _names_samples(self, step: Instruction) -> bool:
        """Whether it goes by indices into the batch, which would reach only the samples that the exporter saw."""
        if not step.op.startswith(("Gather", "Scatter")) or step.inputs[0] in self.constant:
            return False
        if step.op.endswith("Elements") and step.inputs[1] in self.constant:
            return True
        first = step.attributes.get("axis", step.attributes.get("batch_dims", 0))
        return first in (0, -len(self.values[step.inputs[0]].shape))


def _needed(value: Any, role: Any) -> Any:
    """As much of a value as its role needs."""
    if role is ShapeOf:
        return tuple(value.shape)
    if role is TypeOf:
        return value.dtype
    if (role is Host or role is HostTensor) and isinstance(value, Tensor):
        return Known(ops.from_numpy(on_host(value, "an ONNX shape or condition that depends on the data").copy()))
    return value


def scalar(value: Any) -> Any:
    """The only element of what a `Host` parameter was given."""
    while isinstance(value, list):
        (value,) = value
    return value


@rule("Constant")
def _constant(*, value: Tensor) -> Tensor:
    return value


@rule("If")
def _if(condition: Host, *, then_branch: Graph, else_branch: Graph, run: Run) -> list[Any]:
    return run.graph(then_branch if scalar(condition) else else_branch)


def _stacked(run: Run, turns: list[list[Any]], count: int) -> list[Tensor]:
    if count and not turns:
        raise ShapeError("onnx: the loop made no turn, so the shapes of its stacked outputs are unknown")
    return [ops.stack(list(map(run.tensor, column))) for column in zip(*turns)]


@rule("Loop")
def _loop(limit: Host, condition: Host, *state: Raw, body: Graph, run: Run) -> list[Any]:
    turns, size = [], len(state)
    with _unseen():
        going = Known(ops.tensor(True, device="cpu"))
    more = condition is None or scalar(condition)
    for turn in itertools.count() if limit is None else range(scalar(limit)):
        if not more:
            break
        with _unseen():
            counter = Known(ops.tensor(turn, device="cpu"))
        going, *results = run.graph(body, counter, going, *state)
        state = tuple(results[:size])
        turns.append(results[size:])
        more = condition is None or scalar(_needed(going, Host).numbers)
    return [*state, *_stacked(run, turns, len(body.outputs) - 1 - size)]


@rule("Scan")
def _scan(
    *inputs: Tensor, body: Graph, num_scan_inputs: int, scan_input_axes: Any = (), scan_input_directions: Any = (),
    scan_output_axes: Any = (), scan_output_directions: Any = (), run: Run,
) -> list[Any]:  # fmt: skip
    def along(tensors: Sequence[Tensor], axes: Any, directions: Any) -> Iterator[Any]:
        return itertools.zip_longest(tensors, axes, directions, fillvalue=0)

    size, turns = len(inputs) - num_scan_inputs, []
    state, scanned = list(inputs[:size]), along(inputs[size:], scan_input_axes, scan_input_directions)
    for slices in zip(*[x.unbind(axis)[:: -1 if back else 1] for x, axis, back in scanned], strict=True):
        results = run.graph(body, *state, *slices)
        state = results[:size]
        turns.append(results[size:])
    stacked = along(_stacked(run, turns, len(body.outputs) - size), scan_output_axes, scan_output_directions)
    return [*state, *[(x.flip(0) if back else x).movedim(0, axis) for x, axis, back in stacked]]

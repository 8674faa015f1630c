"""How ops pass through function transforms.

Each running transform is an interpreter. An op on tracers goes to the innermost interpreter among them, whose rule turns it into
ops on their parts, and so on down to plain tensors. Every interpreter records a graph of its own, so a gradient taken inside
a transform walks the ops as they were written, and one taken outside walks the ops that they became.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from .dispatch import dispatch, record, save
from .modes import autocast_mode, grad_mode, modes
from .node import Node, TensorBase, Version, wrap
from .op import Inputs, Op
from .tracers import Tracer, active_interpreters
from .views import View, check_writable, in_order, node_of, set_history

if TYPE_CHECKING:
    from .._tensor import Tensor


class Interpreter:
    """One run of a transform, for the length of a `with` block. `grad` needs no tracers, and is just this."""

    rule: ClassVar[str] = ""  # the method of an op that this interpreter calls
    size = 1  # how many samples each of its tensors stands for

    def __init__(self, name: str) -> None:
        self.name = name
        self.moved: set[Version] = set()  # memory that `lift` has left behind
        # Copies that would be views in a loop, each with its source and how many writes were assigned back to that.
        self.picked: dict[Version, tuple[Version, int]] = {}

    def __enter__(self) -> Self:
        modes.transforms += (self,)
        if self.rule:
            active_interpreters.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        modes.transforms = modes.transforms[:-1]
        if self.rule:
            active_interpreters.remove(self)

    def owns(self, x: Any) -> bool:
        """Whether `x` is a tensor that holds one of this interpreter's tracers."""
        return isinstance(x, TensorBase) and type(x._array) is Tracer and x._array.interpreter is self

    def lower(self, x: Any) -> Any:
        """What stands for the values of `x` one interpreter out."""
        return x._array.parts[0] if self.owns(x) else x

    def tensor(self, *parts: Tensor) -> Tensor:
        """A tensor of this interpreter, with no node."""
        raise NotImplementedError

    def run(self, op: Op, inputs: Inputs) -> Any:
        """The op's results as tensors with no nodes. It is called outside this interpreter."""
        raise NotImplementedError

    def call(self, function: type, ctx: Any, inputs: Inputs) -> Any:
        """In place of the forward of an `autograd.Function`."""
        raise NotImplementedError

    def lift(self, x: Tensor) -> Tensor:
        """A tensor of this interpreter that can be written to, with the values and layout of `x`."""
        raise NotImplementedError

    def detach(self, x: Tensor) -> Tensor:
        """`x` with no derivative at any interpreter."""
        raise NotImplementedError

    def read(self, x: Tensor, purpose: str) -> Tensor:
        """The tensor one interpreter out whose values Python may read in place of those of `x`."""
        return self.lower(x)

    def prepare_write(self, name: str, target: Tensor) -> None:
        """Refuse a write of this interpreter's values into `target`, or make it ready for them."""
        raise NotImplementedError

    def widen(self, target: Tensor) -> None:
        """Give the base of `target` a tracer in place of its array. Each view follows when it is next used."""
        base = target._view.base if target._view else target
        old = base._array
        with outside(self), grad_mode(True):
            base._array = self.lift(wrap(old, base._backend, base._version, base._node))._array
        base._array.replaces = (old, *getattr(old, "replaces", ()))
        node_of(target)

    @staticmethod
    def refresh(x: TensorBase, view: View) -> None:
        """Take a view's steps again, from a base that has been widened."""
        fresh = view.base
        with grad_mode(view.tracked):
            for op in in_order(view.steps):
                fresh = dispatch(op, fresh)
        x._array, view.memory = fresh._array, view.base._array

    @staticmethod
    def intercept(op: Op, inputs: Inputs) -> Any:
        """`dispatch`, after promotion, while a transform runs."""
        stack, interpreter = modes.transforms, innermost(inputs)
        if interpreter is None:
            with outside(stack[0]):
                out = dispatch(op, *inputs, promoted=True)
        else:
            out = _write(interpreter, op, inputs) if op.writes else _compute(interpreter, op, inputs)
        if not (op.is_view or op.writes):
            for x in out if type(out) is tuple else [out]:
                if x is not None:
                    x._version.made_inside = stack
        return out


class outside:
    """Steps out of an interpreter, and of those within it, for one `with` block."""

    __slots__ = ("before", "interpreter")

    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter = interpreter

    def __enter__(self) -> None:
        self.before = stack = modes.transforms
        modes.transforms = stack[: stack.index(self.interpreter)]

    def __exit__(self, *exception: object) -> None:
        modes.transforms = self.before


def innermost(values: Sequence[Any]) -> Interpreter | None:
    """The innermost interpreter that owns one of the values. Tensors that a write has left behind catch up, or fail."""
    stack, deepest = modes.transforms, -1
    for x in values:
        if isinstance(x, TensorBase):
            node_of(x)
            depth = -1
            if type(x._array) is Tracer and x._array.dtype is not None:  # asking for the dtype stops an escaped one
                depth = stack.index(x._array.interpreter)
                deepest = max(deepest, depth)
            for interpreter in stack[depth + 1 :]:
                if x._version in interpreter.moved:
                    raise RuntimeError(
                        f"{interpreter.name}: a batch was written into this tensor's memory by way of detach() or .data, "
                        "which cannot follow it; write to the tensor itself, or use the out-of-place form"
                    )
    return stack[deepest] if deepest >= 0 else None


def _parents(op: Op, inputs: Inputs) -> list[Node | None] | None:
    parents = [node_of(x) if isinstance(x, TensorBase) else None for x in inputs]
    return parents if op.differentiable and modes.grad_enabled and any(parents) else None


def _run(interpreter: Interpreter, op: Op, inputs: Inputs) -> Any:
    with outside(interpreter), autocast_mode():  # the dtypes are settled
        return interpreter.run(op, inputs)


def _check_rule(interpreter: Interpreter, op: Op) -> None:
    if not hasattr(op, interpreter.rule):
        raise RuntimeError(
            f"{interpreter.name}: {op.name} cannot run inside {interpreter.name}; call it outside the function"
        )


def _compute(interpreter: Interpreter, op: Op, inputs: Inputs) -> Any:
    if op.differentiable or interpreter.rule != "jvp":
        _check_rule(interpreter, op)
    parents, out = _parents(op, inputs), _run(interpreter, op, inputs)
    outs = out if type(out) is tuple else (out,)
    if op.is_view and interpreter.owns(outs[0] if outs else None):
        for index, x in enumerate(outs):
            x._version, x._view = inputs[0]._version, View(inputs[0], op.view_step(index))
    if parents and type(out) is tuple:
        record(op, inputs, parents, out)
    elif parents:
        out._node = Node(op, parents, out)
        save(out._node, op, inputs, outs)
    return out


def _write(interpreter: Interpreter, op: Op, inputs: Inputs) -> Tensor:
    _check_rule(interpreter, op)
    target = inputs[0]
    parents = _parents(op, inputs) if target.dtype.is_floating_point else None
    check_writable(op.name, target, parents is not None)
    interpreter.prepare_write(op.name, target)
    if parents:
        save(node := Node(op, parents, target), op, inputs, ())
    _run(interpreter, op, inputs)
    target._version.count += 1
    if parents:
        set_history(target, node)
    return target

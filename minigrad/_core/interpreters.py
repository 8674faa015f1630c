"""How ops pass through function transforms.

Each running transform has an interpreter. An op on tracers goes to the innermost one that owns any, whose rule turns
it into ops on their parts, and so on down to plain tensors. Every interpreter has a graph of its own, so a gradient
taken inside a transform walks the ops as they were written, and one taken outside walks the ops that they became.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from .._base.interrupts import always_runs
from .modes import autocast_mode, grad_mode, modes, set_mode
from .node import TensorBase, Version, wrap
from .op import Inputs, Op
from .tracers import Tracer, active_interpreters
from .views import View, in_order, node_of

if TYPE_CHECKING:
    from .._tensor import Tensor


class Picked(NamedTuple):
    """What is known of `x[i]` with a mapped integer `i`: a copy, where a loop would have a view."""

    source: Version
    source_count: int  # when the copy was made
    assigned: int = 0  # how many writes to the copy were assigned back to the source


class Interpreter:
    """One run of a transform, for the length of a `with` block. `grad` needs no tracers, and is just this."""

    rule: ClassVar[str] = ""  # the method of an op that this interpreter calls
    size = 1  # how many samples each of its tensors stands for

    def __init__(self, name: str) -> None:
        self.name = name
        self.moved: set[Version] = set()  # memory that `lift` has left behind
        self.picked: dict[Version, Picked] = {}

    def __enter__(self) -> Self:
        modes.transforms += (self,)
        if self.rule:
            active_interpreters[:0] = [self]  # not `append`, after which Ctrl-C could land
        return self

    @always_runs
    def __exit__(self, *exception: object) -> None:
        if modes.transforms[-1:] == (self,):
            modes.transforms = modes.transforms[:-1]
            if self.rule:
                active_interpreters.remove(self)

    def owns(self, x: Any) -> bool:
        """Whether `x` is a tensor that holds one of this interpreter's tracers."""
        return isinstance(x, TensorBase) and type(x._array) is Tracer and x._array.interpreter is self

    def lower(self, x: Any) -> Any:
        """What stands for the values of `x` just outside this interpreter."""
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
        """`x` with no derivative in any transform."""
        raise NotImplementedError

    def read(self, x: Tensor, purpose: str) -> Tensor:
        """The outer tensor whose values Python may read in place of those of `x`."""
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
        from .dispatch import dispatch  # which imports this module

        fresh = view.base
        with grad_mode(view.tracked):
            for op in in_order(view.steps):
                fresh = dispatch(op, fresh)
        x._array, view.memory = fresh._array, view.base._array

    def check_rule(self, op: Op) -> None:
        """Refuse an op that lacks this interpreter's rule."""
        if not hasattr(op, self.rule):
            raise RuntimeError(f"{self.name}: {op.name} cannot run inside {self.name}; call it outside the function")

    def process(self, op: Op, inputs: Inputs) -> Any:
        """What `dispatch` calls in place of a backend. The results have no nodes yet."""
        if op.differentiable or self.rule != "jvp":
            self.check_rule(op)
        with outside(self), autocast_mode():  # the dtypes are settled
            out = self.run(op, inputs)
        outs = out if type(out) is tuple else (out,)
        if op.is_view and outs and self.owns(outs[0]):
            for index, x in enumerate(outs):
                x._version, x._view = inputs[0]._version, View(inputs[0], op.view_step(index))
        return mark_made_inside(op, out)


def outside(interpreter: Interpreter) -> set_mode:
    """Steps out of an interpreter, and of those within it, for one `with` block."""
    return set_mode("transforms", modes.transforms[: modes.transforms.index(interpreter)])


def innermost(values: Sequence[Any]) -> Interpreter | None:
    """The innermost interpreter that owns one of the values. Tensors left behind by a write catch up, or fail."""
    stack, deepest = modes.transforms, -1
    for x in values:
        if isinstance(x, TensorBase):
            node_of(x)
            depth = -1
            if type(x._array) is Tracer and x._array.dtype is not None:  # this stops one that has escaped
                depth = stack.index(x._array.interpreter)
                deepest = max(deepest, depth)
            for interpreter in stack[depth + 1 :]:
                if x._version in interpreter.moved:
                    raise RuntimeError(
                        f"{interpreter.name}: a batch was written into this tensor's memory by way of detach() or "
                        ".data, which cannot follow it; write to the tensor itself, or use the out-of-place form"
                    )
            for interpreter in stack:
                if (picked := interpreter.picked.get(x._version)) and picked.source.count != picked.source_count:
                    raise RuntimeError(
                        f"{interpreter.name}: x[i] with a mapped integer i is a copy, not a view, so it cannot show a "
                        "later write to x; index again after the write, or keep the old values with x[i].clone()"
                    )
    return stack[deepest] if deepest >= 0 else None


def mark_made_inside(op: Op, out: Any) -> Any:
    """Note which transforms saw an op's new memory made, and so may write to it. Returns `out`."""
    if not (op.is_view or op.writes):
        for x in out if type(out) is tuple else (out,):
            if x is not None:
                x._version.made_inside = modes.transforms
    return out

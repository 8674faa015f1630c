"""How tracing, profiling and the NaN finder see what a thread runs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar

from .._base.interrupts import always_runs
from .modes import modes, set_mode
from .op import Inputs, Op

if TYPE_CHECKING:
    from .node import Node

T = TypeVar("T")

active_modes: list[DispatchMode] = []  # those of every thread. Hot code asks this first, as it is quicker than `modes`.


class DispatchMode:
    """Sees its own thread's work for the length of a `with` block."""

    def __enter__(self) -> Self:
        modes.dispatch_modes += (self,)
        active_modes[:0] = [self]  # not `append`, after which Ctrl-C could land
        return self

    @always_runs
    def __exit__(self, *exception: object) -> None:
        if self in modes.dispatch_modes:
            modes.dispatch_modes = tuple([other for other in modes.dispatch_modes if other is not self])
            active_modes.remove(self)

    def op(self, proceed: Callable[[], Any], op: Op, inputs: Inputs) -> Any:
        """Around each op, after promotion. `proceed` runs and records it, and gives what `dispatch` returns."""
        return proceed()

    def decompose(self, proceed: Callable[[], Any], op: Op, inputs: Inputs) -> Any:
        """Around the decomposition of a fused op that has no kernel here."""
        return proceed()

    def backward(self, proceed: Callable[[], Any], node: Node) -> Any:
        """Around the ops that pass one node's gradient on to its parents."""
        return proceed()

    def graph_break(self, proceed: Callable[[], Any], what: str, way_out: str) -> Any:
        """See `graph_break`."""
        return proceed()

    def runtime_scalars(self, proceed: Callable[[], Any], function: Callable[..., Any], arguments: Inputs) -> Any:
        """See `runtime_scalars`."""
        return proceed()

    def assume(self, proceed: Callable[[], Any], what: str, function: Callable[[], Any]) -> Any:
        """See `assume`."""
        return proceed()


def eagerly() -> set_mode:
    """Has compiled functions run their own code, as they do for any dispatch mode, and leaves ops at full speed."""
    return set_mode("dispatch_modes", (*modes.dispatch_modes, DispatchMode()))


def intercept(event: str, proceed: Callable[[], T], *details: Any) -> T:
    """Call `proceed` inside the method `event` of each of this thread's dispatch modes, the newest innermost."""
    for mode in reversed(modes.dispatch_modes):
        proceed = functools.partial(getattr(mode, event), proceed, *details)
    return proceed()


def graph_break(what: str, way_out: str = "return the tensor, and do this outside the compiled function") -> None:
    """Announce something that a replay of the ops would not repeat, such as reading a tensor's values in Python."""
    if active_modes:
        intercept("graph_break", tuple, what, way_out)


def runtime_scalars(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`: a tuple of floats or random keys, which a replay works out again at this point.

    A trace knows these numbers by identity. So hand them as they are to an op or to another call of this: the result
    of any arithmetic on them would be frozen.
    """
    if active_modes:
        return intercept("runtime_scalars", functools.partial(function, *arguments), function, arguments)
    return function(*arguments)


def assume(what: str, function: Callable[[], Any]) -> None:
    """Have a trace be replayed only while `function()`, asked before the replay, equals what it is now."""
    if active_modes:
        intercept("assume", tuple, what, function)

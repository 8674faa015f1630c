"""How tracing, profiling and the NaN finder see what a thread runs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeVar

from .modes import modes
from .op import Inputs, Op

if TYPE_CHECKING:
    from .node import Node

T = TypeVar("T")

watching: list[Watcher] = []  # those of every thread. Hot code asks this first, as it is quicker than `modes`.


class Watcher:
    """Sees its own thread's work for the length of a `with` block."""

    def __enter__(self) -> Self:
        modes.watchers += (self,)
        watching.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        modes.watchers = tuple([other for other in modes.watchers if other is not self])
        watching.remove(self)

    def op(self, proceed: Callable[[], Any], op: Op, inputs: Inputs) -> Any:
        """Around each op, after promotion. `proceed` runs and records it, and gives what `apply` returns."""
        return proceed()

    def twin(self, proceed: Callable[[], Any], op: Op, inputs: Inputs) -> Any:
        """Around the ops that stand in for a fused op which has no kernel here."""
        return proceed()

    def backward(self, proceed: Callable[[], Any], node: Node) -> Any:
        """Around the ops that pass one node's gradient on to its parents."""
        return proceed()

    def untraceable(self, proceed: Callable[[], Any], what: str, way_out: str) -> Any:
        """See `untraceable`."""
        return proceed()

    def afresh(self, proceed: Callable[[], Any], function: Callable[..., Any], arguments: Inputs) -> Any:
        """See `afresh`."""
        return proceed()

    def assume(self, proceed: Callable[[], Any], what: str, function: Callable[[], Any]) -> Any:
        """See `assume`."""
        return proceed()


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Has compiled functions run their own code, as they do for any watcher, and leaves ops at full speed."""
    before, modes.watchers = modes.watchers, (*modes.watchers, Watcher())
    try:
        yield
    finally:
        modes.watchers = before


def watched(event: str, proceed: Callable[[], T], *details: Any) -> T:
    """Call `proceed` inside the method `event` of each of this thread's watchers, the newest innermost."""
    for watcher in reversed(modes.watchers):
        proceed = functools.partial(getattr(watcher, event), proceed, *details)
    return proceed()


def untraceable(what: str, way_out: str = "return the tensor, and do this outside the compiled function") -> None:
    """Announce something that a replay of the ops would not repeat, such as reading a tensor's values in Python."""
    if watching:
        watched("untraceable", tuple, what, way_out)


def afresh(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, which a replay calls again at this point. It gives a tuple of floats or random keys.

    A trace knows these numbers by identity. So hand them as they are to an op or to another `afresh`: the result
    of any arithmetic on them would be frozen.
    """
    if watching:
        return watched("afresh", functools.partial(function, *arguments), function, arguments)
    return function(*arguments)


def assume(what: str, function: Callable[[], Any]) -> None:
    """Have a trace be replayed only while `function()`, asked before the replay, equals what it is now."""
    if watching:
        watched("assume", tuple, what, function)

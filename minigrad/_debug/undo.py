"""Runs a model and then puts everything back, for a summary or an export."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from .._base.interrupts import always_runs
from .._base.pytree import flatten
from .._core import DispatchMode, Inputs, Op, Version, is_tensor
from .._tensor import Tensor
from ..nn import Module
from ..ops._random.draw import Generator


class Undo(DispatchMode):
    """Puts back what it was asked to remember, every write to an older tensor, and every random draw.

    Only what is written gets copied, so a model that fills the memory can be summarised too.
    """

    def __init__(self) -> None:
        self.steps = list[tuple[Any, ...]]()  # each a function and its arguments. They run from the last to the first.
        self.seen: dict[int, Any] = {}
        self.fresh: weakref.WeakSet[Version] = weakref.WeakSet()

    @always_runs
    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        while self.steps:
            function, *arguments = self.steps[-1]
            function(*arguments)
            del self.steps[-1]  # only now, so that one which Ctrl-C has cut short runs again

    def remember(self, item: Any) -> None:
        """Note the attributes or the contents of an object, and those of the objects among them."""
        if id(item) in self.seen:
            return
        self.seen[id(item)] = item
        inside: Any = ()
        if isinstance(item, Tensor):
            for field in "_array", "_backend", "_grad", "_node", "_version", "_view":
                self.steps.append((setattr, item, field, getattr(item, field)))
            inside = [item._view and item._view.base]
        elif isinstance(item, Module | Generator):
            inside = [vars(item)]
        elif isinstance(item, dict | set | list | deque):
            self.steps.append((_refill, item, inside := _contents(item)))
        elif isinstance(item, tuple):
            inside = item
        for other in inside:
            self.remember(other)

    def op(self, proceed: Callable[[], Any], op: Op, inputs: Inputs) -> Any:
        older = [x for x in inputs[: op.writes] if x._version not in self.fresh]
        self.remember(tuple(older))
        earlier = len(self.steps)
        for x in older:
            values = x._backend.run(type(x._backend).copy, x._array)
            self.steps += [
                (x._backend.run, _assign, x._array, values),
                (setattr, x._version, "count", x._version.count),
            ]
        try:
            result = proceed()
        except Exception:  # if the write is refused, so might be ours
            del self.steps[earlier:]
            raise
        if not (op.writes or op.is_view):
            self.fresh.update(x._version for x in flatten(result)[0] if is_tensor(x))
        return result

    def runtime_scalars(self, proceed: Callable[[], Any], function: Callable[..., Any], arguments: Inputs) -> Any:
        if isinstance(owner := getattr(function, "__self__", None), Generator):
            self.remember(owner)
        return proceed()


def _assign(backend: Any, array: Any, values: Any) -> None:
    backend.assign(array, values)


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, contents: list[Any]) -> None:
    if list(map(id, _contents(container))) == list(map(id, contents)):  # it may be of a kind that refuses writes
        return
    container.clear()
    if isinstance(container, dict):
        container.update(dict(zip(contents, contents[len(contents) // 2 :])))
    else:
        (container.update if isinstance(container, set) else container.extend)(contents)

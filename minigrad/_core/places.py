"""Where in the user's program something happens: the line and the layer.

Both are read off Python's stack when somebody asks, so calling a module keeps no books.
"""

from __future__ import annotations

import sys
from collections import deque
from types import FrameType
from typing import Any, NamedTuple

from .._base.caller import PACKAGE, describe_line, user_frame
from .dispatch_modes import DispatchMode


class Layer(NamedTuple):
    """A running module: its path from the outermost one, whose own is empty, and its class's name."""

    path: str
    kind: str


class Place(NamedTuple):
    """A line of the user's, and the layers that were running, outermost first. It keeps nothing alive."""

    filename: str
    line: int
    layers: tuple[Layer, ...]
    model: int  # tells apart two outermost modules of one class

    def layer(self) -> str:
        """Such as "layer blocks.2.mlp.0 (Linear) of GPT"."""
        (_, model), (path, kind) = self.layers[0], self.layers[-1]
        return f"layer {path} ({kind}) of {model}" if path else model

    def __str__(self) -> str:
        return (f"in {self.layer()}, " if self.layers else "") + f"at {describe_line(self.filename, self.line)}"


class Locator(DispatchMode):
    """A dispatch mode that needs places: while one is on, each new node notes its own."""

    def locate(self) -> Place:
        """The place for a node that is being made."""
        return here()


def here() -> Place:
    """The place that this thread has reached."""
    modules, frame = _running(), user_frame()[0]
    known: list[tuple[Any, str]] = []  # in the order to search them: those that belong to the model come first
    layers: list[Layer] = []
    for module in modules:
        kind = type(module).__name__
        path = next((_joined(above, below) for owner, above in known if (below := _path(owner, module))), None)
        if path is None:  # the outermost, or one that is not registered, such as a slice of a Sequential
            path = _joined(layers[-1].path, f"<{kind}>") if layers else ""
            known.append((module, path))
        else:
            known.insert(0, (module, path))
        layers.append(Layer(path, kind))
    model = id(modules[0]) if modules and modules[0]._kinds else 0  # a loss layer may be made anew at each step
    return Place(frame.f_code.co_filename, frame.f_lineno, tuple(layers), model)


def _running() -> list[Any]:
    """The modules with a method on the stack, outermost first: `generate` counts as `forward` does."""
    modules: dict[int, Any] = {}
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_code.co_varnames[:1] == ("self",):
            owner = frame.f_locals.get("self")
            if hasattr(type(owner), "_call_with_hooks") and "_kinds" in vars(owner):  # Module is in a higher layer
                modules.pop(id(owner), None)
                modules[id(owner)] = owner
        frame = frame.f_back
    return list(modules.values())[::-1]


def _joined(above: str, below: str) -> str:
    return f"{above}.{below}" if above else below


def _path(owner: Any, module: Any) -> str | None:
    """The shortest way down from one module to another."""
    queue, seen = deque([(owner, "")]), {id(owner)}
    while queue:
        parent, path = queue.popleft()
        members = vars(parent)
        for name, kind in members.get("_kinds", {}).items():
            if kind == "module" and (child := members[name]) is not None and id(child) not in seen:
                if child is module:
                    return _joined(path, name)
                seen.add(id(child))
                queue.append((child, _joined(path, name)))
    return None


def add_line(error: Exception, line: str) -> None:
    """End the message of one of our errors with a line. Anyone else's keeps its message, and gets a note."""
    traceback = error.__traceback__
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    ours = traceback is not None and traceback.tb_frame.f_code.co_filename.startswith(PACKAGE)
    if ours and error.args == (str(error),):
        error.args = (f"{error}\n  {line}",)
    else:
        vars(error).setdefault("__notes__", []).append(f"  {line}")  # `add_note` fails on a frozen dataclass

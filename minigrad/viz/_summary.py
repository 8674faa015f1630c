"""A model's layers, shapes and parameters, from one forward pass that leaves no trace."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from .._base.pytree import flatten
from .._core import is_tensor
from .._debug.table import Table, few, in_bytes
from .._debug.undo import Undo
from ..nn import Module
from ..nn._members import dotted
from ..ops._random.draw import default_generator


class Row(NamedTuple):
    """One layer. The counts of parameters include those of the layers inside it."""

    path: str
    kind: str
    shapes: list[tuple[int, ...]]  # of the tensors that its first call returned
    calls: int
    parameters: int
    trainable: int


def summary(model: Module, /, *args: Any, depth: int | None = None, **kwargs: Any) -> Table:
    """A table of the layers down to `depth`, with the shapes that `model(*args, **kwargs)` gives and their parameters.

    The model runs once, in eval mode. Then its modes, attributes and tensors and the random stream are as before.
    """
    if not isinstance(model, Module):
        raise TypeError(f"summary: expected a Module, got {type(model).__name__}")
    if depth is not None and depth < 0:
        raise ValueError(f"summary: depth cannot be negative, got {depth}; pass None for every layer")
    calls: dict[Module, list[list[tuple[int, ...]]]] = {}  # in the order that the layers first ended

    def note(module: Module, _: Any, out: Any) -> None:
        calls.setdefault(module, []).append([x._array.shape for x in flatten(out)[0] if is_tensor(x)])

    with Undo() as undo:
        undo.remember([args, kwargs, model, default_generator])
        for module in model.modules():
            module.training = False  # so that batch norm takes a single sample. A user's `train` might do more.
            module.register_forward_hook(note)
        model(*args, **kwargs)

    rows, cells = [], [["layer", "type", "output", "parameters"]]
    turns = {module: turn for turn, module in enumerate(calls)}
    for level, path, module in _tree(model, "", 0, turns, set()):
        if depth is None or level <= depth:
            outputs, parameters = calls.get(module, []), list(module.parameters())
            count, trainable = _count(parameters), _count([p for p in parameters if p.requires_grad])
            rows.append(Row(path, type(module).__name__, outputs[0] if outputs else [], len(outputs), count, trainable))
            frozen = "" if trainable == count else f"({count - trainable:,} frozen) " if trainable else "(frozen) "
            name = "  " * level + (path or "(model)")
            cells.append([name, rows[-1].kind, _output(module, calls), f"{frozen}{count:,}" if count else ""])
    sizes = [in_bytes(sum(x.numel() * x.dtype.itemsize for x in xs)) for xs in (model.parameters(), model.buffers())]
    footer = f"{rows[0].parameters:,} parameters ({sizes[0]}), {rows[0].trainable:,} trainable; {sizes[1]} of buffers"
    return Table(rows, cells, 3, footer)


def _count(parameters: list[Any]) -> int:
    return sum(parameter.numel() for parameter in parameters)


def _output(module: Module, calls: dict[Module, list[list[tuple[int, ...]]]]) -> str:
    """What the column of outputs says of a module."""
    if module not in calls:
        layers = [inner for inner in module.modules() if type(inner).forward is not Module.forward]  # not containers
        return "not called" if layers and calls.keys().isdisjoint(layers) else ""
    first, *later = calls[module]
    text = few(list(map(str, first)))
    if any(shapes != first for shapes in later):
        text += " and others"
    return f"{text}, {len(later) + 1} calls" if later else text


def _tree(
    module: Module, path: str, level: int, turns: dict[Module, int], seen: set[Module]
) -> Iterator[tuple[int, str, Module]]:
    """Each layer once, before those inside it, which come in the order that they ran."""
    seen.add(module)
    yield level, path, module

    def first_turn(named: tuple[str, Module]) -> int:
        return min(turns.get(inner, len(turns)) for inner in named[1].modules())

    for name, child in sorted(module.named_children(), key=first_turn):
        if child not in seen:
            yield from _tree(child, dotted(path, name), level + 1, turns, seen)

"""Saves memory by computing part of a model again during backward.

The function is recorded as usual, and then its nodes let go of the arrays that they saved. The first of them that
backward reaches runs it again. The graph itself stays, so hooks, `autograd.grad` and higher derivatives just work.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from .._base.errors import GradientError
from .._core import Node, grad_mode, modes, node_of, runtime_scalars
from .._core.dispatch_modes import eagerly
from .._core.interpreters import outside
from .._core.modes import autocast_mode
from .._core.node import next_order
from .._tensor import Tensor
from ..ops._random.draw import default_generator

__all__ = ["checkpoint", "checkpoint_sequential"]

R = TypeVar("R")


def checkpoint(
    function: Callable[..., R], *args: Any, use_reentrant: bool | None = None, preserve_rng_state: bool = True,
    **kwargs: Any,
) -> R:  # fmt: skip
    """`function(*args, **kwargs)`, keeping for backward only its arguments and not what it computes on the way.

    It must compute the same when it is run again. With `preserve_rng_state`, dropout draws the same masks. Its other
    effects, such as BatchNorm's running averages, happen twice. `use_reentrant` is a hint.
    """
    if not modes.grad_enabled or modes.transforms:  # whose tensors would be gone by the second run
        return function(*args, **kwargs)
    segment = _Segment(functools.partial(function, *args, **kwargs), preserve_rng_state)
    segment.watch(_tensors([args, kwargs]))
    result, nodes, leaves = _record(segment.run)
    segment.watch(leaves)
    segment.outline = _outline(nodes)
    for place, node in enumerate(nodes):
        node.saved = _Dropped(segment, place, node.saved or [])  # type: ignore[assignment]
    return result


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]], segments: int, input: Any, use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:  # fmt: skip
    """Apply layers one after another, in `segments` parts. All but the last part are checkpointed."""
    layers = list(functions)
    if not 0 < segments <= len(layers):
        raise ValueError(f"checkpoint_sequential: cannot cut {len(layers)} layers into {segments} segments")
    size = len(layers) // segments
    last = size * (segments - 1)
    for start in range(0, last, size):
        input = checkpoint(_through, layers[start : start + size], input, preserve_rng_state=preserve_rng_state)
    return _through(layers[last:], input)


def _through(layers: Sequence[Callable[[Any], Any]], x: Any) -> Any:
    for layer in layers:
        x = layer(x)
    return x


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, Mapping | list | tuple):
        return [x for item in (value.values() if isinstance(value, Mapping) else value) for x in _tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def _record(run: Callable[[], R]) -> tuple[R, list[Node], list[Tensor]]:
    """The result, the nodes made for it that hold saved values, oldest first, and the leaves that it read."""
    with eagerly():  # a compiled function would record other nodes when it is replayed than when it was traced
        start, result = next_order(), run()
    stack, seen = [node_of(x) for x in _tensors(result)], set()
    nodes, leaves = [], []
    while stack:
        node = stack.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if node.op is None:
            leaves.append(node.owner() if node.owner else None)
        elif node.order < start:
            stack += node.parents
            if type(node.saved) is list and node.saved:  # not one that an inner checkpoint has dropped
                nodes.append(node)
    return result, sorted(nodes, key=lambda node: -node.order), [x for x in leaves if x is not None]


def _get_rng_key() -> tuple[int]:
    return (default_generator._key,)


def _set_rng_key(key: int) -> tuple[()]:
    default_generator._key = key
    return ()


def _outline(nodes: Sequence[Node]) -> list[Any]:
    return [(node.name(), node.shape, node.dtype, [entry[0] for entry in node.saved or ()]) for node in nodes]


class _Segment:
    """One checkpointed call. It holds none of its own nodes, so there is no cycle."""

    def __init__(self, run: Callable[[], Any], preserve_rng_state: bool) -> None:
        self.run, self.autocast = run, modes.autocast
        self.rng_state = runtime_scalars(_get_rng_key)[0] if preserve_rng_state else None
        self.outline: list[Any] = []
        self.watched: list[tuple[Any, int]] = []
        self.recomputed: dict[int, Any] = {}

    def watch(self, tensors: Iterable[Tensor]) -> None:
        self.watched += [(x._version, x._version.count) for x in tensors]

    def take(self, place: int) -> Any:
        """What one node saved. Each is handed over once, so that memory shrinks as backward goes on."""
        if place not in self.recomputed:
            self.recomputed = dict(enumerate(node.saved for node in self._run_again()))
        return self.recomputed.pop(place)

    def _run_again(self) -> list[Node]:
        if any(version.count != count for version, count in self.watched):
            raise GradientError(
                "checkpoint: an argument or a parameter of the function has been modified by an inplace operation, "
                "so it cannot be run again; write to a clone(), or use the out-of-place form"
            )
        (now,) = runtime_scalars(_get_rng_key)
        runtime_scalars(_set_rng_key, now if self.rng_state is None else self.rng_state)
        try:
            plain = outside(modes.transforms[0]) if modes.transforms else contextlib.nullcontext()
            with plain, grad_mode(True), autocast_mode(self.autocast):
                nodes = _record(self.run)[1]
        finally:
            runtime_scalars(_set_rng_key, now)
        if _outline(nodes) != self.outline:
            raise GradientError(
                "checkpoint: the function ran other ops, or on other shapes, when it was run again; do not change "
                "train(), eval(), requires_grad or anything else that it reads before backward"
            )
        return nodes


class _Dropped:
    """Replaces `Node.saved`. It keeps the first run's versions, so that a write since then is still noticed."""

    def __init__(self, segment: _Segment, place: int, saved: Sequence[Any]) -> None:
        self.segment, self.place = segment, place
        self.entries = [(slot, backend, version, count) for slot, _, backend, version, count in saved]

    def __iter__(self) -> Iterator[Any]:
        for (slot, *rest), fresh in zip(self.entries, self.segment.take(self.place)):
            yield slot, fresh[1], *rest

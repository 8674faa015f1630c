"""Saves memory by computing part of a model again during backward.

The function is recorded as usual, and then its nodes let go of the arrays that they saved. The first of them that
backward reaches runs it again. The graph itself stays, so hooks, `autograd.grad` and higher derivatives just work.
"""

from __future__ import annotations

import contextlib
import functools
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from .._base.dtypes import finfo
from .._base.errors import GradientError
from .._core import DispatchMode, Inputs, Node, Op, Version, grad_mode, modes, node_of, runtime_scalars, wrap
from .._core.interpreters import outside
from .._core.modes import autocast_mode
from .._core.node import next_order
from .._core.saved import give_copies, hold
from .._tensor import Tensor
from ..ops._random.draw import KeyTape
from ..ops._range import is_traced

__all__ = ["checkpoint", "checkpoint_sequential"]

R = TypeVar("R")

# Which elements of a result the two runs compare, modulo its size. A large prime keeps them off any one row or column.
_PLACES = np.arange(1024, dtype=np.int64) * 2654435761


def checkpoint(
    function: Callable[..., R], *args: Any, use_reentrant: bool | None = None, preserve_rng_state: bool = True,
    **kwargs: Any,
) -> R:  # fmt: skip
    """`function(*args, **kwargs)`, keeping for backward only its arguments and not what it computes on the way.

    Its second run sees tensors as the first did, and leaves them alone: batch norm counts the batch once. With
    `preserve_rng_state` it draws the same numbers too. Its effects on Python objects happen twice, and must not change
    what it computes: on the CPU, results that differ are an error. `use_reentrant` is a hint.
    """
    if not modes.grad_enabled or modes.transforms:  # whose tensors would be gone by the second run
        return function(*args, **kwargs)
    return _Segment(functools.partial(function, *args, **kwargs), preserve_rng_state).run_first()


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


def _record(run: Callable[[], R], mode: DispatchMode) -> tuple[R, list[Node]]:
    """The result, and the nodes made for it that hold saved values, oldest first."""
    with mode:  # under any mode a compiled function runs its own code, and so records the same nodes each time
        start, result = next_order(), run()
    stack, seen, nodes = [node_of(x) for x in _tensors(result)], set(), []
    while stack:
        node = stack.pop()
        if node is not None and node not in seen and node.order < start:
            seen.add(node)
            stack += node.parents
            if type(node.saved) is list and node.saved:  # not one that an inner checkpoint has dropped
                nodes.append(node)
    return result, sorted(nodes, key=lambda node: -node.order)


def _outline(nodes: Sequence[Node]) -> list[Any]:
    return [(node.name(), node.shape, node.dtype, [entry[0] for entry in node.saved or ()]) for node in nodes]


def _samples(result: Any) -> list[tuple[np.ndarray, float]]:
    """Some values of each result that has a gradient, with its dtype's precision. Reading a GPU's would stall it."""
    return [
        (x._array.flat[_PLACES % x.numel()].astype(np.float64), finfo(x.dtype).eps)
        for x in ([] if is_traced() else _tensors(result))
        if x.requires_grad and type(x._array) is np.ndarray and x.numel()
    ]


def _agree(first: tuple[np.ndarray, float], second: tuple[np.ndarray, float]) -> bool:
    """Whether two samples differ by no more than rounding, as with another number of threads, could explain."""
    values, eps = first
    slack = eps**0.5 * np.abs(values[np.isfinite(values)]).max(initial=0)
    return np.array_equal(values, second[0]) or np.allclose(values, second[0], 0, slack, equal_nan=True)


def _fields(x: Tensor) -> tuple[Any, ...]:
    return x._array, x._backend, x._version, x._node


def _set_fields(x: Tensor, fields: tuple[Any, ...]) -> None:
    x._array, x._backend, x._version, x._node = fields


class _Reads(DispatchMode):
    """The tensors from outside that a run used. It holds their first values as a node would: see `_core.saved`."""

    def __init__(self) -> None:
        self.fresh: set[Version] = set()  # not a WeakSet, whose callbacks would swallow a Ctrl-C
        self.fields: dict[Tensor, tuple[Any, ...]] = {}
        self.originals: dict[int, Tensor] = {}  # by the id of the array, in the order of `saved`
        self.saved: list[Any] = []

    def op(self, proceed: Callable[[], Any], op: Op, inputs: Inputs) -> Any:
        for x in inputs:
            if isinstance(x, Tensor) and x._version not in self.fresh:
                self._note(x)
        for x in inputs[: op.writes]:
            if x._version not in self.fresh:
                give_copies(self, x._version, {})
        result = proceed()
        if not (op.writes or op.is_view):
            self.fresh.update(x._version for x in (result if type(result) is tuple else [result]) if x is not None)
        return result

    def _note(self, x: Tensor) -> None:
        node_of(x)  # which parts a view from a base that has other memory now
        x = x._view.base if x._view else x
        self.fields.setdefault(x, _fields(x))
        if id(x._array) not in self.originals:
            self.originals[id(x._array)] = x.data
            self.saved.append((0, x._array, x._backend, x._version, x._version.count))
            hold(self)

    @contextlib.contextmanager
    def as_at_first(self) -> Iterator[None]:
        """Put the tensors back as the run found them for the length of a block, whose writes to them are undone."""
        changed = []
        for x, (_, array, backend, version, count) in zip(self.originals.values(), self.saved):
            if version.count != count:
                raise GradientError(
                    f"checkpoint: a tensor of shape {x.shape} that the function reads has been modified by an inplace "
                    "operation, so it cannot be run again; write to a clone(), or use the out-of-place form"
                )
            if version is not x._version:
                changed.append((x, wrap(array, backend, version), x.clone(), x._version.strict_count))
        with contextlib.ExitStack() as undo:
            for x, first, latest, strict_count in reversed(changed):  # where two overlap, the earlier copy is right
                undo.callback(_write_back, x, latest, strict_count)
                x.copy_(first)
            for x, fields in self.fields.items():
                undo.callback(_set_fields, x, _fields(x))
                _set_fields(x, fields)
            yield


def _write_back(x: Tensor, values: Tensor, strict_count: int) -> None:
    x.copy_(values)
    x._version.spared = x._version.count - strict_count  # the second run's writes have not happened


class _OtherStreams:
    """Python's and NumPy's global generators. They are shared with other threads, so only one that moved is touched."""

    def __init__(self) -> None:
        streams = (random.getstate, random.setstate), (_numpy_state, np.random.set_state)
        self.streams: list[Any] = [(read, write, read()) for read, write in streams]

    def forget_unused(self) -> None:
        self.streams = [(read, write, state) for read, write, state in self.streams if not _equal(read(), state)]

    @contextlib.contextmanager
    def as_at_first(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for read, write, state in self.streams:
                undo.callback(write, read())
                write(state)
            yield


def _numpy_state() -> dict[str, Any]:
    return np.random.get_state(legacy=False)


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_equal(a[key], b[key]) for key in a)
    return np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b


def _recomputation() -> tuple[()]:
    """A step with an effect, across which a trace does not reuse results."""
    return ()


class _Segment:
    """One checkpointed call. It holds none of its own nodes, so there is no cycle."""

    def __init__(self, function: Callable[[], Any], preserve_rng_state: bool) -> None:
        self.function, self.autocast, self.reads = function, modes.autocast, _Reads()
        self.keys = KeyTape() if preserve_rng_state else None
        self.streams = _OtherStreams() if preserve_rng_state else None
        self.outline: list[Any] = []
        self.samples: list[tuple[np.ndarray, float]] = []
        self.recomputed: dict[int, Node] = {}

    def _call(self, again: bool) -> Any:
        return self.keys.run(self.function, again) if self.keys else self.function()

    def run_first(self) -> Any:
        result, nodes = _record(functools.partial(self._call, again=False), self.reads)
        if self.streams:
            self.streams.forget_unused()
            self.samples = _samples(result)
        self.outline = _outline(nodes)
        for place, node in enumerate(nodes):
            node.saved = _Dropped(self, place, node.saved or [])  # type: ignore[assignment]
        return result

    def take(self, place: int) -> Any:
        """What one node saved. Each is handed over once, so that memory shrinks as backward goes on."""
        if place not in self.recomputed:
            self.recomputed = dict(enumerate(self._run_again()))
        return self.recomputed.pop(place).saved

    def _run_again(self) -> list[Node]:
        runtime_scalars(_recomputation)
        plain = outside(modes.transforms[0]) if modes.transforms else contextlib.nullcontext()
        streams = self.streams.as_at_first() if self.streams else contextlib.nullcontext()
        with plain, streams, self.reads.as_at_first(), grad_mode(True), autocast_mode(self.autocast):
            result, nodes = _record(functools.partial(self._call, again=True), DispatchMode())
            samples = _samples(result)
        if _outline(nodes) != self.outline:
            raise GradientError(
                "checkpoint: the function ran other ops, or on other shapes, when it was run again; do not change "
                "train(), eval() or anything else that it reads before backward"
            )
        if not all(map(_agree, self.samples, samples)):
            raise GradientError(
                "checkpoint: the function gave other values when it was run again, so its gradient would be wrong; "
                "draw noise from a minigrad.Generator or pass it in, and update buffers in place, not by assignment"
            )
        return nodes


class _Dropped:
    """Replaces `Node.saved`. It keeps the first run's versions, so that a write since then is still noticed."""

    def __init__(self, segment: _Segment, place: int, saved: Sequence[Any]) -> None:
        self.segment, self.place = segment, place
        self.versions = [(version, version and count - version.spared) for *_, version, count in saved]

    def __iter__(self) -> Iterator[Any]:
        for (version, count), fresh in zip(self.versions, self.segment.take(self.place)):
            yield (*fresh[:3], version, count) if version and version.strict_count != count else fresh

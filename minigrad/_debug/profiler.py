"""Times each op that a thread runs, and charges it to its layer."""

from __future__ import annotations

import json
import os
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple, Self

from .. import cuda
from .._base.interrupts import always_runs
from .._core import Inputs, Node, Op, Output, Version, is_tensor
from .._core.places import Layer, Locator, Place, here
from .table import Table, in_bytes

_OUTSIDE = "(no layer)"


class OpRow(NamedTuple):
    """The totals of an op or a layer. Times are in seconds, and memory is the bytes of all the new tensors."""

    name: str
    forward_calls: int
    forward_time: float
    forward_memory: int
    backward_calls: int
    backward_time: float
    backward_memory: int


_ORDERS: dict[str, Callable[[OpRow], float]] = {
    "time": lambda row: row.forward_time + row.backward_time,
    "memory": lambda row: row.forward_memory + row.backward_memory,
    "calls": lambda row: row.forward_calls + row.backward_calls,
}


@dataclass(slots=True)
class _Event:
    """One op, or one node's backward rule with the ops inside it."""

    name: str
    backward: bool
    place: Place | None
    shapes: list[Any]
    nested: bool = False
    start: float = 0
    end: float = 0
    memory: int = 0
    alive: int = 0  # bytes, when it ended


class _ProfileMode(Locator):
    """Its clock stands still during its own bookkeeping, so that a backward rule is not charged for that."""

    def __init__(self) -> None:
        self.events: list[_Event] = []
        self.open: list[_Event] = []
        self.gpus: set[Any] = set()
        self.sizes: dict[weakref.ref[Version], int] = {}  # a version lives as long as anything holds its memory
        self.alive = self.peak = 0
        self.origin = perf_counter()

    def locate(self) -> Place:
        # Looking again would be timed. This also charges a second derivative to the layer of the first.
        return (self.open and self.open[0].place) or here()

    def op(self, proceed: Callable[[], Any], op: Op, inputs: Inputs) -> Any:
        paused = perf_counter()
        tensors = [x for x in inputs if is_tensor(x)]
        event = _Event(op.name, False, None if self.open else here(), [x._array.shape for x in tensors])
        backends = [op.backend, *[x._backend for x in tensors]]
        return self.timed(proceed, event, backends, paused, allocates=not (op.is_view or op.writes))

    def backward(self, proceed: Callable[[], Any], node: Node) -> Any:
        if node.op is None or type(node.op) is Output:  # it only hands its gradient to its op's node
            return proceed()
        event = _Event(node.op.name, True, getattr(node, "place", None), [node.shape])
        return self.timed(proceed, event, [node.backend], perf_counter(), allocates=False)

    def timed(
        self, proceed: Callable[[], Any], event: _Event, backends: Sequence[Any], paused: float, allocates: bool
    ) -> Any:
        """Run one event. A GPU is waited for on both sides, or its work would be charged to some later op."""
        self.gpus.update(backend.device for backend in backends if backend and backend.device.type == "cuda")
        self.wait()
        event.nested = bool(self.open)
        self.events.append(event)
        self.open.append(event)
        event.start = paused - self.origin
        self.origin += perf_counter() - paused
        try:
            result = proceed()
            self.wait()
        finally:
            paused = perf_counter()
            event.end = paused - self.origin
            self.open.pop()
        if allocates:
            for x in filter(is_tensor, result if isinstance(result, tuple) else [result]):
                self.sizes[weakref.ref(x._version, self.freed)] = size = x._array.size * x._array.itemsize
                event.memory += size
            self.alive += event.memory
            self.peak = max(self.peak, self.alive)
        if self.open:
            self.open[-1].memory += event.memory
        event.alive = self.alive
        self.origin += perf_counter() - paused
        return result

    def wait(self) -> None:
        """Until every GPU seen so far is idle."""
        for device in self.gpus:
            cuda.synchronize(device)

    def freed(self, reference: weakref.ref[Version]) -> None:
        """Called when some memory's last user goes."""
        self.alive -= self.sizes.pop(reference, 0)


class profile:
    """Measures the time and memory of every op that this thread runs within a `with` block, forward and backward.

        with minigrad.profile() as prof:
            model(x).sum().backward()
        print(prof.table(by="layer"))

    It waits for a GPU after each op, so that the times are those of the work and not of its launch.
    """

    def __init__(self) -> None:
        self._recorder, self._running = _ProfileMode(), False

    def __enter__(self) -> Self:
        if self._running:
            raise RuntimeError("profile: this one is running already; make another with minigrad.profile()")
        self._recorder.__enter__()
        self._running = True
        return self

    @always_runs
    def __exit__(self, *exception: object) -> None:
        self._recorder.__exit__()
        self._running = False

    @property
    def peak_memory(self) -> int:
        """The most bytes that the tensors made within the block held at one time."""
        return self._recorder.peak

    def table(self, by: str = "op", sort_by: str | None = None, row_limit: int | None = None) -> Table:
        """Calls, time and memory `by` "op" or "layer". A layer's figures include those of the layers inside it.

        `sort_by` is "time", "memory" or "calls". By default ops go by time, and layers in the order that they ran.
        """
        if by not in ("op", "layer"):
            raise ValueError(f"table: by must be 'op' or 'layer', got {by!r}")
        if sort_by is not None and sort_by not in _ORDERS:
            raise ValueError(f"table: sort_by must be one of {', '.join(map(repr, _ORDERS))}, got {sort_by!r}")
        if row_limit is not None and row_limit < 0:
            raise ValueError(f"table: row_limit cannot be negative, got {row_limit}; pass None for every row")
        totals: dict[tuple[str, ...], list[Any]] = defaultdict(lambda: [0] * 6)
        elapsed = 0.0
        for event, layers in self._with_layers():
            elapsed += event.end - event.start
            for key in [(event.name,)] if by == "op" else [layers[: i + 1] for i in range(len(layers))] or [()]:
                for column, amount in enumerate([1, event.end - event.start, event.memory], 3 * event.backward):
                    totals[key][column] += amount
        first = {key: index for index, key in enumerate(totals)}
        rows = {key: OpRow(key[-1] if key else _OUTSIDE, *numbers) for key, numbers in totals.items()}
        if in_tree := by == "layer" and sort_by is None:
            keys = sorted(rows, key=lambda key: (not key, [first[key[: i + 1]] for i in range(len(key))]))
        else:
            keys = sorted(rows, key=lambda key: -_ORDERS[sort_by or "time"](rows[key]))
        count = "calls" if by == "op" else "ops"
        cells = [[by, "share", "forward", count, "memory", "backward", count, "memory"]]
        for key in keys[:row_limit]:
            row = rows[key]
            indent = "  " * (len(key) - 1) if in_tree else ""
            forward = _cells(row.forward_calls, row.forward_time, row.forward_memory)
            backward = _cells(row.backward_calls, row.backward_time, row.backward_memory)
            cells.append([indent + row.name, f"{_ORDERS['time'](row) / (elapsed or 1):.1%}", *forward, *backward])
        footer = f"{elapsed * 1e3:.3f} ms in ops, peak memory {in_bytes(self.peak_memory)}"
        if row_limit is not None and len(keys) > row_limit:
            footer += f", {len(keys) - row_limit} more rows"
        return Table([rows[key] for key in keys[:row_limit]], cells, 1, footer)

    def _with_layers(self) -> Iterator[tuple[_Event, tuple[str, ...]]]:
        """Each outermost event, with the titles of its layers."""
        models: dict[str, dict[int, int]] = defaultdict(dict)
        for event in self._recorder.events:
            if event.nested:
                continue
            if not (event.place and event.place.layers):
                yield event, ()
                continue
            (_, kind), *layers = event.place.layers
            number = models[kind].setdefault(event.place.model, len(models[kind]) + 1)
            yield event, (f"{kind} #{number}" if number > 1 else kind, *map(_title, layers))

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the ops, the layers around them and the memory in use as JSON, for Perfetto or chrome://tracing."""
        trace: list[dict[str, Any]] = []

        def add(event: _Event, name: str, category: str, **details: Any) -> dict[str, Any]:
            start, end = round(event.start * 1e6), round(event.end * 1e6)  # whole, so that spans nest exactly
            trace.append({
                "name": name, "cat": category, "ph": "X", "ts": start, "dur": end - start, "pid": 0, "tid": 0,
                "args": details,
            })  # fmt: skip
            return trace[-1]

        spans: dict[tuple[Any, ...], dict[str, Any]] = {}  # of the layers that the last event was in
        for event, layers in self._with_layers():
            keys: list[tuple[Any, ...]] = [(event.backward, *layers[: i + 1]) for i in range(len(layers))]
            spans = {key: spans.get(key) or add(event, key[-1], "layer") for key in keys}
            for span in spans.values():
                span["dur"] = round(event.end * 1e6) - span["ts"]
        for event in self._recorder.events:
            line = {"line": f"{event.place.filename}:{event.place.line}"} if event.place else {}
            name, category = (f"{event.name} backward", "backward") if event.backward else (event.name, "op")
            add(event, name, category, shapes=event.shapes, bytes=event.memory, **line)
            end = round(event.end * 1e6)
            trace.append({"name": "memory", "ph": "C", "ts": end, "pid": 0, "args": {"bytes": event.alive}})
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": trace, "displayTimeUnit": "ms"}, file)

    def __repr__(self) -> str:
        return f"{self.table('op')}\n\n{self.table('layer')}"

    def _repr_html_(self) -> str:
        return self.table("op")._repr_html_() + self.table("layer")._repr_html_()


def _title(layer: Layer) -> str:
    return f"{layer.path} ({layer.kind})"


def _cells(calls: int, seconds: float, memory: int) -> list[str]:
    return [f"{seconds * 1e3:.3f} ms", str(calls), in_bytes(memory)] if calls else [""] * 3

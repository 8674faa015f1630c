"""Decides which nodes of a big graph share a box.

The nodes stand in the order in which they ran, and a box is a run of neighbours, so that folding makes no cycle.
A node does not know its layer. That is inferred from the names of the parameters which it and its neighbours read.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from .._core import Node, Output

Path = tuple[str, ...]


@dataclass(eq=False)
class Part:
    """A run of nodes: a layer, or with a `title` a stretch that stays shut. It is one box unless it has `parts`."""

    nodes: Sequence[Node]
    path: Path = ()
    title: str = ""
    parts: list[Part] = field(default_factory=list)

    def boxes(self) -> Iterator[Part]:
        """The parts, at any depth, that are drawn as one box."""
        if not self.parts:
            yield self
        for part in self.parts:
            yield from part.boxes()


def source(node: Node) -> Node:
    """The node that is drawn: an op with several outputs stands for them all."""
    return node.parents[0] or node if type(node.op) is Output else node


def parents(node: Node) -> list[Node]:
    """The drawn nodes of the inputs."""
    return [source(parent) for parent in node.parents if parent is not None]


def in_order(roots: Sequence[Node]) -> list[Node]:
    """The ops under `roots` from the oldest, with each leaf just before its first reader."""
    stack = list(map(source, roots))
    seen = set(stack)
    while stack:
        fresh = set(parents(stack.pop())) - seen
        seen |= fresh
        stack += fresh
    ops = sorted((node for node in seen if node.op is not None), key=lambda node: -node.order)
    return list(dict.fromkeys([node for op in ops for node in (*parents(op), op)] + list(map(source, roots))))


def _common(a: Path, b: Path) -> Path:
    return tuple(x for x, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(a, b)))


def _layers(nodes: Sequence[Node], owners: Mapping[Node, Path]) -> dict[Node, Path]:
    """The path of the layer that each node most likely ran in, given those of the parameters."""
    paths: dict[Node, Path] = {}
    read: set[tuple[Node | None, Path]] = set()  # each node, with every layer that has read it. None is for data.
    between: list[Node] = []
    before: Path = ()
    unread = dict(owners)  # a tied weight says nothing of its second reader

    def settle(node: Node, path: Path) -> None:
        paths[node] = path
        for parent in node.parents:
            if parent and parent in owners:
                paths.setdefault(parent, path)
            read.update((parent, path[:length]) for length in range(len(path) + 1))

    def closed_by(node: Node, last: Path, depth: int) -> Path | None:
        """The block around the layer `last`, and below `depth`, whose input `node` adds to its result."""
        for x in node.parents if node.op and node.op.name == "add" else ():
            origin = paths.get(x, ()) if x else ()
            common = _common(origin, last)
            block = last[: max(depth + 1, len(common) + (common != origin))]
            if block != last and (x, block) in read:
                return block
        return None

    for node in [*(node for node in nodes if node.op is not None), None]:
        own = [unread.pop(parent) for parent in parents(node) if parent in unread] if node else [()]
        if node and not own:
            between.append(node)
            continue
        # Ops with no parameter belong to what their neighbours share, but a residual sum stays with its block.
        shared = _common(before, own[0])
        for index, other in enumerate(between):
            block = closed_by(other, before, len(shared)) if index < 3 else None
            for member in between[: index + 1] if block else [other]:
                settle(member, block or shared)
        if node:
            settle(node, own[0])
        between, before = [], own[0]
    return paths


def _opened(part: Part, paths: Mapping[Node, Path]) -> Iterator[Part]:
    """The layers directly inside one, and its own nodes."""
    depth = len(part.path)
    for path, run in itertools.groupby(part.nodes, lambda node: paths.get(node, ())[: depth + 1]):
        nodes = list(run)
        yield from [Part(nodes, path)] if len(path) > depth else [Part([node]) for node in nodes]


def _without_repeats(parts: Sequence[Part]) -> Iterator[Part]:
    """Of neighbouring blocks with the same ops and shapes, the first, and one shut box for the rest."""

    def outline(part: Part) -> object:
        ops = [(node.op.name, node.shape) for node in part.nodes if node.op]
        return ops if len(ops) > 1 else part

    for _, (first, *rest) in itertools.groupby(parts, outline):
        yield first
        if rest:
            names = [".".join(part.path) for part in rest]
            title = f"{names[0]} to {names[-1]}" if len(rest) > 1 else names[0]
            yield Part([node for part in rest for node in part.nodes], title=title)


def fold(nodes: Sequence[Node], owners: Mapping[Node, Path], limit: int) -> Part:
    """At most `limit` boxes. Outer layers are opened before inner ones, and earlier ones before later ones."""
    if owners:  # a model's inputs go first, so that they cut no layer in two
        nodes = sorted(nodes, key=lambda node: node.op is not None or node in owners)
    paths, whole = _layers(nodes, owners), Part(nodes, title=f"{len(nodes):,} nodes")
    queue, room = deque([whole]), limit - 1
    while queue:
        part = queue.popleft()
        parts = list(_opened(part, paths))
        if len(nodes) > limit:
            parts = list(_without_repeats(parts))
        if len(parts) > room + 1:
            if 2 * len(part.nodes) < len(nodes) or room < 2:
                continue
            kept = min(room // 2, 12)  # most of the graph is in here, so show its two ends
            middle = [node for inner in parts[kept:-kept] for node in inner.nodes]
            parts = [*parts[:kept], Part(middle, title=f"{len(middle):,} more nodes"), *parts[-kept:]]
        part.parts, room = parts, room + 1 - len(parts)
        queue += [inner for inner in parts if inner.path]
    return whole

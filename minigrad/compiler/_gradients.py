"""Keeps the results of a replay differentiable.

The traced graph is cut into *regions*, whose nodes are reached from the same results. Each region's backward pass is
traced too, and is one node in a replay. So any result can be left unused, hooked or differentiated on its own, as in
eager, and what several results share is still worked out once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from .._base.dtypes import BY_NUMPY
from .._base.errors import GradientError
from .._core import OUT, Grads, Inputs, Needs, Node, Op, Output, grad_mode, modes, node_of, record, wrap
from .._core.engine import BackwardPass
from .._core.node import next_order
from .._tensor import Tensor
from ..backends._program import Program, Storage, Var, variables
from ..ops._conversion import clone, contiguous, contiguous_format
from ..ops._creation import filled
from ._build import Executable
from ._trace import Trace

Again = Callable[[], Sequence[Tensor]]  # calls the function eagerly, and gives its differentiable results


class _Region(BackwardPass):
    """A backward pass from `entries` to `exits`, which are outside. Their hooks are for the walk around this one."""

    def __init__(self) -> None:
        self.nodes, self.entries, self.exits = list[Node](), list[Node](), list[Node]()

    def gradients(self, seeds: Sequence[Tensor], create_graph: bool) -> list[Tensor | None]:
        """Of each exit. The graph is kept."""
        super().__init__(set(self.exits), create_graph, retain_graph=True)
        found = self.run(self.entries, seeds) if self.exits else {}
        return [found.get(node) for node in self.exits]

    def step(self, node: Node, op: Op, grad: Any, needs: Needs) -> None:
        if node not in (self.targets or ()):
            super().step(node, op, grad, needs)

    def call_hooks(self, node: Node, grad: Tensor) -> Tensor:
        return grad


def _regions(results: Sequence[Tensor], is_outside: Callable[[Node], bool]) -> list[_Region]:
    """The regions under some results. Each one's exits are outside, or are entries of regions before it."""
    roots: list[Any] = [node_of(x) for x in results]
    seen, stack = set(roots), list(roots)
    while stack:
        for parent in stack.pop().parents:
            if parent is not None and parent not in seen and not is_outside(parent):
                seen.add(parent)
                stack.append(parent)
    nodes = sorted(seen, key=attrgetter("order"))  # each before its parents
    reach = dict.fromkeys(nodes, 0) | {root: 1 << i for i, root in enumerate(roots)}  # a bit for each result
    for node in nodes:
        for parent in seen.intersection(node.parents):
            reach[parent] |= reach[node]
    regions = {bits: _Region() for bits in sorted({*reach.values()}, key=lambda bits: (-bits.bit_count(), bits))}
    # An op's several outputs stay with it.
    home = {x: regions[reach.get(x.parents[0], reach[x]) if type(x.op) is Output else reach[x]] for x in nodes}
    crossings = [(node, x) for node in nodes for x in node.parents if x is not None and home.get(x) is not home[node]]
    entries = {*roots, *[parent for _, parent in crossings]}
    for node in nodes:
        home[node].nodes.append(node)
        home[node].entries += [node] * (node in entries)
    for region, parent in dict.fromkeys((home[node], parent) for node, parent in crossings):
        region.exits.append(parent)
    return [region for region in regions.values() if region.nodes]


class Backward:
    """The traced backward passes of a call's differentiable results. `given` has the place of each input's node."""

    def __init__(self, trace: Trace, results: Sequence[Tensor], given: dict[Any, int], capture: bool | None) -> None:
        regions = _regions(results, lambda node: node in given or node.order > trace.start)
        entries = {node: i for i, node in enumerate(node for region in regions for node in region.entries)}
        self.results = [entries[node_of(x)] for x in results]  # type: ignore[index]
        self.passes = [_Pass(trace, region, capture) for region in regions]
        # Each exit is another region's entry, an input's node, or the same node in every call.
        self.exits = [
            [(entries.get(x), given.get(x), None if x in entries or x in given else x) for x in region.exits]
            for region in regions
        ]
        self.saved = list(dict.fromkeys(x for one in self.passes for x in one.saved))
        freed = {x for region, one in zip(regions, self.passes) if one.executable is None for x in region.entries}
        self.is_freed = [node_of(x) in freed for x in results]

    def attach(self, results: Sequence[Tensor], inputs: Sequence[Any], memory: Sequence[Any], again: Again) -> None:
        """Give a replay's results their nodes. `memory` has the value and the version of each of `saved`."""
        saved, nodes = dict(zip(self.saved, memory)), list[Any]()
        for index, (one, exits) in enumerate(zip(self.passes, self.exits)):
            parents: list[Any] = [
                nodes[entry] if entry is not None else node if place is None else node_of(inputs[place])
                for entry, place, node in exits
            ]
            nodes += one.attach(parents, saved, functools.partial(_eagerly, again, index))
        for x, entry in zip(results, self.results):
            x._node = nodes[entry]


def _eagerly(again: Again, index: int, seeds: Sequence[Tensor]) -> Grads:
    """A region's gradients from a new eager run, so that they have derivatives themselves."""
    start, create_graph = next_order(), modes.grad_enabled
    with grad_mode(True):
        results = again()
    return _regions(results, lambda node: node.order > start)[index].gradients(seeds, create_graph)


class _Pass(Op):
    """One region, as the graph of a replay sees it."""

    name = "compiled"

    def __init__(self, trace: Trace, region: _Region, capture: bool | None) -> None:
        self.entries = [(SimpleNamespace(shape=x.shape, dtype=x.dtype), x.backend) for x in region.entries]
        self.exits = [x.backend for x in region.exits]
        self.differentiable = len(self.entries)
        self.saved: list[Var] = []  # of the forward program
        self.executable: Executable | None = None
        self.error = "backward: the compiled function has already run backward itself, and freed what it saved"
        if all(node.saved is not None for node in region.nodes):
            _check_replayable(trace, region.nodes)
            forward, trace.steps, trace.rehearsing = trace.steps, [], True
            try:
                self._rehearse(trace, region, capture)
            except GradientError as error:  # eager would fail here too, and only if asked
                self.error = str(error)
            finally:
                trace.steps, trace.rehearsing = forward, False

    def _zeros(self, entry: int) -> Tensor:
        like, backend = self.entries[entry]
        return filled(like.shape, 0, BY_NUMPY[like.dtype], backend)

    def _rehearse(self, trace: Trace, region: _Region, capture: bool | None) -> None:
        seeds, outputs = [*map(self._zeros, range(len(self.entries)))], list[Storage]()
        with trace, grad_mode(False):
            grads = region.gradients(seeds, create_graph=False)
            self.reached = [grad is not None for grad in grads]
            for grad in [grad for grad in grads if grad is not None]:
                ref = trace.ref(grad)  # each needs memory of its own, which a `.grad` can adopt
                if ref.storage.outside or ref != ref.storage.whole or ref.storage in outputs:
                    ref = trace.ref(clone(grad, memory_format=contiguous_format))
                outputs.append(ref.storage)
        given = [trace.ref(seed).storage for seed in seeds]
        self.executable = executable = Executable(Program(trace.steps, given, {}, outputs), capture)
        steps = executable.program.steps
        own: Collection[Var] = {*given, *[x for step in steps for x in variables(step.outputs)]}
        self.saved = list(dict.fromkeys(x for step in steps for x in variables(step.inputs) if x not in own))
        executable.program = executable.program._replace(inputs=[*given, *self.saved])

    def attach(self, parents: Sequence[Node], memory: dict[Var, Any], eagerly: Any) -> list[Any]:
        """Make the region's node for one replay, and return those of its entries."""
        outs: list[Any] = [wrap(*entry) for entry in self.entries]
        record(self, (), parents, outs)
        node = outs[0]._node if len(outs) == 1 else outs[0]._node.parents[0]
        kept = []
        for x in self.saved:
            value, version = memory[x]
            kept.append((value, x.backend, version, version.count) if type(x) is Storage else (value, None, None, 0))
        kept.append((eagerly, None, None, 0))  # it holds the arguments, and so goes when the rest does
        node.outputs += [None] * len(kept)  # as by-products, which `vjp` finds in `out`
        node.saved = [(OUT - i, *entry) for i, entry in enumerate(kept, len(outs))]
        return [out._node for out in outs]

    def vjp(self, grad: Any, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        if self.executable is None:
            raise GradientError(self.error)
        seeds = [self._zeros(i) if g is None else g for i, g in enumerate(grad if type(grad) is list else [grad])]
        *saved, eagerly = out[len(seeds) :]
        if modes.grad_enabled or modes.transforms:
            return eagerly(seeds)
        values = [contiguous(seed)._array for seed in seeds] + [getattr(x, "_array", x) for x in saved]
        arrays = iter(self.executable.replay.run(values))
        return [wrap(next(arrays), backend) if reached else None for backend, reached in zip(self.exits, self.reached)]


def _check_replayable(trace: Trace, nodes: Sequence[Any]) -> None:
    for node in nodes:
        if node.hooks or (node.op and node.owner):
            trace.refuse("a hook or retain_grad() that waits for a later backward", "set it on a result, outside")
        if node.op and node.op.runs_user_code and not node.op.function.__module__.startswith("minigrad."):
            trace.refuse(f"{node.op.name}.backward after the call has ended", "call backward() inside the function")

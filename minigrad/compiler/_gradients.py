"""Keeps the results of a replay differentiable.

The traced autograd graph is cut into *regions*: sets of nodes that lead to the same results. Each region's backward
pass is traced too, and is one node in a replay. So any result can be left unused, hooked or differentiated on its own,
as in eager, and the work that several results share is still done once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, NamedTuple

from .._base.dtypes import BY_NUMPY
from .._base.errors import GradientError
from .._core import OUT, Grads, Inputs, Needs, Node, Op, Output, grad_mode, modes, node_of, record, wrap
from .._core.engine import BackwardPass
from .._core.node import next_order
from .._tensor import Tensor
from ..backends._program import Program, Storage, Var, variables
from ..ops._conversion import clone, contiguous, contiguous_format
from ..ops._creation import filled
from ..ops._planning.trace import Trace
from ._build import Executable

Rerun = Callable[[], Mapping[int, Tensor]]  # calls the function eagerly, and gives its new tensors by position


class _Region(NamedTuple):
    """Gradients come in at `entries`, which are among its nodes, and leave at `exits`, which are not."""

    nodes: list[Node]
    entries: list[Node]
    exits: list[Node]

    def gradients(self, seeds: Sequence[Tensor], create_graph: bool) -> list[Tensor | None]:
        """The gradient of each exit, from those of the entries. The graph is kept."""
        backward = _RegionPass(set(self.exits), create_graph, retain_graph=True)
        found = backward.run(self.entries, seeds) if self.exits else {}
        return [found.get(node) for node in self.exits]


class _RegionPass(BackwardPass):
    """A backward pass that stops at its targets, and leaves hooks to the pass that it runs inside."""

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

    masks = dict.fromkeys(nodes, 0) | {root: 1 << i for i, root in enumerate(roots)}  # bit i: it leads to result i
    for node in nodes:
        for parent in seen.intersection(node.parents):
            masks[parent] |= masks[node]
    most_shared_first = sorted(set(masks.values()), key=lambda mask: (-mask.bit_count(), mask))
    regions = {mask: _Region([], [], []) for mask in most_shared_first}
    region_of = {}
    for node in nodes:
        source = node.parents[0] if type(node.op) is Output else node  # an op's several outputs stay with it
        region_of[node] = regions[masks.get(source, masks[node])]

    entries = set(roots)
    for node in nodes:
        region = region_of[node]
        region.nodes.append(node)
        if node in entries:
            region.entries.append(node)
        for parent in node.parents:
            if parent is not None and region_of.get(parent) is not region:
                entries.add(parent)
                region.exits.append(parent)
    return [x._replace(exits=list(dict.fromkeys(x.exits))) for x in regions.values() if x.nodes]


class CompiledBackward:
    """The traced backward passes of the `new` tensors that a call made. `inputs` has its tensor inputs by position."""

    def __init__(self, trace: Trace, new: Sequence[Tensor], inputs: Mapping[int, Tensor], capture: bool | None) -> None:
        results = {i: x for i, x in enumerate(new) if x.requires_grad}
        input_nodes = {node_of(x): i for i, x in inputs.items() if x.requires_grad}
        regions = _regions(list(results.values()), lambda node: node in input_nodes or node.order > trace.start)
        self.ops = [_RegionOp(trace, region, capture) for region in regions]
        self.saved = list(dict.fromkeys(x for op in self.ops for x in op.saved))

        # A replay lists its nodes: those that are the same in every call, its inputs', and each region's entries.
        entries = dict.fromkeys(x for region in regions for x in region.entries)
        outside = dict.fromkeys(x for region in regions for x in region.exits if x not in entries)
        self.fixed_nodes = [x for x in outside if x not in input_nodes]
        from_inputs = [x for x in outside if x in input_nodes]
        self.input_positions = [input_nodes[x] for x in from_inputs]
        index: dict[Any, int] = {x: i for i, x in enumerate([*self.fixed_nodes, *from_inputs, *entries])}
        self.exits = [[index[x] for x in region.exits] for region in regions]
        self.result_nodes = {i: index[node_of(x)] for i, x in results.items()}

        # A later write to a result that shares memory would have to enter the history of the other tensor too.
        freed = {x for region, op in zip(regions, self.ops) if op.executable is None for x in region.entries}
        refs = [trace.ref(x) for x in new]
        for i, x in results.items():
            shared = refs[i].storage.outside or any(refs[i].overlaps(ref) for j, ref in enumerate(refs) if j != i)
            if x.is_leaf or (shared and node_of(x) not in freed):
                what = "a result that requires grad and is a new leaf, or shares memory with an input or another result"
                trace.refuse(what, "return its detach() or its clone()")

    def attach(self, new: Sequence[Tensor], inputs: Sequence[Any], memory: Sequence[Any], rerun: Rerun) -> None:
        """Give a replay's new tensors their nodes. `memory` has the value and the version of each of `saved`."""
        saved = dict(zip(self.saved, memory))
        nodes: list[Any] = self.fixed_nodes + [node_of(inputs[i]) for i in self.input_positions]
        for region, (op, exits) in enumerate(zip(self.ops, self.exits)):
            eager_vjp = functools.partial(self._eager_vjp, rerun, region)
            nodes += op.attach([nodes[i] for i in exits], saved, eager_vjp)
        for position, i in self.result_nodes.items():
            new[position]._node = nodes[i]

    def _eager_vjp(self, rerun: Rerun, region: int, seeds: Sequence[Tensor]) -> Grads:
        """A region's gradients from a new eager run, so that they have derivatives themselves."""
        start, create_graph = next_order(), modes.grad_enabled
        with grad_mode(True):
            new = rerun()
        regions = _regions([new[i] for i in self.result_nodes], lambda node: node.order > start)
        return regions[region].gradients(seeds, create_graph)


class _RegionOp(Op):
    """One region as a single op in the graph of a replay. Its `vjp` replays the region's backward pass."""

    name = "compiled"

    def __init__(self, trace: Trace, region: _Region, capture: bool | None) -> None:
        self.entries = [(SimpleNamespace(shape=x.shape, dtype=x.dtype), x.backend) for x in region.entries]  # fakes
        self.exit_backends = [x.backend for x in region.exits]
        self.differentiable = len(self.entries)
        self.saved: list[Var] = []  # what the backward program reads of the forward one
        self.executable: Executable | None = None  # without one, `vjp` raises `error`
        self.error = "backward: the compiled function has already run backward itself, and freed what it saved"
        if all(node.saved is not None for node in region.nodes):
            _check_replayable(trace, region.nodes)
            try:
                self._trace_vjp(trace, region, capture)
            except GradientError as error:  # eager would raise this too, but only in a call of backward
                self.error = str(error)

    def _zeros(self, entry: int) -> Tensor:
        fake, backend = self.entries[entry]
        return filled(fake.shape, 0, BY_NUMPY[fake.dtype], backend)

    def _trace_vjp(self, trace: Trace, region: _Region, capture: bool | None) -> None:
        seeds = [self._zeros(i) for i in range(len(self.entries))]
        outputs: list[Storage] = []
        with trace.dry_run() as steps, grad_mode(False):
            grads = region.gradients(seeds, create_graph=False)
            self.has_grad = [grad is not None for grad in grads]
            for grad in [grad for grad in grads if grad is not None]:
                ref = trace.ref(grad)  # each needs memory of its own, which a `.grad` can adopt
                if ref.storage.outside or ref != ref.storage.whole or ref.storage in outputs:
                    ref = trace.ref(clone(grad, memory_format=contiguous_format))
                outputs.append(ref.storage)
        seed_storages = [trace.ref(seed).storage for seed in seeds]
        self.executable = Executable(Program(steps, seed_storages, {}, outputs), capture)
        # Only the steps that are left after simplifying decide what must be saved.
        program = self.executable.program
        defined = {*seed_storages, *[x for step in program.steps for x in variables(step.outputs)]}
        read = dict.fromkeys(x for step in program.steps for x in variables(step.inputs))
        self.saved = [x for x in read if x not in defined]
        self.executable.program = program._replace(inputs=[*seed_storages, *self.saved])

    def attach(self, parents: Sequence[Node], memory: dict[Var, Any], eager_vjp: Any) -> list[Any]:
        """Make the region's node for one replay, and return the nodes of its entries."""
        outs: list[Any] = [wrap(fake, backend) for fake, backend in self.entries]
        record(self, (), parents, outs)
        node = outs[0]._node if len(outs) == 1 else outs[0]._node.parents[0]
        # Save them as extra outputs, so that the engine checks their versions, hands them to `vjp` and frees them.
        saved = []
        for x in self.saved:
            value, version = memory[x]
            saved.append((value, x.backend, version, version.count) if type(x) is Storage else (value, None, None, 0))
        saved.append((eager_vjp, None, None, 0))  # it holds the call's arguments, so it must be freed with the rest
        node.outputs += [None] * len(saved)
        node.saved = [(OUT - i, *entry) for i, entry in enumerate(saved, start=len(outs))]
        return [out._node for out in outs]

    def vjp(self, grad: Any, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        if self.executable is None:
            raise GradientError(self.error)
        seeds = [self._zeros(i) if g is None else g for i, g in enumerate(grad if type(grad) is list else [grad])]
        *saved, eager_vjp = out[len(seeds) :]
        if modes.grad_enabled or modes.transforms:
            return eager_vjp(seeds)
        values = [contiguous(seed)._array for seed in seeds] + [getattr(x, "_array", x) for x in saved]
        arrays = iter(self.executable.replay.run(values))
        return [wrap(next(arrays), backend) if has else None for backend, has in zip(self.exit_backends, self.has_grad)]


def _check_replayable(trace: Trace, nodes: Sequence[Any]) -> None:
    for node in nodes:
        if node.hooks or (node.op and node.owner):
            trace.refuse("a hook or retain_grad() that waits for a later backward", "set it on a result, outside")
        if node.op and node.op.runs_user_code and not node.op.function.__module__.startswith("minigrad."):
            trace.refuse(f"{node.op.name}.backward after the call has ended", "call backward() inside the function")

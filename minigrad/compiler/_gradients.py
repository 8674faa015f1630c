"""Keeps the results of a replay differentiable: their backward pass is traced too, and hangs from one node."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from .._engine import Walk
from .._errors import GradientError
from .._graph import OUT, Grads, Inputs, Needs, Node, Op, Version, grad_mode, modes, node_of, record, wrap
from .._tensor import Tensor
from ..backends._program import Program, Step, Storage, Variable, variables
from ..ops._convert import clone, contiguous, contiguous_format
from ..ops._creation import filled
from ._build import Executable
from ._trace import Trace

Again = Callable[[], Sequence[Tensor]]  # calls the function eagerly, and gives its differentiable results


class _Inside(Walk):
    """A backward pass that stops at the edge of the compiled call, whose hooks are for the walk around it."""

    targets: Collection[Node]

    def step(self, node: Node, op: Op, grad: Any, needs: Needs) -> None:
        if node not in self.targets:
            super().step(node, op, grad, needs)

    def call_hooks(self, node: Node, grad: Tensor) -> Tensor:
        return grad


class Backward:
    """The backward programs of a trace's differentiable results: one for them all, and one for each alone."""

    def __init__(self, trace: Trace, results: Sequence[Tensor], given: Collection[Node], capture: bool) -> None:
        self.capture = capture
        self.edge, inner = _edge(trace, results, given)
        self.saved: list[Variable] = []  # of the forward program
        self.passes: dict[tuple[int, ...], tuple[Executable, list[int]] | str] = {}
        forward, trace.rehearsing = trace.steps, True
        try:
            for chosen in dict.fromkeys([tuple(range(len(results))), *[(i,) for i in range(len(results))]]):
                trace.steps = []
                try:
                    self.passes[chosen] = self._rehearse(trace, [results[i] for i in chosen])
                except GradientError as error:  # as after a backward inside the call: eager would fail here too
                    self.passes[chosen] = str(error)
        finally:
            trace.steps, trace.rehearsing = forward, False
        waiting = any(node.hooks or (node.op and node.owner) for node in inner)
        if waiting and not all(isinstance(found, str) for found in self.passes.values()):
            trace.refuse("a hook or retain_grad() that waits for a later backward", "set it on a result outside", False)
        self.has_effects = any(step.op.has_effects or _writes_outside(step) for step in forward)

    def _rehearse(self, trace: Trace, results: Sequence[Tensor]) -> tuple[Executable, list[int]]:
        seeds = [filled(x.shape, 0, x.dtype, x._backend) for x in results]
        found: dict[Node, Tensor] = {}
        with trace, grad_mode(False):
            if self.edge:
                walk = _Inside(set(self.edge), create_graph=False, retain_graph=True)
                found = walk.run([node_of(x) for x in results], seeds)  # type: ignore[misc]
            places = [i for i, node in enumerate(self.edge) if node in found]
            outputs: list[Storage] = []
            for place in places:  # each gets memory of its own, which a `.grad` can adopt
                ref = trace.ref(grad := found[self.edge[place]])
                if ref.storage.outside or ref != ref.storage.whole or ref.storage in outputs:
                    ref = trace.ref(clone(grad, memory_format=contiguous_format))
                outputs.append(ref.storage)
        given = [trace.ref(seed).storage for seed in seeds]
        executable = Executable(Program(trace.steps, given, {}, outputs), self.capture)
        steps = executable.program.steps
        made = {x for step in steps for x in variables(step.outputs)}
        read = [*dict.fromkeys(x for step in steps for x in variables(step.inputs) if x not in made and x not in given)]
        self.saved += [x for x in read if x not in self.saved]
        executable.program = executable.program._replace(inputs=[*given, *read])
        return executable, places


def _edge(trace: Trace, results: Sequence[Tensor], given: Collection[Node]) -> tuple[list[Any], set[Node]]:
    """The nodes by which gradients leave the call, and those on the way there."""
    stack: list[Any] = [node_of(x) for x in results]
    edge, seen = [], set(stack)
    while stack:
        node = stack.pop()
        if node in given or node.order > trace.start:
            edge.append(node)
            continue
        for parent in node.parents:
            if parent is not None and parent not in seen:
                seen.add(parent)
                stack.append(parent)
    return edge, seen - {*edge}


def _writes_outside(step: Step) -> bool:
    return any(x.storage.outside for x in step.inputs[: step.op.writes])


class Replayed(Op):
    """One replay, as the graph sees it."""

    name = "compiled"

    def __init__(self, backward: Backward) -> None:
        self.backward = backward

    def attach(
        self, parents: Sequence[Node], results: Sequence[Any], saved: Sequence[tuple[Any, Version]], again: Again
    ) -> None:
        """Give the results their nodes. `saved` has the value and the version of each of `backward.saved`."""
        self.differentiable, self.parents = len(results), parents
        record(self, (), parents, results)
        node = results[0]._node if len(results) == 1 else results[0]._node.parents[0]
        entries = [
            (value, x.backend, version, version.count) if isinstance(x, Storage) else (value, None, None, 0)
            for x, (value, version) in zip(self.backward.saved, saved)
        ]
        entries.append((again, None, None, 0))  # it holds the arguments, and so goes when the rest does
        node.outputs += [None] * len(entries)  # as by-products, which `vjp` finds in `out`
        node.saved = [(OUT - i, *entry) for i, entry in enumerate(entries, len(results))]

    def vjp(self, grad: Any, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        seeds = {i: g for i, g in enumerate(grad if isinstance(grad, list) else [grad]) if g is not None}
        return self._eagerly(seeds, out[-1]) if modes.grad_enabled or modes.transforms else self._replayed(seeds, out)

    def _replayed(self, seeds: dict[int, Tensor], out: Any) -> Grads:
        saved = dict(zip(self.backward.saved, out[self.differentiable :]))
        grads: list[Any] = [None] * len(self.parents)
        # A result that was not used must be left out: a gradient of zero is not None, and 0 * inf is NaN.
        for chosen in [tuple(seeds)] if len(seeds) == self.differentiable else [(i,) for i in seeds]:
            found = self.backward.passes[chosen]
            if isinstance(found, str):
                raise GradientError(found)
            executable, places = found
            values = [contiguous(seeds[i])._array for i in chosen]
            values += [getattr(saved[x], "_array", saved[x]) for x in executable.program.inputs[len(chosen) :]]
            for place, array in zip(places, executable.replay.run(values)):
                new = wrap(array, self.parents[place].backend)
                grads[place] = new if grads[place] is None else grads[place] + new
        return grads

    def _eagerly(self, seeds: dict[int, Tensor], again: Again) -> Grads:
        if self.backward.has_effects:
            raise GradientError(
                "backward: create_graph=True would have to run this compiled function again, and it draws random "
                "numbers or writes to a tensor; compile the whole step instead, or call the original"
            )
        create_graph = modes.grad_enabled
        with grad_mode(True):
            results = again()
        walk = _Inside(set(self.parents), create_graph, retain_graph=True)
        found = walk.run([node_of(results[i]) for i in seeds], list(seeds.values()))  # type: ignore[misc]
        return [found.get(parent) for parent in self.parents]

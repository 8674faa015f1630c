"""One trace of a function: when it applies, and how its program's arrays become the call's results and effects.

Its *inputs* are the leaves of the arguments, then those of the *carried* slots, in which the function stores
tensors, and then the `.grad` of every tensor under guard. Its *results* are the leaves of what the function returns and
of what it stores in such places.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._base.errors import GradientError
from .._base.pytree import flatten, unflatten
from .._core import TensorBase, Version, modes, node_of, wrap
from .._core.dispatch_modes import eagerly
from .._core.modes import autocast_mode
from .._tensor import Tensor
from ..backends._program import Program, Ref, Storage, Var, variables
from ._build import Executable
from ._gradients import Backward
from ._guards import VALUES, Slot
from ._signature import signature
from ._state import Guards
from ._trace import Trace


class Found(NamedTuple):
    """What a call can change about a tensor, besides its values."""

    array: Any
    node: Any
    listeners: Any  # its hooks, and whether it retains its gradient
    grad: Tensor | None

    @classmethod
    def of(cls, x: Tensor) -> Found:
        """As it is now."""
        node = node_of(x)
        return cls(x._array, node, node and (tuple(node.hooks or ()), bool(node.op and node.owner)), x._grad)


class Before(NamedTuple):
    """The inputs of a traced call as it found them."""

    arguments: list[Any]
    carried: list[tuple[Slot, Any]]
    tensors: dict[Tensor, Found]  # each under guard
    signatures: dict[int, Any]  # of each of those tensors and gradients alone, by id


class CacheEntry:
    """See the module. `state` leaves out the carried slots."""

    outline: list[Any]  # only in the checking mode

    def __init__(self, trace: Trace, before: Before, state: Guards, returned: Any, capture: bool | None) -> None:
        self.state, self.assumptions = state, trace.assumptions
        self.slots = [slot for slot, _ in before.carried]
        carried, self.carried_structure = flatten([value for _, value in before.carried])
        given = before.arguments + carried
        self.given_tensors = [i for i, x in enumerate(given) if isinstance(x, Tensor)]
        owners = [given[i] for i in self.given_tensors] + state.tensors
        grads = [before.tensors[x].grad if x in before.tensors else x._grad for x in owners]
        inputs = given + grads
        self.gradless = [grad is None for grad in grads]
        self.regraded = [i for i, x in enumerate(owners) if x._grad is not grads[i]]
        self.made_leaves = [i for i in self.given_tensors if given[i]._node and not before.tensors[given[i]].node]
        if any(_rebound(Found.of(given[i]), before.tensors[given[i]]) for i in self.given_tensors):
            trace.refuse("a change to an argument's shape, history or hooks", "work on its clone() or its detach()")

        leaves, structure = flatten([returned, *[slot.get() for slot in self.slots]])
        self.structures = structure[2] if structure else ()
        leaves += [owners[i]._grad for i in self.regraded]
        made = self._sort_results(trace, leaves, inputs)
        refs = [trace.ref(x) for x in made]
        if any(x._grad is not None for x in made):
            trace.refuse("a result that has a .grad", "return the gradient too")
        self.has_effects = any(
            step.op.has_effects or any(x.storage.outside for x in step.inputs[: step.op.writes]) for step in trace.steps
        )
        self.differentiable = [i for i, x in enumerate(made) if x.requires_grad]
        self.backward = self._trace_backward(trace, made, refs, given, capture) if self.differentiable else None

        wanted: list[Var] = [*variables(refs), *(self.backward.saved if self.backward else ())]
        self._make_program(trace, inputs, list(dict.fromkeys(wanted)), capture)
        self.made = [(self.shown.index(x.storage), x.storage.backend, x != x.storage.whole and x) for x in refs]
        # The arguments are in the caller's key. Of the rest, what the program does not read may be anything.
        others = range(len(before.arguments), len(given))
        self.checked = sorted({*others, *[i for i in self.sources if i >= len(given)]})
        self.checked_signatures = [before.signatures.get(id(inputs[i])) or signature([inputs[i]]) for i in self.checked]
        # A trace cannot tell an input from the same array reached another way.
        self.reached = {id(x._array) for x in state.tensors}
        arrays = self.reached | {id(given[i]._array) for i in self.given_tensors}
        aliases = [i for i, x in enumerate(inputs) if isinstance(x, Tensor) and id(x._array) in arrays]
        self.distinct = sorted({*aliases, *self.sources})
        self.sharing = self._sharing(inputs)
        needed = {*self.sources, *[i - len(made) - len(self.kept) for i in self.results]}
        self.dropped = [i for i in self.regraded if len(given) + i not in needed]

    def _sort_results(self, trace: Trace, leaves: Sequence[Any], inputs: Sequence[Any]) -> list[Tensor]:
        """Note where each result is among (*made tensors, *kept objects, *inputs), and return the made ones."""
        places = {id(x): i for i, x in enumerate(inputs) if not isinstance(x, VALUES)}
        others = {id(x): x for x in leaves if id(x) not in places}
        made = [x for x in others.values() if isinstance(x, Tensor) and not self.state.covers(x)]
        self.kept = [x for x in others.values() if not any(x is y for y in made if isinstance(x, Tensor))]
        for x in self.kept:
            if not isinstance(x, VALUES) and not self.state.covers(x):
                way_out = "return tensors and numbers, in tuples, lists, dicts or dataclasses"
                trace.refuse(f"a result of type {type(x).__name__}", way_out)
        own = {id(x): i for i, x in enumerate(made + self.kept)}
        self.results = [own[id(x)] if id(x) in own else len(own) + places[id(x)] for x in leaves]
        return made

    def _trace_backward(
        self, trace: Trace, made: Sequence[Tensor], refs: Sequence[Ref], given: Sequence[Any], capture: bool | None
    ) -> Backward:
        nodes = {node_of(given[i]): i for i in self.given_tensors if given[i].requires_grad}
        backward = Backward(trace, [made[i] for i in self.differentiable], nodes, capture)
        for i, is_freed in zip(self.differentiable, backward.is_freed):
            # A later write to one would have to reach the history of the other.
            shared = refs[i].storage.outside or any(refs[i].overlaps(ref) for j, ref in enumerate(refs) if j != i)
            if made[i].is_leaf or (shared and not is_freed):
                what = "a result that requires grad and is a new leaf, or shares memory with an input or another result"
                trace.refuse(what, "return its detach() or its clone()")
        return backward

    def _make_program(self, trace: Trace, inputs: Sequence[Any], wanted: list[Var], capture: bool | None) -> None:
        places: dict[Storage, int] = {}
        for i, x in enumerate(inputs):
            if isinstance(x, Tensor) and (ref := trace.find(x._array)):
                places.setdefault(ref.storage, i)
        self.sources, self.given = list(places.values()), list(places)
        fixed = {storage: array for storage, array in trace.arrays.items() if storage not in places}
        outputs = [x for x in wanted if x not in trace.outside]
        self.executable = Executable(Program(trace.steps, self.given, fixed, outputs), capture)
        self.shown_fixed = [(fixed[x], trace.outside[x]._version) for x in wanted if x in fixed]
        self.shown_inputs = [places[x] for x in wanted if x in places]
        # The memory that results and the backward pass use: what the program makes, then fixed, then given.
        self.shown = [*outputs, *[x for x in wanted if x in fixed], *[x for x in wanted if x in places]]
        self.saved = [self.shown.index(x) for x in self.backward.saved] if self.backward else []
        used = {*wanted, *[x for step in trace.steps for x in variables(step.inputs)]}
        program = self.executable.program
        self.executable.program = program._replace(fixed={x: array for x, array in fixed.items() if x in used})
        written = {x.storage for step in trace.steps for x in step.inputs[: step.op.writes] if x.storage.outside}
        self.written_inputs = [i for storage, i in places.items() if storage in written]
        self.written_versions = [trace.outside[x]._version for x in written if x in fixed]

    def _sharing(self, inputs: Sequence[Any]) -> list[int]:
        arrays = [id(inputs[i]._array) for i in self.distinct]
        if self.reached.isdisjoint(arrays) and len(set(arrays)) == len(arrays):
            return []
        return [array if array in self.reached else arrays.index(array) for array in arrays]

    def match(self, arguments: list[Any]) -> tuple[list[Any], list[Tensor]] | str:
        """The inputs and the owners of their gradients if this trace applies, and else a hint at why it does not."""
        if not self.state.holds():
            return "state"
        inputs = arguments
        if self.slots:
            carried, structure = flatten([slot.get() for slot in self.slots])
            inputs = arguments + carried
            if structure != self.carried_structure or not all(
                isinstance(inputs[i], TensorBase) for i in self.given_tensors
            ):
                return f"what {self.slots[0].path} holds changed"
        owners = [inputs[i] for i in self.given_tensors] + self.state.tensors
        grads = [x._grad for x in owners]
        if [grad is None for grad in grads] != self.gradless:
            return "a .grad was set or dropped"
        inputs = inputs + grads
        if self.checked and [signature([inputs[i]]) for i in self.checked] != self.checked_signatures:
            return "a gradient or a stored tensor has another layout"
        if self._sharing(inputs) != self.sharing:
            return "the arguments share memory differently with each other or with the model"
        for i in self.written_inputs:
            if not getattr(inputs[i]._array.flags, "writeable", True):
                return "an argument is read-only"
        for what, function, value in self.assumptions:
            if function() != value:
                return f"{what} changed"
        return inputs, owners

    def replay(self, inputs: list[Any], owners: list[Tensor], call: Callable[[], Any]) -> Any:
        """Do what the traced call did. `call` runs the function itself, for higher derivatives."""
        for i in self.dropped:  # first, as zero_grad() would, so that their memory serves again
            owners[i]._grad = inputs[i - len(owners)] = None
        for i in self.made_leaves:
            inputs[i].requires_grad_()
        for version in self.written_versions:
            version.count += 1
        for i in self.written_inputs:
            inputs[i]._version.count += 1
        values = self.executable.replay.run([inputs[i]._array for i in self.sources])

        memory = [(value, Version()) for value in values] + self.shown_fixed
        for i in self.shown_inputs:
            memory.append((inputs[i]._array, inputs[i]._version))
        made = []
        for place, backend, ref in self.made:
            array, version = memory[place]
            made.append(wrap(ref.view(array) if ref else array, backend, version))
        if self.backward:
            again = functools.partial(self._again, call, modes.autocast, owners, _writes(owners))
            self.backward.attach([made[i] for i in self.differentiable], inputs, [memory[i] for i in self.saved], again)
        results = map((made + self.kept + inputs).__getitem__, self.results)
        returned = unflatten(results, self.structures[0])
        for slot, structure in zip(self.slots, self.structures[1:]):
            slot.set(unflatten(results, structure))
        for i, grad in zip(self.regraded, results):
            owners[i]._grad = grad
        return returned

    def _again(self, call: Callable[[], Any], autocast: Any, tensors: Sequence[Tensor], writes: int) -> list[Tensor]:
        changed = _writes(tensors) != writes or not self.state.holds()
        if changed or self.has_effects or self.slots or self.regraded:
            why = "what it reads has changed since" if changed else "it draws random numbers or writes to a tensor"
            raise GradientError(
                f"backward: create_graph=True would have to run this compiled function again, and {why}; take the "
                "derivative inside the compiled function, or call the original"
            )
        with eagerly(), autocast_mode(autocast):
            made = dict(zip(self.results, flatten(call())[0]))
        return [made[i] for i in self.differentiable]


def _writes(tensors: Sequence[Tensor]) -> int:
    return sum([x._version.count for x in tensors])


def _rebound(now: Found, then: Found) -> bool:
    """Whether an input has changed in any way but its values and its gradient, or by `requires_grad_()`."""
    if now.array is not then.array or now.node is then.node:
        return now.array is not then.array or now.listeners != then.listeners
    return then.node is not None or now.node.op is not None or bool(now.node.hooks)

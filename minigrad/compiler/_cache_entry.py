"""One trace of a function: when it applies, and how its program's arrays become the call's results and effects.

The *results* are one flat list: the leaves of the return value, the leaves of what the call stored in its carried
slots, and each `.grad` that it replaced. `_inputs` says what the inputs and the owners are.
"""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._base.errors import GradientError
from .._base.pytree import Structure, flatten, own_attributes, unflatten
from .._core import Op, Version, modes, wrap
from .._core.dispatch_modes import eagerly
from .._core.modes import autocast_mode
from .._core.saved import spare_holders
from .._tensor import Size, Tensor
from ..backends._program import Program, Storage, Var, variables
from ..ops._planning.simplify import is_outside, mutated
from ..ops._planning.trace import Trace
from ._build import Executable
from ._gradients import CompiledBackward
from ._guards import Slot, is_value
from ._inputs import InputMatcher, TracedInputs
from ._readings import Reading
from ._signature import CacheKey
from ._views import take_steps, view_recipes


class _ResultSpec(NamedTuple):
    """Where each result comes from, and where it goes."""

    sources: list[int]  # each result's position in [*new tensors, *constants, *inputs]
    constants: list[Any]  # plain values, and objects under guard
    returned: Structure
    stored: list[tuple[Slot, Structure]]
    replaced_grads: list[int]  # positions among the owners
    views: list[tuple[int, int, list[Op]]]  # the new tensors that are views: the position of a source, and the steps
    readings: list[tuple[int, Callable[[Tensor], Any]]]  # the new tensors that are returned as numbers, and how


def _classify_results(trace: Trace, inputs: TracedInputs, returned: Any) -> tuple[_ResultSpec, list[Tensor]]:
    """The spec of the traced call's results, and the new tensors among them."""
    met = set(inputs.containers)

    def keep_whole(container: Any) -> bool:
        """A replay makes containers anew, which is right only for plain ones that the call made, and uses once."""
        kind = type(container)
        if isinstance(container, tuple):
            return kind is Reading or bool(own_attributes(container)) or not (kind is Size or hasattr(kind, "_fields"))
        if inputs.guards.covers(container) or id(container) in met:
            return True
        met.add(id(container))
        if kind in (dict, OrderedDict):
            keys = flatten(tuple(container))[0]
            return bool(own_attributes(container)) or not all(is_value(x) or inputs.guards.covers(x) for x in keys)
        return kind is not list and isinstance(container, list | dict)

    results, structure = flatten(returned, keep_whole)
    converters = {x.tensor: x.convert for x in results if type(x) is Reading}
    results = [x.tensor if type(x) is Reading else x for x in results]
    stored = []
    for slot in inputs.slots:
        leaves, slot_structure = flatten(slot.get(), keep_whole)
        results += leaves
        stored.append((slot, slot_structure))
    replaced_grads = [i for i, x in enumerate(inputs.owners) if x._grad is not inputs.grads[i]]
    results += [inputs.owners[i]._grad for i in replaced_grads]

    input_ids = {id(x) for x in inputs.values if not is_value(x)}
    new, constants = [], []
    for x in {id(x): x for x in results if id(x) not in input_ids}.values():
        if is_value(x) or inputs.guards.covers(x):
            constants.append(x)
        elif isinstance(x, Tensor):
            new.append(x)
        else:
            way_out = "return tensors and numbers, in new tuples, lists, dicts or dataclasses"
            trace.refuse(f"a result of type {type(x).__name__}", way_out)
    if any(x._grad is not None or vars(x).keys() - {"_is_data"} or type(x) is not Tensor for x in new):
        trace.refuse("a result that has a .grad, or a class or an attribute of your own", "return plain tensors")

    # Memory that the call neither made nor reached can only have come from another thread, as its `.grad` may.
    touched = {x for step in trace.steps for x in mutated(step)} | {trace.ref(x).storage for x in new}
    reached = {x._version for x in [*inputs.values, *inputs.guards.tensors] if isinstance(x, Tensor)}
    if any(storage in touched and x._version not in reached for storage, x in trace.outside.items()):
        trace.refuse("a tensor that another thread put in place meanwhile", "make the first calls in one thread")

    recipes = view_recipes(new, [*inputs.owners, *inputs.guards.tensors, *[x for x in inputs.grads if x is not None]])
    for x in dict.fromkeys(recipe.source for recipe in recipes.values()):
        if id(x) not in input_ids and id(x) not in map(id, [*new, *constants]):
            (constants if inputs.guards.covers(x) else new).append(x)

    # A plain value is a constant even where an input is the same object, since that input may differ next time.
    positions = {id(x): i for i, x in enumerate(inputs.values, start=len(new) + len(constants))}
    positions |= {id(x): i for i, x in enumerate([*new, *constants])}
    sources, readings = [positions[id(x)] for x in results], [(positions[id(x)], f) for x, f in converters.items()]
    views = [(positions[id(x)], positions[id(source)], steps) for x, (source, steps) in recipes.items()]
    return _ResultSpec(sources, constants, structure, stored, replaced_grads, views, readings), new


class _BoundProgram:
    """The traced steps, tied to the inputs that they read and write. A run gives the `wanted` variables."""

    def __init__(self, trace: Trace, inputs: Sequence[Any], wanted: Sequence[Var], capture: bool | None) -> None:
        self.positions: dict[Storage, int] = {}  # of each storage that is an input
        for i, x in enumerate(inputs):
            if isinstance(x, Tensor) and (ref := trace.find(x._array)):
                self.positions.setdefault(ref.storage, i)
        self.read_inputs = list(self.positions.values())
        used = {*wanted, *[x for step in trace.steps for x in variables(step.inputs)]}
        fixed = {x: array for x, array in trace.arrays.items() if x in used and x not in self.positions}
        outputs = [x for x in wanted if not is_outside(x)]
        self.executable = Executable(Program(trace.steps, list(self.positions), fixed, outputs), capture)

        wanted_fixed, wanted_inputs = [x for x in wanted if x in fixed], [x for x in wanted if x in self.positions]
        self.variables = [*outputs, *wanted_fixed, *wanted_inputs]
        self.wanted_fixed = [(fixed[x], trace.outside[x]._version) for x in wanted_fixed]
        self.wanted_inputs = [self.positions[x] for x in wanted_inputs]

        written = {x for step in trace.steps for x in mutated(step) if is_outside(x)}
        self.written_inputs = [i for x, i in self.positions.items() if x in written]
        self.written_versions = [trace.outside[x]._version for x in fixed if x in written]
        through_data = written - trace.strictly_written
        self.spared_inputs = [i for x, i in self.positions.items() if x in through_data]
        self.spared_versions = [trace.outside[x]._version for x in fixed if x in through_data]

    def run(self, inputs: Sequence[Any]) -> list[tuple[Any, Version]]:
        """The value and the version counter of each of `variables`."""
        if self.spared_inputs or self.spared_versions:
            for version in self.spared_versions + [inputs[i]._version for i in self.spared_inputs]:
                spare_holders(version)
                version.spared += 1
        for version in self.written_versions:
            version.count += 1
        for i in self.written_inputs:
            inputs[i]._version.count += 1
        outputs = self.executable.replay.run([inputs[i]._array for i in self.read_inputs])
        memory = [(value, Version()) for value in outputs] + self.wanted_fixed
        for i in self.wanted_inputs:
            memory.append((inputs[i]._array, inputs[i]._version))
        return memory


class CacheEntry:
    """A trace that is ready to replay. Its guards leave out the carried slots."""

    fingerprint: list[Any]  # only with `check=True`

    def __init__(self, key: CacheKey, trace: Trace, inputs: TracedInputs, returned: Any, capture: bool | None) -> None:
        if any(map(inputs.before.was_modified, inputs.tensors.values())) or inputs.before.has_rebound_a_grad():
            trace.refuse("a change to an argument's shape, history or hooks", "work on its clone() or its detach()")
        self.key, self.guards, self.assumptions = key, inputs.guards, trace.assumptions
        self.has_effects = any(step.op.has_effects or any(map(is_outside, mutated(step))) for step in trace.steps)
        self.new_leaves = [i for i, x in inputs.tensors.items() if x._node and not inputs.before.states[x].node]

        self.results, new = _classify_results(trace, inputs, returned)
        self.new_refs = [trace.ref(x) for x in new]
        differentiable = any(x.requires_grad for x in new)
        self.backward = CompiledBackward(trace, new, inputs.tensors, capture) if differentiable else None
        saved = self.backward.saved if self.backward else []
        wanted = list(dict.fromkeys([*variables(self.new_refs), *saved]))
        self.program = program = _BoundProgram(trace, inputs.values, wanted, capture)
        self.matcher = InputMatcher(inputs, program.read_inputs, program.written_inputs)

        # Where the new tensors and the saved values are in what the program gives. A view is None for a whole array.
        index = program.variables.index
        self.new = [(index(x.storage), x.storage.backend, None if x == x.storage.whole else x) for x in self.new_refs]
        self.saved = [index(x) for x in saved]
        self.data_results = [i for i, x in enumerate(new) if x._is_data]

        inputs_start = len(new) + len(self.results.constants)
        sources = [*self.results.sources, *[source for _, source, _ in self.results.views]]
        used_inputs = {*program.read_inputs, *[i - inputs_start for i in sources if i >= inputs_start]}
        writes_grads = any(i >= inputs.grads_start for i in program.written_inputs)
        self.accumulates = bool(writes_grads or self.results.replaced_grads) and not trace.options
        self.unused_grads = [i for i in self.results.replaced_grads if inputs.grads_start + i not in used_inputs]

    def match(self, arguments: list[Any]) -> tuple[list[Any], list[Tensor]] | str:
        """The inputs and the owners if this trace applies, and else the reason why it does not."""
        if not self.guards.holds():
            return "what the function reads has changed"
        matched = self.matcher.match(arguments)
        if self.assumptions and type(matched) is tuple:
            for what, function, value in self.assumptions:
                if function() != value:
                    return f"{what} changed"
        return matched

    def replay(self, inputs: list[Any], owners: list[Tensor], call: Callable[[], Any]) -> Any:
        """Do what the traced call did. `call` runs the function itself, for higher derivatives."""
        grads_start = len(inputs) - len(owners)
        for i in self.unused_grads:  # free them first, as zero_grad() would, so that the run can reuse their memory
            owners[i]._grad = inputs[grads_start + i] = None
        for i in self.new_leaves:
            inputs[i].requires_grad_()
        try:
            memory = self.program.run(inputs)
        except Exception:
            if self.has_effects:
                raise
            memory = None
        if memory is None:  # nothing has happened yet, so let the function meet the error itself
            return call()

        new = []
        for position, backend, view in self.new:
            array, version = memory[position]
            new.append(wrap(array if view is None else view.view(array), backend, version))
        for i in self.data_results:
            new[i]._is_data = True
        if self.backward:
            read = owners + self.guards.tensors
            rerun = functools.partial(self._rerun, call, modes.autocast, read, _total_writes(read))
            self.backward.attach(new, inputs, [memory[i] for i in self.saved], rerun)

        spec = self.results
        values = new + spec.constants + inputs
        for i, source, steps in spec.views:
            values[i] = take_steps(values[source], steps)
        for i, convert in spec.readings:
            values[i] = convert(values[i])
        results = map(values.__getitem__, spec.sources)  # each use takes the next ones
        returned = unflatten(results, spec.returned)
        for slot, structure in spec.stored:
            slot.set(unflatten(results, structure))
        for i, grad in zip(spec.replaced_grads, results):
            owners[i]._grad = grad
        return returned

    def _rerun(self, call: Callable[[], Any], autocast: Any, read: Sequence[Tensor], writes: int) -> dict[int, Any]:
        """The results of an eager call, by their source. It must compute what the replay did, and change nothing."""
        changed = _total_writes(read) != writes or not self.guards.holds()
        if changed or self.has_effects or self.results.stored or self.results.replaced_grads:
            why = "what it reads has changed since" if changed else "it draws random numbers or writes to a tensor"
            raise GradientError(
                f"backward: create_graph=True would have to run this compiled function again, and {why}; take the "
                "derivative inside the compiled function, or call the original"
            )
        with eagerly(), autocast_mode(autocast):
            leaves, _ = flatten(call())
        return dict(zip(self.results.sources, leaves))


def _total_writes(tensors: Sequence[Tensor]) -> int:
    return sum([x._version.count for x in tensors])

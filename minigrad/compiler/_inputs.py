"""The inputs of a traced call, and the checks that a later call's inputs fit its trace.

The *inputs* are one flat list: the leaves of the arguments, the leaves of the slots that `carried_slots` finds, and
the `.grad` of each *owner*. The owners are the tensors among those leaves, and then the guarded ones that
may have one.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from .._base.pytree import flatten
from .._core import TensorBase, node_of
from .._tensor import Tensor
from ._guards import Guards, Slot
from ._signature import signature


class TensorState(NamedTuple):
    """What a call can change about a tensor, besides its values."""

    array: Any
    node: Any
    listeners: Any  # its hooks, and whether it retains its gradient
    grad: Tensor | None

    @classmethod
    def of(cls, x: Tensor) -> TensorState:
        """As it is now."""
        node = node_of(x)
        listeners = (tuple(node.hooks or ()), bool(node.op and node.owner)) if node else None
        return cls(x._array, node, listeners, x._grad)


class TensorSnapshot:
    """The tensor arguments and the tensors under guard, as they are before the traced call."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.states: dict[Tensor, TensorState] = {}
        self.signatures: dict[int, tuple[Any, ...]] = {}
        self.grad_states: list[tuple[Tensor, Any, Any]] = []
        for x in tensors:
            self.add(x)

    def add(self, x: Tensor) -> None:
        """Add a tensor that the call has not touched yet."""
        if x not in self.states:
            self.states[x] = TensorState.of(x)
            self.signatures |= {id(y): signature([y]) for y in (x, x._grad) if id(y) not in self.signatures}
            if x._grad is not None:
                self.grad_states.append((x._grad, x._grad._array, x._grad._node))

    def has_rebound_a_grad(self) -> bool:
        """Whether a gradient from before the call has been given other memory or history, as `grad.data = ...` does."""
        return any(x._array is not array or x._node is not node for x, array, node in self.grad_states)

    def was_modified(self, x: Tensor) -> bool:
        """Whether a tensor has changed in a way that a replay cannot repeat: its array, its history or its hooks."""
        now, then = TensorState.of(x), self.states[x]
        if now.array is not then.array:
            return True
        if now.node is then.node:
            return now.listeners != then.listeners
        became_leaf = then.node is None and now.node.op is None and not now.node.hooks  # by `requires_grad_()`
        return not became_leaf


def containers_in(tree: Any, leaves: Collection[int] = ()) -> list[Any]:
    """Every container that `flatten` takes apart, the outer ones first, but for those whose ids are in `leaves`."""
    if id(tree) in leaves or (structure := flatten(tree, lambda x: x is not tree)[1]) is None:
        return []
    fields = structure[1]
    children = (
        tree if fields is None else tree.values() if isinstance(tree, dict) else [getattr(tree, x) for x in fields]
    )
    return [tree, *[x for child in children for x in containers_in(child, leaves)]]


class TracedInputs:
    """The inputs as the traced call found them. A cache entry keeps only positions in them, so that they can go."""

    def __init__(
        self, arguments: list[Any], containers: list[Any], carried: Sequence[tuple[Slot, Any]], guards: Guards,
        before: TensorSnapshot,
    ) -> None:  # fmt: skip
        self.guards, self.before = guards, before
        self.containers = {id(x) for x in [*containers, *[x for _, then in carried for x in containers_in(then)]]}
        self.slots = [slot for slot, _ in carried]
        carried_leaves, self.carried_structure = flatten([value for _, value in carried])
        leaves = arguments + carried_leaves
        self.tensors = {i: x for i, x in enumerate(leaves) if isinstance(x, Tensor)}
        for x in self.tensors.values():
            before.add(x)
        # Most tensors under guard are an optimizer's state, and to guard that one has no .grad is quicker.
        self.owners = list(self.tensors.values())
        for x in guards.tensors:
            if x._node is None and x._grad is None and before.states[x].grad is None:
                guards.slots.append((Slot("a .grad", x, "_grad", False), None))
            else:
                self.owners.append(x)
        self.grads = [before.states[x].grad for x in self.owners]
        self.values = leaves + self.grads
        self.carried_start, self.grads_start = len(arguments), len(leaves)


class InputMatcher:
    """Gathers the inputs of a later call, and checks what neither the cache key nor the guards cover.

    `read` and `written` are the positions of the inputs that the program reads and writes.
    """

    def __init__(self, traced: TracedInputs, read: Sequence[int], written: Sequence[int]) -> None:
        self.slots, self.carried_structure = traced.slots, traced.carried_structure
        self.tensor_positions, self.guarded_tensors = list(traced.tensors), traced.owners[len(traced.tensors) :]
        self.grad_is_none = [grad is None for grad in traced.grads]
        self.written = written

        # The cache key covers the arguments, and a gradient that the program does not read may have any layout.
        read_grads = [i for i in read if i >= traced.grads_start]
        self.layout_positions = [*range(traced.carried_start, traced.grads_start), *read_grads]
        checked = [traced.values[i] for i in self.layout_positions]
        self.layouts = [traced.before.signatures.get(id(x)) or signature([x]) for x in checked]

        # A trace cannot tell an input from the same array used through another name, so the aliasing must not change.
        self.guarded_arrays = {id(x._array) for x in traced.guards.tensors}
        arrays = self.guarded_arrays | {id(x._array) for x in traced.owners}
        aliases = [i for i, x in enumerate(traced.values) if isinstance(x, Tensor) and id(x._array) in arrays]
        self.alias_positions = sorted({*aliases, *read})
        self.aliasing = self._aliasing(traced.values)

    def _aliasing(self, inputs: Sequence[Any]) -> list[int]:
        """For each input, the id of the guarded array or else the first input that it is. Empty if all are distinct."""
        arrays = [id(inputs[i]._array) for i in self.alias_positions]
        if self.guarded_arrays.isdisjoint(arrays) and len(set(arrays)) == len(arrays):
            return []
        return [array if array in self.guarded_arrays else arrays.index(array) for array in arrays]

    def match(self, arguments: list[Any]) -> tuple[list[Any], list[Tensor]] | str:
        """The inputs and the owners if they fit the trace, and else the reason why they do not."""
        leaves = arguments
        if self.slots:
            carried, structure = flatten([slot.get() for slot in self.slots])
            leaves = arguments + carried
            if structure != self.carried_structure or not all(
                isinstance(leaves[i], TensorBase) for i in self.tensor_positions
            ):
                return f"what {self.slots[0].path} holds changed"
        owners = [leaves[i] for i in self.tensor_positions] + self.guarded_tensors
        grads = [x._grad for x in owners]
        if [grad is None for grad in grads] != self.grad_is_none:
            return "a .grad was set or dropped"
        inputs = leaves + grads
        if self.layouts and [signature([inputs[i]]) for i in self.layout_positions] != self.layouts:
            return "a gradient or a stored tensor has another layout"
        if self._aliasing(inputs) != self.aliasing:
            return "the arguments share memory differently with each other or with the model"
        for i in self.written:
            if not getattr(inputs[i]._array.flags, "writeable", True):
                return "an argument is read-only"
        return inputs, owners

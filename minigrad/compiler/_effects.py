"""What a traced call did besides running ops: which of it a replay can repeat, and which it cannot."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base.pytree import flatten, own_attributes
from .._tensor import Tensor
from ..ops._planning.trace import Trace
from ._builder import GuardBuilder
from ._guards import Guards, Slot
from ._inputs import containers_in
from ._signature import current_modes

Carried = list[tuple[Slot, Any]]


def carried_slots(trace: Trace, guards: Guards) -> Carried:
    """The slots where the call only stored tensors or flags, as `self.h = h` or `train()` do, and what they held."""
    changed = list(guards.changed_slots())
    modified = {id(slot.holder) for slot, _ in changed} | {id(x.holder) for x in guards.changed_summaries()}

    def carries(slot: Slot, then: Any) -> bool:
        if slot.key in ("_array", "_node", "hooks") and not slot.is_item:
            return False  # a field of a tensor
        if slot.is_item and type(slot.holder) not in (dict, OrderedDict, defaultdict, list):
            return False
        if any(slot.holder is group for group, _ in trace.options):
            return False  # an optimizer's option, which the update would read too early
        if not modified.isdisjoint(_holders(then)):
            return False  # its old value was changed in place, and so is lost
        return all(isinstance(x, Tensor | bool | None) for x in flatten((then, slot.get()))[0])

    return [(slot, then) for slot, then in changed if carries(slot, then)]


def _holders(tree: Any) -> set[int]:
    return {id(holder) for x in containers_in(tree) for holder in (x, own_attributes(x) or x)}


def drop_guards(builder: GuardBuilder, carried: Carried) -> None:
    """What a carried slot holds is an input of each replay. So forget it, unless the call reached it otherwise too."""
    guards, places = builder.guards, {(id(slot.holder), slot.key) for slot, _ in carried}
    dropped: set[int] = set()
    for _, then in carried:
        for x in [*containers_in(then), *[leaf for leaf in flatten(then)[0] if isinstance(leaf, Tensor)]]:
            if all(route and (route in places or route[0] in dropped) for route in builder.routes[id(x)]):
                dropped |= {id(x), id(own_attributes(x) or x), id(x._node or x if isinstance(x, Tensor) else x)}
    guards.slots = [
        (slot, then)
        for slot, then in guards.slots
        if id(slot.holder) not in dropped and (id(slot.holder), slot.key) not in places
    ]
    guards.summaries = [x for x in guards.summaries if id(x.holder) not in dropped]
    guards.tensors = [x for x in guards.tensors if id(x) not in dropped]
    guards.objects = {key: x for key, x in guards.objects.items() if key not in dropped}


def side_effects(trace: Trace, builder: GuardBuilder, carried: Carried, modes_before: Any) -> Iterator[str]:
    """The changes to Python's state that a replay would leave out, in words."""
    guards, carried_ids = builder.guards, {id(slot) for slot, _ in carried}
    yield from (f"changed {slot.path}" for slot, _ in guards.changed_slots() if id(slot) not in carried_ids)
    yield from (f"changed {x.what}" for x in guards.changed_summaries())
    if any(group.get(name) is not value for group, then in trace.options for name, value in then.items()):
        yield "changed an optimizer's options after its step"
    if current_modes() != modes_before:
        yield "changed grad mode, autocast or a default"
    if any(name in vars(x) for x in builder.arguments for name in builder.names):
        yield "may have used an attribute of your own on a tensor argument"
    written = {x for step in trace.steps if not step.op.is_view for x in step.written if x in trace.outside}
    if builder.arrays and written:  # then a tensor over an array's memory may have changed it before it was read
        versions = {x._version for x in builder.arguments}
        for x in map(trace.outside.__getitem__, written):
            if x.is_cpu and (x._version in versions or any(np.may_share_memory(x._array, y) for y in builder.arrays)):
                yield "wrote to a tensor that may share memory with a NumPy array that it reads"

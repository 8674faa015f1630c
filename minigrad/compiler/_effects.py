"""What a traced call did besides running ops: which of it a replay can repeat, and which it cannot."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from .._base.pytree import flatten
from .._tensor import Tensor
from ._guards import VALUES, Slot
from ._inputs import TensorSnapshot
from ._state import Guards
from ._trace import Frozen, Trace


def check_call(trace: Trace, guards: Guards, arguments: list[Any], call: functools.partial[Any]) -> None:
    """Refuse what only shows once the call has run."""
    arguments_now, _ = flatten((call.args, call.keywords))
    if any(then is not now for then, now in itertools.zip_longest(arguments, arguments_now)):
        trace.refuse("a change to a list, a dict or a dataclass among the arguments", "return a new one")
    if any(isinstance(x, Tensor) and not guards.names.isdisjoint(vars(x)) for x in arguments):
        trace.refuse("an attribute of your own on a tensor argument", "pass it as an argument too")
    if trace.failed_ops:
        trace.refuse("catching the error of an op", "catch it outside the compiled function")
    if guards.too_large and any(type(step.op) is Frozen for step in trace.steps):
        trace.refuse(f"tensor() beside {guards.too_large[0]}, which is too long to watch,", "pass a tensor instead")


def carried_slots(guards: Guards) -> list[tuple[Slot, Any]]:
    """The slots where the call only stored tensors or flags, as `self.h = h` or `train()` do, and what they held."""
    changed = list(guards.changed_slots())
    modified = {id(slot.holder) for slot, _ in changed} | {id(container) for _, container, _ in guards.resized()}

    def carries(slot: Slot, then: Any) -> bool:
        if not slot.is_item and slot.key in ("_array", "_node", "hooks"):
            return False  # a field of a tensor
        if isinstance(slot.holder, dict) and "params" in slot.holder and "lr" in slot.holder:
            return False  # an optimizer's option, which the update would read too early
        if not modified.isdisjoint(map(id, _containers(then))):
            return False  # its old value was changed in place, and so is lost
        return all(isinstance(x, Tensor | bool | None) for x in flatten((then, slot.get()))[0])

    return [(slot, then) for slot, then in changed if carries(slot, then)]


def _containers(tree: Any) -> list[Any]:
    children = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list | tuple) else ()
    return [tree, getattr(tree, "__dict__", tree), *[x for child in children for x in _containers(child)]]


def is_log(container: Any, length: int) -> bool:
    """Whether a list has only grown by numbers and strings."""
    return type(container) is list and len(container) > length and all(
        isinstance(x, VALUES) for x in flatten(container[length:])[0]
    )  # fmt: skip


def unguarded_tensors(trace: Trace, before: TensorSnapshot, returned: Any) -> list[Tensor]:
    """The tensors from before the call that it trained, wrote or returned, and that no guard covers."""
    guarded = {x._version for owner, state in before.states.items() for x in (owner, state.grad) if x is not None}
    touched = {x for step in trace.steps if not step.op.is_view for x in step.written}
    touched |= {trace.ref(x).storage for x in flatten(returned)[0] if isinstance(x, Tensor)}
    return [
        x for storage, x in trace.outside.items()
        if x._version not in guarded and (storage in touched or (x._node and x._node.order > trace.start))
    ]  # fmt: skip

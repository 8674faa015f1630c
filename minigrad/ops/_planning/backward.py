"""Replays a backward pass over a graph whose structure has come before.

A pass without hooks or custom Functions runs none of the user's Python. Its ops follow from the nodes, their order and
the layouts of what they saved. All of that is in its key, so a plan cannot go stale.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from ..._base.dtypes import get_default_dtype
from ..._core import Node, wrap
from ..._core.dispatch_modes import active_modes
from ..._core.engine import BackwardPass, Found
from ..._core.tracers import active_interpreters
from .cache import CACHE, LARGEST, Plan

if TYPE_CHECKING:
    from ..._tensor import Tensor

# A replay frees what was saved at its end, and not as it goes. So a graph that holds more bytes than this is walked.
_MOST_SAVED = 1 << 27
_PATIENCE, _GLANCE = 32, 7  # after so many new graphs in a row, only one in so many is looked at
_CONSTANTS = {int, float, complex, bool, type(None)}
_ORDER = attrgetter("order")


def run(backward_pass: BackwardPass, roots: Sequence[Node], seeds: Sequence[Tensor]) -> Found:
    """What `backward_pass.run` gives."""
    backend = roots[0].backend
    watched = active_modes or active_interpreters or backward_pass.before_step
    if watched or backward_pass.create_graph or not backend.plans_eager_work:
        return backward_pass.run(roots, seeds)
    CACHE.new_graphs += 1
    if CACHE.new_graphs > _PATIENCE and CACHE.new_graphs % _GLANCE:
        return backward_pass.run(roots, seeds)
    if (survey := _survey(backward_pass.targets, roots, seeds)) is None:
        return backward_pass.run(roots, seeds)
    nodes, key, details, values = survey
    plan = CACHE.find(key, details)
    if plan is None and CACHE.is_due(key, len(nodes)):
        plan = _make_plan(Plan(key, details, len(nodes)), backward_pass.targets, roots, nodes, values)
        CACHE.add(plan)
    if plan is not None or not CACHE.is_new(key):
        CACHE.new_graphs = 0
    if plan is None or (arrays := plan.run(values)) is None:
        del survey, nodes, values  # or the walk could free nothing
        return backward_pass.run(roots, seeds)
    reached, spent = plan.outline
    if not backward_pass.retain_graph:
        for place in spent:
            nodes[place].saved = None
    backward_pass.is_replayed, found = True, {}
    for seed in seeds:
        backward_pass.shared.add(seed._version)
    for place, array in zip(reached, arrays):
        found[nodes[place]] = wrap(array, backend)
    return found


def _survey(targets: Any, roots: Sequence[Node], seeds: Sequence[Tensor]) -> Any:
    """The nodes, a key and its details, and the values that a replay takes. None if the graph must be walked."""
    nodes = [*dict.fromkeys(roots)]
    places: dict[Node | None, int] = {None: -1}
    key: list[Any] = [len(roots), targets is None, get_default_dtype()]
    details, values = [], []
    oldest = math.inf if targets is None else max(map(_ORDER, targets))
    array_type: Any = roots[0].backend.array_type
    for root, seed in zip(roots, seeds):
        if type(array := seed._array) is not array_type:
            return None
        values.append(array)
        key += places.setdefault(root, len(places) - 1), array.strides, array.dtype
    for node in nodes:
        if node.hooks:
            return None
        op, saved = node.op, node.saved
        is_wanted = node.owner is not None if targets is None else node in targets
        key += type(op), node.shape, node.dtype, node.backend, is_wanted
        if op is None or node.order >= oldest:
            continue
        if type(saved) is not list or op.runs_user_code or len(nodes) > LARGEST:
            return None
        details.append(op.__dict__)
        for parent in node.parents:
            if (place := places.get(parent)) is None:
                place = places[parent] = len(nodes)
                nodes.append(parent)  # type: ignore[arg-type]
            key.append(place)
        for slot, value, _, version, count in saved:
            if version is not None:
                if version.count != count or type(value) is not array_type:
                    return None
                values.append(value)
                key.append((slot, value.shape, value.strides, value.dtype))
            elif type(value) is op.runtime_scalar:
                values.append(value)
                key.append((slot, type(value)))
            elif type(value) in _CONSTANTS:
                key.append((slot, repr(value)))  # which tells 0.0 from -0.0
            else:
                return None
    if len(details) > 2:  # gradients are added up in this order
        key += map(places.__getitem__, sorted(nodes, key=_ORDER))
    return nodes, tuple(key), details, values


class _Rehearsal(BackwardPass):
    """A pass that frees nothing, and reads other values in place of those that the nodes saved."""

    def __init__(self, targets: Any, nodes: Sequence[Node], values: Sequence[Any]) -> None:
        super().__init__(targets, create_graph=False, retain_graph=True)
        self.spent: list[Node] = []
        oldest = math.inf if targets is None else max(map(_ORDER, targets))
        remaining = iter(values)
        self.saved = {
            node: [
                (slot, next(remaining) if version or type(x) is node.op.runtime_scalar else x, backend, version, count)
                for slot, x, backend, version, count in node.saved or ()
            ]
            for node in nodes
            if node.op and node.order < oldest
        }

    def unpack(self, node: Node) -> Any:
        self.spent.append(node)
        return node.unpack(False, self.saved[node])


def _make_plan(plan: Plan, targets: Any, roots: Sequence[Node], nodes: list[Node], values: list[Any]) -> Plan:
    from .exact import checked_replay  # late, since the passes are slow to import

    backend, places = roots[0].backend, {node: place for place, node in enumerate(nodes)}

    def walk(values: list[Any]) -> list[Tensor]:
        rehearsal = _Rehearsal(targets, nodes, values[len(roots) :])
        found = rehearsal.run(roots, [wrap(seed, backend) for seed in values[: len(roots)]])
        plan.outline = [places[node] for node in found], [places[node] for node in rehearsal.spent]
        return [x.contiguous() for x in found.values()]

    held = {id(x): getattr(x, "nbytes", 0) for x in values}
    if sum(held.values()) <= _MOST_SAVED and all(node.backend is backend for node in nodes):
        plan.replay = checked_replay(walk, values, backend)
    return plan

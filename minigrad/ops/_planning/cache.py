"""Keeps the plans of eager work, and decides what is worth one.

A plan gives the bits that the ops would, so nothing here can change a result. Sizes count nodes or tensors.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from operator import attrgetter
from typing import Any

LARGEST = 5000
_CAPACITY, _MOST_PLANS, _MOST_SIGHTINGS = 2 * LARGEST, 256, 4096
_REPEATS = 3
# Planning is paid for out of a credit, so that work which keeps changing loses little time to it.
_EARNED_BY_OPS, _EARNED_BY_REPLAY = 1 / 400, 1 / 40
# A plan costs what this many replays save. The more that plans have yet to pay back, the longer the next one waits.
_PAYBACK, _FIXED_COST, _UNPAID_STEP, _MOST_UNPAID = 40, 10, 600, 1800

_clock = itertools.count().__next__


class Plan:
    """What replays one piece of work, or with no `replay`, the knowledge that nothing can."""

    replay: Callable[[list[Any]], list[Any]] | None = None
    outline: Any = None  # whatever its user needs besides

    def __init__(self, key: tuple[Any, ...], details: Any, size: int) -> None:
        self.key, self.details, self.size, self.used = key, details, size, _clock()
        self.lock = threading.Lock()

    def run(self, values: list[Any]) -> list[Any] | None:
        """The results, or None if the ops must run. They raise their own errors, and serve a second thread."""
        if self.replay is None or not self.lock.acquire(False):
            return None
        try:
            return self.replay(values)
        except (IndexError, RuntimeError):
            return None
        finally:
            self.lock.release()


class PlanCache:
    """Plans by a hashable key, and then by details that can only be compared."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Forget everything."""
        self.plans: dict[tuple[Any, ...], tuple[Plan, ...]] = {}
        self.sightings: dict[int, int] = {}
        self.credit, self.unpaid = float(LARGEST), 0.0
        self.new_graphs = 0  # how many backward passes in a row have met a graph for the first time

    def find(self, key: tuple[Any, ...], details: Any = None) -> Plan | None:
        """The plan for some work, if it has one."""
        for plan in self.plans.get(key, ()):
            try:
                is_same = plan.details == details
            except RecursionError:  # the steps of a view of a view of a view...
                return None
            if is_same:
                plan.used = _clock()
                if self.unpaid:
                    self.unpaid = max(self.unpaid - (plan.size + _FIXED_COST) / _PAYBACK, 0)
                self.credit += plan.size * (_EARNED_BY_REPLAY if plan.replay else _EARNED_BY_OPS)
                return plan
        return None

    def is_due(self, key: tuple[Any, ...], size: int) -> bool:
        """Count work that has no plan, and say whether to make one now."""
        if len(self.sightings) > _MOST_SIGHTINGS:
            self.sightings = {}
        digest = hash(key)
        count = self.sightings[digest] = self.sightings.get(digest, 0) + 1
        self.credit = min(self.credit + size * _EARNED_BY_OPS, _CAPACITY)
        if count < _REPEATS or size > self.credit:
            return False
        # Where only the details differ, each further plan waits longer too.
        if count < int(_REPEATS ** (1 + self.unpaid / _UNPAID_STEP)) * 4 ** len(self.plans.get(key, ())):
            return False
        self.credit, self.unpaid = self.credit - size, min(self.unpaid + size + _FIXED_COST, _MOST_UNPAID)
        self.sightings.pop(digest, None)
        return True

    def is_new(self, key: tuple[Any, ...]) -> bool:
        """Whether work has come up only once."""
        return self.sightings.get(hash(key)) == 1

    def add(self, plan: Plan) -> None:
        """Keep a plan, in place of those that have gone unused for longest."""
        others = sorted(itertools.chain(*list(self.plans.values())), key=attrgetter("used"), reverse=True)
        kept = [plan, *others[: _MOST_PLANS - 1]]
        plans: dict[tuple[Any, ...], tuple[Plan, ...]] = {}
        for x, total in zip(kept, itertools.accumulate(x.size for x in kept)):
            if total <= _CAPACITY:
                plans[x.key] = (*plans.get(x.key, ()), x)
        self.plans = plans  # whole, since another thread may be reading


CACHE = PlanCache()

"""Ways to turn the plans of eager work off, and to see that they ran."""

import contextlib
from unittest import mock

import pytest

import minigrad as mg
from minigrad.ops._planning import cache


@contextlib.contextmanager
def planning(repeats=1):
    """An empty cache, in which work is planned when it has come up so often. Gives the list of plans that replay."""
    if not mg.empty(0)._backend.plans_eager_work:
        pytest.skip("only the CPU's kernels replay eager work")
    replays, run = [], cache.Plan.run

    def counted(plan, values):
        results = run(plan, values)
        replays.extend([plan] * (results is not None))
        return results

    with mock.patch.object(cache, "_REPEATS", repeats), mock.patch.object(cache.Plan, "run", counted):
        cache.CACHE.clear()
        try:
            yield replays
        finally:
            cache.CACHE.clear()


def unplanned():
    return planning(repeats=10**9)

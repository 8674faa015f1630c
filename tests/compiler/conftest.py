"""Fixtures that show that a compiled function was replayed, and did what the original does."""

import pytest

import minigrad as mg
from minigrad.compiler._cache_entry import CacheEntry

from ..support.helpers import assert_close


@pytest.fixture
def replays(monkeypatch):
    """The replays so far, so that a test cannot pass by running eagerly."""
    seen, replay = [], CacheEntry.replay
    monkeypatch.setattr(CacheEntry, "replay", lambda *args: seen.append(1) or replay(*args))
    return seen


@pytest.fixture
def alike(replays):
    """Runs a program that takes a compiler, with ours and with none, and compares what it yields."""

    def run(program, at_least=2, tolerance=2e-5):
        found = []
        for compiler in (lambda f, **options: f), mg.compile:
            mg.manual_seed(0)
            found.append([x.detach().clone() if mg.is_tensor(x) else x for x in program(compiler)])
        assert len(found[0]) == len(found[1]) > 0
        for want, got in zip(*found):
            assert (want is None) == (got is None)
            if want is not None:
                assert_close(got, want, tolerance)
        assert len(replays) >= at_least

    return run

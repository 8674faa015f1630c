"""A pytest plugin that demands a graph of every compiled step: `python -m pytest -p tests.cuda.capturing --device cuda`."""

import pytest

from minigrad.backends._cuda import graphs, replay


@pytest.fixture(autouse=True)
def always_capture(monkeypatch):
    """A program may be one that cannot be captured, but a capture that is tried must work."""
    prepare, warnings = replay.prepare, []
    monkeypatch.setattr(replay, "prepare", lambda backend, program, capture: prepare(backend, program, True))
    monkeypatch.setattr(graphs, "warn", warnings.append)
    yield
    assert not [text for text in warnings if "capturing failed" in text]

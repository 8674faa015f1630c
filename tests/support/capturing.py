"""A pytest plugin that asks every compiled step for a graph: `python -m pytest -p tests.support.capturing`."""

import pytest

from minigrad.backends._cuda import executor
from minigrad.backends._cuda.executor import graphs


@pytest.fixture(autouse=True)
def always_capture(monkeypatch):
    """A program may be one that cannot be captured, but a capture that is tried must work."""
    prepare, warnings = executor.prepare, []
    monkeypatch.setattr(executor, "prepare", lambda backend, program, capture: prepare(backend, program, True))
    monkeypatch.setattr(graphs, "warn", warnings.append)
    yield
    assert not [text for text in warnings if "capturing failed" in text]

"""A plugin for emulators, which are slow: `pytest -p tests.support.few_examples` gives every kernel a short turn."""

import hypothesis


def pytest_sessionstart():
    hypothesis.settings.register_profile("few", hypothesis.settings.default, max_examples=6)
    hypothesis.settings.load_profile("few")

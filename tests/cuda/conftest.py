import sys

import pytest

import minigrad as mg
from minigrad.backends import _cuda

from . import stand_in


@pytest.fixture(autouse=True)
def cpu_by_default(device):
    """These tests name their devices, so that a tensor made on the default one by mistake is caught."""
    mg.set_default_device("cpu")


@pytest.fixture
def pretend():
    """The stand-in for CuPy, installed as "cuda"."""
    if stand_in.MISSING:
        pytest.skip(stand_in.MISSING)
    with stand_in.installed() as cupy:
        yield cupy
        mg.cuda.synchronize()


@pytest.fixture
def cuda(request, device):
    """The real GPU under `--device cuda`, and else the stand-in."""
    if device != "cpu":
        return device
    request.getfixturevalue("pretend")
    return "cuda"


@pytest.fixture
def tuned(monkeypatch, cuda):
    """Sets the thresholds that choose between kernels. Plans made under other ones are forgotten."""

    def forget():
        for name, module in list(sys.modules.items()):
            if name.startswith(_cuda.__name__):
                for value in vars(module).values():
                    if hasattr(value, "cache_clear") and ("plan" in value.__name__ or value.__name__ == "_Launch"):
                        value.cache_clear()
        for backend in backends:
            backend.shortcuts.clear()
            backend._evaluators.clear()

    def tune(holder, **values):
        for name, value in values.items():
            monkeypatch.setattr(holder, name, value)
        forget()

    backends = _cuda._backends.values()
    yield tune
    forget()

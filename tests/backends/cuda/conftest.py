import sys

import pytest

import minigrad as mg
from minigrad.backends import _cuda

from ...support import fake_cupy


@pytest.fixture(autouse=True)
def cpu_by_default(device):
    """These tests name their devices, so that a tensor made on the default one by mistake is caught."""
    mg.set_default_device("cpu")


@pytest.fixture
def fake_gpu():
    """the fake CuPy, installed as "cuda"."""
    if fake_cupy.MISSING:
        pytest.skip(fake_cupy.MISSING)
    with fake_cupy.installed() as cupy:
        yield cupy
        mg.cuda.synchronize()


@pytest.fixture
def cuda(request, device):
    """The real GPU under `--device cuda`, and else the fake."""
    if device != "cpu":
        return device
    request.getfixturevalue("fake_gpu")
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
            backend.elementwise_kernels.clear()
            backend._evaluators.clear()

    def tune(holder, **values):
        for name, value in values.items():
            monkeypatch.setattr(holder, name, value)
        forget()

    backends = _cuda._backends.values()
    yield tune
    forget()

import pytest

import minigrad as mg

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

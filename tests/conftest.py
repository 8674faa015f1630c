import hypothesis
import pytest

import minigrad as mg

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the default device of every test: cpu or cuda")


@pytest.fixture(autouse=True)
def device(request):
    """Every test starts seeded and recording, with the chosen device as the default."""
    chosen = request.config.getoption("--device")
    mg.set_default_device(chosen)
    mg.set_default_dtype(mg.float32)
    mg.set_grad_enabled(True)
    mg.manual_seed(0)
    return chosen

import contextlib

import hypothesis
import pytest

import minigrad as mg

pytest.register_assert_rewrite("tests.support.formulas")
pytest_plugins = ["tests.support.examples"]

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the default device of every test: cpu or cuda")
    parser.addoption("--fake-cupy", action="store_true", help="run `cuda` on the CPU, over the fake CuPy")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a real GPU, and `--device cuda`")
    if config.getoption("--fake-cupy"):
        from .support import fake_cupy

        stack = contextlib.ExitStack()
        stack.enter_context(fake_cupy.installed())
        config.add_cleanup(stack.close)


def pytest_collection_modifyitems(config, items):
    chosen = config.getoption("--device")
    try:
        mg.empty(0, device=chosen)
    except mg.DeviceError as error:
        skipped, reason = items, str(error)
    else:
        real = mg.device(chosen).type == "cuda" and not config.getoption("--fake-cupy")
        skipped = [item for item in items if item.get_closest_marker("gpu") and not real]
        reason = "needs a real GPU: run with --device cuda"
    for item in skipped:
        item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(autouse=True)
def device(request):
    """Every test starts seeded and recording, with the chosen device as the default."""
    chosen = request.config.getoption("--device")
    mg.set_default_device(chosen)
    mg.set_default_dtype(mg.float32)
    mg.set_grad_enabled(True)
    mg.manual_seed(0)
    yield chosen
    mg.set_default_device("cpu")
    if chosen != "cpu":
        mg.cuda.synchronize(chosen)  # a bad index fails the test that made it, not the next one

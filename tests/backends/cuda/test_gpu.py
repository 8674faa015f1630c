"""What only a real GPU can show. The other files here also run on it, under `--device cuda`."""

import itertools

import numpy as np
import pytest

import minigrad as mg
from minigrad.backends._devices import backend_for
from minigrad.nn import functional as F

from ...support.helpers import assert_close, assert_equal, host

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("dtype", "tolerance"), [(mg.float64, 1e-10), (mg.float32, 1e-3), (mg.float16, 0.1)], ids=str)
@pytest.mark.parametrize("batch", [(), (5,), (3, 4)])
def test_gemm_against_cupys_matmul(device, dtype, tolerance, batch):
    cupy = backend_for(device).xp
    a, b = mg.randn(2, *batch, 264, 264, dtype=dtype, device=device)
    for x, y in itertools.product((a, a.mT, a[..., 1:, :]), (b, b.mT, b[..., 3:])):
        with cupy.cuda.Device(x.device.index):
            assert_close(x @ y, cupy.matmul(cupy.asarray(x), cupy.asarray(y)).get(), tolerance)


@pytest.mark.parametrize("sizes", [(1024, 1024, 1024), (1, 4096, 10), (1001, 517, 33), (17, 16, 16)])
def test_int8_on_tensor_cores(device, sizes):
    m, k, n = sizes
    a, b = (mg.randint(-128, 128, shape, dtype=mg.int8, device=device) for shape in ((m, k), (k, n)))
    assert_equal(a @ b, (host(a).astype(float) @ host(b).astype(float)).astype(np.int32))


def test_more_batches_than_a_grid_axis_holds(device):
    a = mg.randn(70_000, 2, 3, device=device)
    assert_close(a @ a.mT, host(a) @ host(a).swapaxes(1, 2), 1e-4)


def test_kernels_under_real_concurrency_agree_with_the_cpu_and_with_themselves(device):
    x, index = mg.randn(64, 16, 32, 32), mg.randint(64, (4096,))

    def put(x):
        out = mg.zeros_like(x[:, 0])
        out[index.to(x.device)] = x.reshape(4096, 256)[:, None, :32]
        return out

    for function in [
        lambda x: x.sum((0, 2)), lambda x: x.mean(), lambda x: x.flatten(1).softmax(1), put,
        lambda x: F.batch_norm(x, None, None, training=True), lambda x: F.layer_norm(x, (16, 32, 32)),
    ]:  # fmt: skip
        first, *others = (function(x.to(device)) for _ in range(5))
        assert_close(first, function(x.double()), 1e-4)
        assert all(mg.equal(first, other) for other in others)


def test_more_than_2_to_the_31_elements(device):
    try:
        x = mg.zeros((1 << 31) + 8, dtype=mg.int8, device=device)
        x[-1] = 5
        assert (x + 1).amax().item() == 6
    except mg.cuda.OutOfMemoryError:
        pytest.skip("needs 5 GB of free GPU memory")


@pytest.mark.filterwarnings("error:compile")
def test_a_captured_step_keeps_up_with_a_host_that_runs_ahead(device):
    """Long steps, so that many are queued while the host changes the numbers and frees and reuses memory."""

    def train(compiler):
        mg.manual_seed(0)
        model = mg.nn.Sequential(mg.nn.Linear(2048, 2048), mg.nn.GELU(), mg.nn.Dropout(), mg.nn.Linear(2048, 10))
        optimizer, kept = mg.optim.AdamW(model.to(device).parameters()), []

        @compiler
        def step(x):
            optimizer.zero_grad()
            loss = (out := model(x)).square().mean()
            loss.backward()
            optimizer.step()
            return loss, out[0].detach()

        for i in range(40):
            optimizer.param_groups[0]["lr"] = 1e-4 * (i % 3)
            kept += step(mg.randn(4096, 2048, device=device))
            mg.full((4096, 2048), np.nan, device=device)
        return [*kept, *model.parameters()]

    for got, want in zip(train(mg.compile(mode="reduce-overhead")), train(lambda step: step)):
        assert_close(got, want, 1e-4)


def test_work_on_another_stream(device):
    cupy = backend_for(device).xp
    with cupy.cuda.Device(backend_for(device).index), cupy.cuda.Stream(non_blocking=True):
        x = mg.ones(2048, 2048, device=device)
        assert ((x + 1) @ x).mean().item() == 4096

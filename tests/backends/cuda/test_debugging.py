"""The profiler and the NaN finder on a device whose work lags behind Python."""

import pytest

import minigrad as mg
from minigrad._debug import profiler

from ...support.models import Stack


def test_each_op_is_charged_for_its_own_kernels(fake_gpu, monkeypatch):
    x = mg.ones(4, device="cuda", requires_grad=True)
    done = [0]  # each kernel takes a second, which passes only when the host waits
    monkeypatch.setattr(fake_gpu._Device, "synchronize", lambda _: done.append(fake_gpu._counts["launches"]))
    monkeypatch.setattr(profiler, "perf_counter", lambda: float(done[-1]))
    for _ in range(5):
        x.cos()  # still queued when the profile starts
    with mg.profile() as prof:
        x.exp().view(2, 2).backward(x.detach().view(2, 2))
    ops = {row.name: row for row in prof.table().rows}
    assert ops["exp"][1:] == (1, 1, 16, 1, 1, 16) and ops["reshape"].forward_time == 0


def test_a_device_error_names_the_layer_and_both_tensors(cuda):
    model = Stack(mg.nn.Linear(4, 3, device=cuda))
    with pytest.raises(mg.DeviceError, match=r"blocks\.2\.mlp\.0.*\(2, 4\) on cpu.*\(3, 4\) on cuda:0"):
        model(mg.ones(2, 4))


@pytest.mark.parametrize("dtype", [mg.float32, mg.float16, mg.bfloat16])
def test_anomalies_are_found_on_the_device(cuda, dtype):
    x = mg.tensor([1.0, 0.0], dtype=dtype, device=cuda, requires_grad=True)
    with mg.autograd.detect_anomaly():
        with pytest.raises(mg.autograd.AnomalyError, match="log created -inf"):
            x.log()
        with pytest.raises(mg.autograd.AnomalyError, match="gradient of sqrt has inf"):
            x.sqrt().sum().backward()

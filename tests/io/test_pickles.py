"""What `pickle.dump` wrote with release 0.1.0 opens whole."""

import pickle

import pytest

import minigrad as mg
from minigrad import nn

from ..support.helpers import ROOT, assert_close


@pytest.fixture
def saved():
    return pickle.loads((ROOT / "tests/data/version1.pickle").read_bytes())


def test_a_model_computes_what_it_did_and_trains_on(saved):
    model, optimizer = saved["model"], saved["optimizer"]
    assert_close(model(saved["x"])[0], saved["output"], 1e-5)
    before = model[-1].weight_hh_l0.detach().clone()
    model.train()(saved["x"])[0].sum().backward()
    optimizer.step()
    saved["scheduler"].step()
    assert not model[-1].weight_hh_l0.equal(before)
    assert optimizer.param_groups[0]["lr"] == pytest.approx(1e-5)


def test_values_and_functions_are_todays(saved):
    F = nn.functional
    *values, error = saved["values"]
    assert values == [
        mg.float16, mg.device("cpu"), mg.Size([2]), mg.channels_last, mg.ops.tanh, mg.matmul, mg.lerp, mg.reshape,
        F.relu, F.softmax, F.mse_loss, mg.softmax, mg.norm, mg.linalg.norm,
    ]  # fmt: skip
    assert type(error) is mg.ShapeError and type(saved["loss"]) is nn.MSELoss
    assert mg.rand(3, generator=saved["generator"], device="cpu").tolist() == saved["draws"]


def test_an_imported_onnx_model():
    pytest.importorskip("onnx")
    model = pickle.loads((ROOT / "tests/data/version1-onnx.pickle").read_bytes())
    assert_close(model(mg.ones(1, 1, 2, 2, device="cpu")), [[-0.5375, 0.1193]], 1e-4)

"""Files of old opsets, and those in which an exporter has merged equal tensors."""

import warnings
from pathlib import Path

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

import minigrad as mg  # noqa: E402
from minigrad.onnx import load  # noqa: E402

from ..support.helpers import ROOT, assert_close, assert_equal, host, noise  # noqa: E402

X = noise(1, 2, 4, 2).astype("f4")


def parse(nodes, opset=20, **initializers):
    text = f'<ir_version: 10, opset_import: ["": {opset}]> model (float{list(X.shape)} x) => (y) {{ {nodes} }}'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(v), k) for k, v in initializers.items())
    return model


def trained(model):
    return {name for name, _ in model.named_parameters()}


@pytest.mark.parametrize(("opset", "node", "w", "want"), [
    (9, "Clip<min = 0.5>(x)", 0, X.clip(0.5)),
    (9, "Pad<pads = [0, 0, 0, 1, 0, 0, 0, 0], value = 2.0>(x)", 0, np.insert(X, 0, 2, 3)),
    (9, "Slice<starts = [1], ends = [3], axes = [2]>(x)", 0, X[:, :, 1:3]),
    (9, "Upsample(x, w)", [1, 1, 2, 1], X.repeat(2, 2)),
    (7, 'Upsample<mode = "linear", scales = [1.0, 1.0, 1.0, 2.0]>(x)', 0, X @ [[1, 0.5, 0, 0], [0, 0.5, 1, 1]]),
    (10, "Resize(x, w)", [1, 1, 0.6, 1], X[:, :, [0, 2]]),
    (7, "Dropout(x)", 0, X),
    (6, "Add<broadcast = 1, axis = 1>(x, w)", [1, 2], X + np.reshape([1, 2], (2, 1, 1))),
    (6, "Mul<broadcast = 1, axis = 2>(x, w)", [1, 2, 3, 4], X * np.reshape([1, 2, 3, 4], (4, 1))),
    (6, "PRelu(x, w)", [1, 2], np.where(X < 0, X * np.reshape([1, 2], (2, 1, 1)), X)),
    (7, "PRelu(x, w)", [1, 2], np.where(X < 0, X * [1, 2], X)),
    (4, "Reshape<shape = [2, -1]>(x)", 0, X.reshape(2, -1)),
], ids=lambda value: value.partition("<")[0] if isinstance(value, str) else "")  # fmt: skip
def test_an_op_keeps_the_meaning_that_it_had_in_its_opset(opset, node, w, want):
    assert_close(load(parse(f"y = {node}", opset, w=w))(mg.tensor(X)), want, 1e-6)


@pytest.mark.parametrize("name", ["squeezenet", "resnet50"])
def test_the_onnx_packages_own_models_of_opset_9(name):
    stem = Path(onnx.__file__).parent / "backend/test/data/light" / f"light_{name}"
    want = onnx.numpy_helper.to_array(onnx.load_tensor(f"{stem}_output_0.pb"))
    with mg.no_grad():
        assert_close(load(f"{stem}.onnx")(mg.rand(1, 3, 224, 224)), want, 1e-6)


def sample():
    """A new `Merged` of tests/parity/test_onnx_files.py, as PyTorch 2.13's default exporter wrote it."""
    return onnx.load(ROOT / "tests/data/merged.onnx")


@pytest.mark.filterwarnings("error")
def test_pytorchs_metadata_says_which_tensors_are_weights_and_whose():
    model = load(sample())
    counts = [sum(p.numel() for p in part) for part in (model.parameters(), [model.get_parameter("shared.weight")])]
    # Two group norms, two layer norms, a linear layer that runs twice, the gain, and two layers of an LSTM
    assert counts == [2 * 8 + 2 * 8 + 20 + 1 + 2 * 160, 16]
    assert {"norm1.weight", "norm2.weight", "norm1.bias", "norm2.bias", "gain"} <= trained(model)
    assert "table" in dict(model.named_buffers())
    model(mg.tensor(noise(2, 4, 4)).float()).square().sum().backward()
    assert all(p.grad.any() for p in model.parameters())
    assert not model.norm1.weight.grad.equal(model.norm2.weight.grad)


@pytest.mark.parametrize("prefix", ["", "0."])
def test_a_state_that_has_the_merged_tensors_once_fills_every_copy(prefix):
    model = load(sample())
    once = {t.name for t in sample().graph.initializer}
    state = {prefix + key: x + 1 for key, x in model.state_dict().items() if key in once}
    (mg.nn.Sequential(model) if prefix else model).load_state_dict(state)
    assert prefix + "norm2.weight" not in state
    assert_equal(model.norm2.weight, [2] * 4)


TWO_NORMS = "h = LayerNormalization(x, w) y = LayerNormalization(h, w)"


def test_without_metadata_equal_new_weights_are_parted_with_a_warning():
    with pytest.warns(UserWarning, match="several layers read 'w'.*each has a copy"):
        model = load(parse(TWO_NORMS, w=[1, 1]))
    assert trained(model) == {"w", "w_1"}
    model.w_1.detach().mul_(3)
    assert_close(np.abs(host(model(mg.tensor(X)))), np.full(X.shape, 3), 1e-2)


def test_without_metadata_other_shared_weights_stay_tied_with_a_warning():
    with pytest.warns(UserWarning, match="several layers read 'w'.*train as one"):
        assert trained(load(parse(TWO_NORMS, w=[1, 2]))) == {"w"}


@pytest.mark.parametrize(("producer", "version"), [("minigrad", 10), ("pytorch", 9)])
def test_ties_stand_in_the_files_of_exporters_that_merge_nothing(producer, version):
    proto = parse(TWO_NORMS, w=[1, 1])
    proto.producer_name, proto.ir_version = producer, version
    with warnings.catch_warnings(action="error"):
        assert trained(load(proto)) == {"w"}


@pytest.mark.filterwarnings("error")
def test_without_metadata_the_exporters_ones_and_zeros_are_not_trained():
    nodes = """
        shape = Constant<value_ints = [1, 2, 8]>()
        groups = Reshape(x, shape)
        normal = InstanceNormalization(groups, ones, zeros)
        back = Reshape(normal, shape)
        plain = LayerNormalization(back, val_3)
        y = LSTM<hidden_size = 1>(plain, w, r, , , state, learnt)
    """
    weights = {"w": noise(1, 4, 8), "r": noise(1, 4, 1), "learnt": noise(1, 2, 1)}
    model = load(parse(nodes, ones=[1, 1], zeros=[0, 0], val_3=[1] * 8, state=np.zeros((1, 2, 1)), **weights))
    assert trained(model) == set(weights)

"""Zero points, quantizing, and models with int8 weights."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, quant

from ..support.helpers import assert_close, assert_equal, host, leaf, noise
from ..support.integers import PAIRS, assert_exact, draw


def shifted_product(a, b, a_zero, b_zero):
    return np.asarray((a.astype(np.int64) - a_zero) @ (b.astype(np.int64) - b_zero)).astype(np.int32)


@pytest.mark.parametrize(("left", "right"), PAIRS[:4])
@pytest.mark.parametrize(
    "shapes",
    [((3, 7, 1100), (3, 1100, 5)), ((2, 1, 4, 9), (3, 9, 2)), ((9,), (2, 9, 3)), ((2, 4, 9), (9,)), ((9,), (9,)),
     ((2, 0), (0, 3))],
)  # fmt: skip
def test_zero_points_are_subtracted_first(left, right, shapes):
    a, b = draw(left, *shapes[0]), draw(right, *shapes[1], seed=1)
    for a_zero in np.iinfo(left).min, 0, np.iinfo(left).max:
        for b_zero in 0, 5, np.iinfo(right).max:
            out = quant.matmul(mg.tensor(a), mg.tensor(b), a_zero, b_zero)
            assert_exact(out, shifted_product(a, b, a_zero, b_zero))


def test_zero_points_per_row_and_per_column():
    a, b = draw("uint8", 2, 4, 4), draw("int8", 4, 4)  # square, so that the wrong axis would go unnoticed by shape
    rows, columns, each = draw("uint8", 4), draw("int8", 4, seed=1), draw("uint8", 2, 4, 1)
    x, y = mg.tensor(a), mg.tensor(b)
    want = shifted_product(a, b, rows[:, None], columns)
    assert_exact(quant.matmul(x, y, mg.tensor(rows), mg.tensor(columns).long()), want)
    assert_exact(quant.matmul(x, y, mg.tensor(each), mg.tensor(columns)[None]), shifted_product(a, b, each, columns))
    assert_exact(quant.matmul(x, y, mg.tensor(7), mg.tensor([-3])), shifted_product(a, b, 7, -3))


def test_only_the_final_sum_has_to_fit():
    low = mg.full((140_000,), -128, dtype=mg.int8)
    assert quant.matmul(low, low, -127, -126).item() == 280_000
    assert quant.matmul(low, low, 127, 127).item() == 140_000 * 255**2 - 2 * 2**32


def test_int16_is_clamped_once_to_48_bits():
    low = np.full(280_000, -(2**15), np.int16)
    up_and_down = np.concatenate([low[:140_000], ~low[:140_000]])
    out = quant.matmul(mg.tensor(low[None]), mg.tensor(np.stack([low, ~low, up_and_down], 1)), mg.tensor([0]))
    assert_exact(out, np.array([[2**47 - 1, -(2**47), 140_000 * 2**15]]))


def ones(dtype):
    return mg.ones(2, 2, dtype=dtype)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: quant.matmul(ones(mg.int8), ones(mg.int8), 128), ValueError, "-128 to 127"),
        (lambda: quant.matmul(ones(mg.int8), ones(mg.uint8), 0, -1), ValueError, "0 to 255"),
        (lambda: quant.matmul(ones(mg.int16), ones(mg.int16), 1), ValueError, "8 bits"),
        (lambda: quant.matmul(ones(mg.int8), ones(mg.int8), 1.0), mg.DTypeError, "float"),
        (lambda: quant.matmul(ones(mg.float32), ones(mg.float32)), mg.DTypeError, "float32"),
        (lambda: quant.matmul(ones(mg.int8), ones(mg.int8), ones(mg.int8)), mg.ShapeError, "each row"),
        (lambda: quant.matmul(ones(mg.int8), ones(mg.int8), 0, mg.ones(3).to(mg.int8)), mg.ShapeError, "each column"),
        (lambda: quant.quantize(ones(mg.float32), 0.0), ValueError, "positive"),
        (lambda: quant.quantize(ones(mg.float32), mg.ones(2)), mg.ShapeError, "axis=None"),
        (lambda: quant.quantize(ones(mg.float32), mg.ones(3), axis=1), mg.ShapeError, "axis=1"),
        (lambda: quant.quantize(ones(mg.float32), 1, 0, mg.float16), mg.DTypeError, "float16"),
        (lambda: quant.quantize(ones(mg.int8), 1), mg.DTypeError, "int8"),
        (lambda: quant.dequantize(ones(mg.float32), 1), mg.DTypeError, "float32"),
        (lambda: quant.dequantize(ones(mg.int8), 1, 0, mg.int8), mg.DTypeError, "result"),
        (lambda: quant.fake_quantize(ones(mg.float32), 1, quant_max=255), ValueError, "quant_max"),
        (lambda: quant.quantize_dynamic(nn.Linear(2, 2), {nn.LSTM}), ValueError, "LSTM"),
        (lambda: quant.quantize_dynamic(nn.Linear(2, 2), {"head"}), AttributeError, "head"),
        (lambda: quant.quantize_dynamic(nn.Linear(2, 2), dtype=mg.float16), mg.DTypeError, "half"),
        (lambda: quant.DynamicLinear(3, 2)(ones(mg.float32)), mg.ShapeError, "in_features"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda: quant.matmul(ones(mg.int8), ones(mg.int8), mg.tensor([0, 200])),
        lambda: quant.matmul(ones(mg.int16), ones(mg.int16), mg.tensor([0, 1])),
        lambda: quant.quantize(mg.tensor([mg.nan]), 1),
        lambda: quant.quantize(mg.ones(2), mg.tensor([1.0, -1.0]), axis=0),
        lambda: quant.choose_qparams(mg.tensor([1, mg.inf]))[0],
    ],
)
def test_bad_values(call):
    with pytest.raises(ValueError):  # a GPU reports them at its next read
        host(call())


def test_quantize_rounds_to_even_and_clamps():
    x = mg.tensor([-mg.inf, -100, -0.75, -0.25, 0, 0.25, 0.75, 1.25, 100, mg.inf])
    assert_exact(quant.quantize(x, 0.5), np.int8([-128, -128, -2, 0, 0, 0, 2, 2, 127, 127]))
    assert_exact(quant.quantize(x.half(), 0.5, 3, mg.uint8), np.uint8([0, 0, 1, 3, 3, 3, 5, 5, 203, 255]))
    assert_exact(quant.quantize(x[-2:], 1, 2**24 + 1, mg.int32), np.int32([2**24 + 101, 2**31 - 1]))
    assert_exact(quant.dequantize(mg.tensor([-128, 127], dtype=mg.int8), 0.5, 127), np.float32([-127.5, 0]))


@pytest.mark.parametrize("dtype", [mg.int8, mg.uint8, mg.int16])
@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize("symmetric", [False, True])
def test_a_round_trip_is_within_half_a_step(dtype, axis, symmetric):
    values = (noise(4, 5, 6) + 0.5) * np.array([0, 0.01, 1, 100])[:, None, None]
    x = mg.tensor(values, dtype=mg.float32)
    scale, zero = quant.choose_qparams(x, dtype, axis=axis, symmetric=symmetric)
    levels = quant.quantize(x, scale, zero, dtype, axis=axis)
    back = quant.dequantize(levels, scale, zero, axis=axis)
    others = tuple(i for i in range(3) if axis is None or i != axis % 3)
    steps = 2 ** (8 * dtype.itemsize) - 2
    span = 2 * abs(values).max(others, keepdims=True) if symmetric else np.ptp(values, others, keepdims=True)
    assert (abs(host(back) - values) <= 0.51 * span / steps).all()
    assert_equal(back[0], np.zeros((5, 6)))
    assert_equal(quant.fake_quantize(x, scale, zero, dtype, axis=axis), back)


def test_fake_quantize_passes_gradients_straight_through():
    x, scale = leaf([-mg.inf, -4.4, -4.2, 0.3, 3.7, 3.8]), leaf(0.5)
    out = quant.fake_quantize(x, scale, quant_min=-8, quant_max=7)
    assert_equal(out, [-4, -4, -4, 0.5, 3.5, 3.5])
    out.backward(mg.arange(1.0, 7.0).double())
    assert_equal(x.grad, [0, 0, 3, 4, 5, 0])
    assert_close(scale.grad, np.dot([-8, -8, -8 + 8.4, 1 - 0.6, 7 - 7.4, 7], np.arange(1, 7)))


def mlp():
    return nn.Sequential(nn.Linear(40, 30), nn.ReLU(), nn.Sequential(nn.Linear(30, 5, bias=False)))


def test_a_quantized_model_is_close_and_leaves_the_original_alone():
    model, x = mlp(), mg.randn(2, 6, 40)
    small = quant.quantize_dynamic(model, {nn.Linear})
    assert type(model[0]) is nn.Linear and model.training and not small.training
    assert [type(small[0]), type(small[2][0])] == [quant.DynamicLinear] * 2
    assert_close(small(x), model(x), 0.01)
    assert_equal(small(x[0, 0]), small(mg.cat([x[0, :1], 1000 * x[1]]))[0])
    assert_equal(small[0](mg.zeros(40)), model[0].bias)
    assert small(x[:0]).shape == (0, 6, 5)
    assert small(x.half()).dtype is mg.float16 and small.half()[0].scale.dtype is mg.float32


@pytest.mark.parametrize("bad", [mg.nan, mg.inf])
def test_a_row_that_is_not_finite_stays_so(bad):
    x = mg.ones(2, 40)
    x[0, 3] = bad
    assert host(quant.quantize_dynamic(nn.Linear(40, 2))(x).isfinite()).tolist() == [[False] * 2, [True] * 2]


def test_a_very_wide_layer_does_not_wrap():
    layer = nn.Linear(140_000, 1, bias=False)
    nn.init.ones_(layer.weight)
    assert_close(quant.quantize_dynamic(layer)(mg.ones(140_000)), [140_000])


def test_a_quantized_model_saves_and_loads(tmp_path):
    small, other, x = quant.quantize_dynamic(mlp()), quant.quantize_dynamic(mlp()), mg.randn(3, 40)
    mg.save(small.state_dict(), tmp_path / "model")
    state = mg.load(tmp_path / "model")
    assert list(state) == ["0.qweight", "0.scale", "0.bias", "2.0.qweight", "2.0.scale"]
    assert state["0.qweight"].dtype is mg.int8
    other.load_state_dict(state)
    assert_equal(other(x), small(x))
    with pytest.raises(RuntimeError, match="qweight"):
        other.load_state_dict(mlp().state_dict())


def test_chosen_and_shared_layers_and_hooks():
    model = mlp()
    assert quant.quantize_dynamic(model, {"2"}, inplace=True) is model
    assert [type(model[0]), type(model[2][0])] == [nn.Linear, quant.DynamicLinear]
    layer = nn.Linear(2, 2)
    layer.register_forward_hook(lambda module, args, out: out * 0)
    twice = quant.quantize_dynamic(nn.Sequential(layer, layer))
    assert twice[0] is twice[1] and type(twice[1]) is quant.DynamicLinear
    assert_equal(twice(mg.ones(2)), [0, 0])


def test_a_quantized_transformer_runs_but_does_not_train():
    model, x = nn.TransformerEncoderLayer(16, 2, 32).eval(), mg.randn(5, 2, 16)
    small = quant.quantize_dynamic(model)
    assert type(small.linear1) is quant.DynamicLinear
    assert_close(small(x), model(x), 0.02)
    with pytest.raises(mg.GradientError, match="fake_quantize"):
        small(x).sum().backward()


def test_the_example(run_example):
    pytest.importorskip("sklearn")
    _, before, after, change, size = (
        line.split() for line in run_example("quantize", "--data", "digits", "--epochs", 2)
    )
    assert float(before[1].rstrip("%")) > 85 and after[0] == "int8"
    assert float(change[3]) > -1 and float(size[3]) > 3.5

"""Errors that say where, and the NaN finder."""

import contextlib
import dataclasses
import gc
import inspect
import math
import pickle
import threading
import warnings
import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad._core.dispatch_modes import active_modes
from minigrad.autograd import AnomalyError, detect_anomaly, is_anomaly_enabled, set_detect_anomaly
from minigrad.nn import functional as F

from ..support.helpers import assert_equal, host, leaf
from ..support.models import Apply, Stack
from ..support.op_checks import gradients, run
from ..support.op_table import OPS

Z = mg.zeros


def message(kind, function, *args):
    with pytest.raises(kind) as caught:
        function(*args)
    assert caught.type is kind
    return str(caught.value)


def next_line():
    return f"test_errors.py:{inspect.currentframe().f_back.f_lineno + 1}:"


# Layers in errors


@pytest.mark.parametrize("method", ["__call__", "forward"])
def test_a_shape_error_names_the_layer_once(method):
    text = message(mg.ShapeError, getattr(Stack(nn.Linear(5, 3)), method), Z(2, 4))
    assert text.startswith("linear:") and "(2, 4)" in text and "(3, 5)" in text
    assert text.count("in layer") == 1 and "in layer blocks.2.mlp.0 (Linear) of Stack" in text


def test_a_dtype_error_gives_both_tensors():
    text = message(mg.DTypeError, Stack(nn.Linear(4, 3).double()), Z(2, 4))
    assert f"mlp.0 (Linear) of Stack; given float32 (2, 4) on {Z(1).device}; its weight is float64 (3, 4)" in text


def test_the_layer_is_named_under_hooks_and_survives_pickling():
    model = Stack(nn.Linear(5, 3))
    for module in model.modules():
        module.register_forward_hook(lambda *_: None)
    with pytest.raises(mg.ShapeError) as caught:
        model(Z(2, 4))
    assert "blocks.2.mlp.0" in str(pickle.loads(pickle.dumps(caught.value)))


def test_layers_that_are_not_direct_children():
    body = nn.Sequential(nn.ReLU(), nn.Linear(5, 3))
    sliced = Apply(lambda m, x: m.body[1:](x), body=body)
    assert "layer body.1 (Linear)" in message(mg.ShapeError, sliced, Z(2, 4))
    loose = Stack(Apply(lambda m, x: nn.Linear(5, 3)(x)))
    assert "layer blocks.2.mlp.0.<Linear> (Linear)" in message(mg.ShapeError, loose, Z(2, 4))
    assert "\n  in Linear; given" in message(mg.ShapeError, body[1], Z(2, 4))


def test_a_caught_error_frees_the_activations_at_once():
    """A loop that shrinks the batch after running out of memory depends on it."""
    seen = []
    model = Stack(Apply(lambda m, x: seen.append(weakref.ref(x)) or x @ x))
    gc.disable()
    try:
        with contextlib.suppress(mg.ShapeError):
            model(Z(2, 4))
        assert seen[0]() is None
    finally:
        gc.enable()


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


@pytest.mark.parametrize("error", [ValueError("mine"), KeyError("mine"), Frozen(3)], ids=repr)
def test_a_users_error_keeps_its_message_and_gets_a_note(error):
    def fail(module, x):
        raise error

    before = str(error)
    try:
        Stack(Apply(fail))(Z(2, 4))
    except Exception as caught:
        assert caught is error and str(error) == before
    (note,) = error.__notes__
    assert "blocks.2.mlp.0 (Apply)" in note


AXES = {
    "add": (lambda: Z(2, 3) + Z(2, 4), "dim -1"),
    "linear": (lambda: nn.Linear(3, 4)(Z(2, 6, 5)), "dim 2 is 5, not 3"),
    "matmul": (lambda: Z(2, 6, 5) @ Z(4, 3), "dim 2 of the first and dim 0 of the second"),
    "batches": (lambda: Z(2, 1, 6, 5) @ Z(3, 4, 5, 3), "sizes 2 and 3 meet at dim -4"),
    "cat": (lambda: mg.cat([Z(2, 3), Z(4, 5)]), "dim 1 is 5, not 3"),
    "conv1d": (lambda: nn.Conv1d(3, 4, 1)(Z(2, 5, 7)), r"\(2, 5, 7\).*\(4, 3, 1\).*dim 1 is 5"),
    "conv2d": (lambda: nn.Conv2d(3, 4, 1)(Z(5, 7, 7)), r"\(5, 7, 7\).*\(4, 3, 1, 1\).*dim 0 is 5"),
    "conv_transpose2d": (lambda: nn.ConvTranspose2d(3, 4, 1)(Z(2, 5, 7, 7)), "3 channels, in dim 1"),
    "batch_norm": (lambda: nn.BatchNorm1d(3)(Z(2, 5)), r"\(2, 5\).*\(3,\).*dim 1"),
    "layer_norm": (lambda: nn.LayerNorm((3, 4))(Z(2, 5, 4)), "dim 1 is 5, not 3"),
    "lstm": (lambda: nn.LSTM(3, 4)(Z(6, 2, 5)), "dim 2 is 5, not 3"),
    "gru state": (lambda: nn.GRU(3, 4)(Z(6, 2, 3), Z(1, 7, 4)), "dim 1 is 7, not 2"),
    "attention": (lambda: F.scaled_dot_product_attention(Z(2, 3), Z(5, 3), Z(4, 3)), "value, dim 0 is 4, not 5"),
    "heads": (lambda: nn.MultiheadAttention(4, 2)(Z(3, 2, 4), Z(5, 1, 4), Z(5, 1, 4)), "key, dim 1 is 1, not 2"),
    "labels": (lambda: F.cross_entropy(Z(4, 3), Z(5).long()), "dim 0 is 5, not 4"),
    "mse": (lambda: F.mse_loss(Z(4, 3), Z(4, 2)), "mse_loss.*dim -1"),
    "binary": (lambda: F.binary_cross_entropy_with_logits(Z(4, 1), Z(4)), "the number of axes is 1, not 2"),
}


@pytest.mark.parametrize("name", AXES)
def test_the_axis_that_disagrees_is_named(name):
    with pytest.raises(mg.ShapeError, match=AXES[name][1]):
        AXES[name][0]()


@pytest.mark.parametrize("shapes", [[(4, 1), (4,)], [(4,), (4, 1)]])
@pytest.mark.parametrize("loss", [nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss, nn.KLDivLoss])
def test_a_loss_that_broadcasts_warns_at_the_users_line(loss, shapes):
    with pytest.warns(UserWarning, match=r"broadcast to \(4, 4\)") as caught:
        loss(reduction="sum")(*map(mg.ones, shapes))
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        loss(reduction="sum")(mg.ones(4, 1), mg.ones(4, 1))


# Anomalies


def test_a_forward_nan_shows_the_op_the_layer_and_the_line():
    line = next_line()
    model = Stack(Apply(lambda m, x: (x * 0 - 1).sqrt()))
    with detect_anomaly():
        text = message(AnomalyError, model, Z(2, 4))
    assert "sqrt created NaN" in text and "float32 (2, 4) all -1" in text and line in text
    assert text.count("blocks.2.mlp.0 (Apply) of Stack") == 1 and not active_modes


def test_a_backward_infinity_shows_the_forward_line_and_changes_no_gradient():
    line = next_line()
    model = Stack(Apply(lambda m, x: (x * 0).sqrt()))
    with detect_anomaly():
        text = message(AnomalyError, model(Z(2, 4)).sum().backward)
    assert "gradient of sqrt has inf" in text and line in text and "blocks.2.mlp.0" in text
    assert all(p.grad is None for p in model.parameters())


CREATED = {
    "log created -inf": lambda: Z(2).log(),
    "exp created inf": lambda: mg.tensor(1e3).exp(),
    "copy created inf": lambda: mg.full((2,), 1e6).half(),
    "copy_ created inf": lambda: Z(2).half().copy_(mg.full((2,), 1e6)),
    "div created NaN": lambda: Z(2).bfloat16().div_(0),
    "matmul created inf": lambda: mg.full((2, 2), 1e30) @ mg.full((2, 2), 1e30),
    "mul created inf": lambda: mg.tensor([-math.inf, 1e30]) * 1e30,  # beside a mask
    "sub created NaN": lambda: mg.tensor([math.nan, math.inf]) - math.inf,
    "(softmax|sub) created NaN": lambda: mg.full((2, 3), -math.inf).softmax(-1),  # a row that is all masked
}


@pytest.mark.parametrize("pattern", CREATED)
def test_what_an_op_creates_is_caught(pattern):
    with detect_anomaly(), pytest.raises(AnomalyError, match=pattern):
        CREATED[pattern]()


def assigned(x, hidden):
    x = x.clone()
    x[hidden] = -math.inf
    return x


MASKS = {
    "masked_fill": lambda x, hidden: x.masked_fill(hidden, -math.inf),
    "masked_fill_": lambda x, hidden: x.clone().masked_fill_(hidden, -math.inf),
    "where": lambda x, hidden: mg.where(hidden, -math.inf, x),
    "triu": lambda x, hidden: (x + mg.full((4, 4), -math.inf).triu(1)) / 2,
    "assigned": assigned,
    "half": lambda x, hidden: x.masked_fill(hidden, -math.inf).half().float(),
    "pad": lambda x, hidden: F.max_pool1d(F.pad(x, (1, 1), value=-math.inf), 3, 1, 1),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_deliberate_mask_is_no_anomaly(name):
    x = mg.randn(4, 4, requires_grad=True)
    with detect_anomaly():
        scores = MASKS[name](x, mg.ones(4, 4).triu(1).bool())
        loss = scores.softmax(-1)[:, 0] + scores.T.softmax(0)[0] + scores.logsumexp(-1)
        (loss.sum() + F.cross_entropy(scores, Z(4).long())).backward()
    assert x.grad.isfinite().all()


def test_masks_inside_layers_and_distributions_are_no_anomaly():
    layer, x = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), mg.randn(2, 3, 4)
    padding = mg.tensor([[False, False, True], [True, True, True]])
    logits = leaf([[0.0, 1.0, -math.inf]])
    with detect_anomaly():
        layer(x, mg.ones(3, 3).triu(1).bool(), padding).sum().backward()
        for choice in mg.distributions.Categorical(logits=logits), mg.distributions.Categorical(logits.softmax(-1)):
            divergence = mg.distributions.kl_divergence(choice, choice)
            (choice.entropy() + choice.log_prob(choice.sample()) + divergence).sum().backward()
        mg.multinomial(logits.softmax(-1), 2)
    assert logits.grad.isfinite().all()


def test_no_op_trips_it_on_the_way_to_finite_results():
    tripped = set()
    for record in OPS:
        for sample in record.samples if "float32" in record.dtypes else ():
            try:
                with detect_anomaly():
                    gradients(*run(record, sample, "float32", grad=True))
            except AnomalyError:
                outs, tensors = run(record, sample, "float32", grad=True)
                values = [x for x in (*outs, *gradients(outs, tensors)) if mg.is_tensor(x)]
                if all(np.isfinite(host(x)).all() for x in values):
                    tripped.add(record.name)
            except mg.GradientError:  # it writes to its argument, which is a leaf here
                continue
    assert tripped == set()


def test_a_nan_in_the_data_is_caught_only_if_it_reaches_a_gradient():
    data, w = mg.tensor([1.0, math.nan]), leaf([1.0, 1.0], mg.float32)
    with detect_anomaly():
        (data.nan_to_num() * w).sum().backward()
        assert "look at the data" in message(AnomalyError, (data * w).sum().backward)


def test_a_users_function_is_judged_by_the_gradient_that_it_returns():
    class Root(mg.autograd.Function):
        @staticmethod
        def forward(ctx, x, careful):
            ctx.careful = careful
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return (grad / 0).nan_to_num(0, 0) if ctx.careful else grad / 0, None

    with detect_anomaly():
        Root.apply(leaf(1.0), True).backward()
        line = next_line()
        text = message(AnomalyError, Root.apply(leaf(1.0), False).backward)
    assert "gradient of Root has inf" in text and line in text


def test_checkpoints_and_second_derivatives_are_watched():
    x = leaf([0.0, 1.0])
    with detect_anomaly():
        out = mg.utils.checkpoint.checkpoint(lambda x: x.exp().masked_fill(x > 0, -math.inf).softmax(0)[0], x)
        out.backward()
        assert "gradient of sqrt" in message(AnomalyError, mg.utils.checkpoint.checkpoint(mg.sqrt, x).sum().backward)
        (slope,) = mg.autograd.grad((x**1.25).sum(), x, create_graph=True)
        assert "gradient of pow" in message(AnomalyError, slope.sum().backward)


def test_errors_and_anomalies_inside_transforms():
    def slopes(function):
        return mg.func.vmap(mg.func.grad(lambda x: function(x).sum()))(Z(2, 3))

    with detect_anomaly():
        assert "gradient of sqrt has inf" in message(AnomalyError, slopes, mg.sqrt)
        assert slopes(lambda x: x.norm() + x ** (x + 2) + x.std()).isfinite().all()
    assert "id 7 is out of range" in message(IndexError, mg.func.vmap(nn.Embedding(3, 2).cpu()), mg.tensor([[7]]).cpu())


def test_the_mode_changes_no_number_and_keeps_nothing_alive():
    results = []
    for mode in False, True:
        mg.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Dropout(), nn.Flatten(), nn.Linear(8, 2))
        with set_detect_anomaly(mode):
            loss = model(mg.randn(3, 1, 4, 4)).square().sum()
            loss.backward()
            mg.optim.Adam(model.parameters()).step()
            results.append(model[0].weight)
            reference, model = weakref.ref(model), None
            gc.collect()
            assert reference() is None and loss.grad_fn is not None
    assert_equal(*results)


def test_switching_nests_and_is_for_one_thread():
    set_detect_anomaly(True)
    try:
        set_detect_anomaly(True)
        with set_detect_anomaly(False):
            assert not is_anomaly_enabled() and Z(1, device="cpu").log().isinf()
        with detect_anomaly(check_nan=False):
            assert is_anomaly_enabled() and Z(1).log().isinf()
        seen = []
        thread = threading.Thread(target=lambda: seen.append(Z(1, device="cpu").log().item()))
        thread.start()
        thread.join()
        assert seen == [-math.inf] and "log" in message(AnomalyError, Z(1).log)
    finally:
        set_detect_anomaly(False)
    assert "log" in message(AnomalyError, detect_anomaly()(mg.log), Z(1))
    assert "True or False" in message(TypeError, set_detect_anomaly, "no")
    assert not active_modes


def test_an_overwritten_tensor_shows_the_op_that_saved_it_and_the_first_write_since():
    y = leaf([1.0, 2.0]).exp()
    y += 1
    text = message(mg.GradientError, y.sum().backward)
    assert "ExpBackward saved" in text and "detect_anomaly()" in text
    with detect_anomaly(check_nan=False):
        x = leaf([1.0, 2.0]) * 1
        x += 1
        saving = next_line()
        y = x.sin()
        writing = next_line()
        x.detach()[0].zero_()
        x *= 2
        text = message(mg.GradientError, y.sum().backward)
    _, written, recorded = text.splitlines()
    assert writing in written and "SinBackward" in recorded and saving in recorded


def test_an_optimizer_step_before_backward_is_named():
    model = Stack(nn.Linear(4, 3))
    optimizer = mg.optim.SGD(model.parameters(), lr=0.1)
    with detect_anomaly():
        loss = model(Z(2, 4)).sum()
        loss.backward(retain_graph=True)
        for _ in range(40):
            optimizer.step()
        text = message(mg.GradientError, loss.backward)
    assert "`optimizer.step()`" in text and "blocks.2.mlp.0" in text

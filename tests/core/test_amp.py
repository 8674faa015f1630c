"""Half precision, autocast and loss scaling."""

import threading

import numpy as np
import pytest

import minigrad as mg
from minigrad import amp, nn, optim
from minigrad.nn import functional as F
from minigrad.utils.checkpoint import checkpoint

from ..support.helpers import assert_close, assert_equal, host

HALVES = pytest.mark.parametrize("half", [mg.float16, mg.bfloat16], ids=str)


@pytest.fixture
def kind(device):
    return mg.device(device).type


def product_dtype(device=None):
    x = mg.ones(2, 2, device=device)
    return (x @ x).dtype


@HALVES
def test_products_and_reductions_accumulate_in_float32(half):
    x = mg.ones(4096, 2, dtype=half)  # counting in float16 stalls at 2048, and in bfloat16 at 256
    totals = [
        x.T @ x, x[:, 0] @ x[:, 1], x.T.expand(3, 2, -1) @ x.expand(3, -1, 2), F.linear(x.T, x.T), x.sum(0),
        x[:, 0].sum(), x.cumsum(0)[-1], x.norm(1, 0), F.conv1d(x.T[..., None], x.T[..., None]), x.mean(0) * 4096,
    ]  # fmt: skip
    for total in totals:
        assert total.dtype is half
        assert_equal(total, np.full(total.shape, 4096))
    broadcast = mg.ones(2, dtype=half, requires_grad=True)
    (x * broadcast).sum().backward()
    assert_equal(broadcast.grad, [4096, 4096])
    assert_equal(mg.full((4, 2), 2.0**15, dtype=half).mean(0), [2**15] * 2)  # whose sum overflows float16


def test_blocks_nest_and_restore(kind):
    block = mg.autocast(kind, mg.float16)
    with block:
        with mg.autocast(kind, enabled=False):
            assert product_dtype() is mg.float32 and not mg.is_autocast_enabled(kind)
            with block:
                assert product_dtype() is mg.float16
            assert product_dtype() is mg.float32
        with mg.autocast(kind, mg.bfloat16), mg.autocast(kind):
            assert product_dtype() is mg.get_autocast_dtype(kind) is mg.bfloat16
        assert product_dtype() is mg.float16 and mg.is_autocast_enabled(kind)
    with pytest.raises(ZeroDivisionError), block:
        raise ZeroDivisionError
    assert product_dtype() is mg.float32
    assert block(product_dtype)() is mg.float16


def test_it_is_per_thread_and_per_type_of_device():
    seen = []
    with mg.autocast("cpu"):
        thread = threading.Thread(target=lambda: seen.append(product_dtype("cpu")))
        thread.start()
        thread.join()
        with mg.autocast("cuda", enabled=False):
            seen.append(product_dtype("cpu"))
    with mg.autocast("cuda"):
        seen += [product_dtype("cpu"), mg.ones(2, device="cpu").half().sum().dtype]
    assert seen == [mg.float32, mg.bfloat16, mg.float32, mg.float16]


def test_only_a_gpu_widens_what_outgrows_float16(kind):
    x = mg.full((2, 4), 300.0).half()
    with mg.autocast(kind, mg.float16):
        outs = [x.sum(), x.exp(), x**2, x.square(), x.softmax(0), x.log_softmax(1), F.layer_norm(x, 4)]
        outs += [F.group_norm(x, 2), F.rms_norm(x, 4, x[0])]
        outs += [x.norm(), x.cumsum(0), x.cumprod(0), x.log(), x.expm1(), x.rsqrt(), x.reciprocal(), x.dist(-x)]
        assert x.prod(0)[0] == 90_000 and mg.cdist(x * 200, -x).isfinite().all()
        assert {out.dtype for out in outs} == {mg.float32 if kind == "cuda" else mg.float16}
        assert x.sum(dtype=mg.float16).dtype is x.softmax(1, mg.float16).dtype is mg.float16


def test_bad_arguments():
    with pytest.raises(mg.DeviceError, match="cuda:0"):
        mg.autocast("cuda:0")
    with pytest.raises(mg.DTypeError, match="int8"):
        mg.autocast("cpu", mg.int8)
    with pytest.raises(ValueError, match="growth_factor"):
        amp.GradScaler("cpu", growth_factor=1)
    with pytest.raises(RuntimeError, match="disabled"):
        amp.GradScaler("cpu").load_state_dict({})


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.images = nn.Sequential(nn.Conv1d(3, 4, 1), nn.BatchNorm1d(4), nn.ConvTranspose1d(4, 4, 1), nn.Tanh())
        self.lstm, self.gru = nn.LSTM(8, 8), nn.GRU(8, 8)
        self.attend, self.head = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu"), nn.Linear(8, 3)

    def forward(self, x):
        x = self.gru(self.lstm(self.images(x))[0], mg.zeros(1, 4, 8))[0]
        return self.head(self.attend(x, mg.zeros(6, 6)) + self.attend(x.float())).flatten(0, 1)


@HALVES
def test_gradients_are_the_same_inside_outside_and_through_checkpoints(kind, half):
    model, x, labels = Mixed(), mg.randn(6, 3, 8), mg.randint(3, (24,))

    def gradients(forward, cast_forward, cast_backward):
        with mg.autocast(kind, half, cast_forward):
            loss = F.cross_entropy(forward(x), labels)
        with mg.autocast(kind, half, cast_backward):
            grads = mg.autograd.grad(loss, list(model.parameters()))
        assert {loss.dtype, *[grad.dtype for grad in grads]} == {mg.float32}
        return np.concatenate([host(grad).ravel() for grad in grads])

    full, mixed = gradients(model, False, False), gradients(model, True, False)
    assert 0 < np.linalg.norm(mixed - full) < 10 * mg.finfo(half).eps * np.linalg.norm(full)
    assert_equal(gradients(model, True, True), mixed)
    assert_equal(gradients(lambda x: checkpoint(model, x), True, False), mixed)
    assert_equal(gradients(lambda x: checkpoint(model, x), False, True), full)


def test_backward_inside_a_block_keeps_float32_where_forward_had_it(kind):
    a = (mg.randn(4, 4) + 4 * mg.eye(4)).requires_grad_()
    (want,) = mg.autograd.grad(mg.linalg.inv(a).square().sum(), a)
    with mg.autocast(kind):
        assert_equal(mg.autograd.grad(mg.linalg.inv(a).square().sum(), a)[0], want)


def test_a_weight_that_changes_inside_a_block_is_cast_again(kind):
    layer = nn.Linear(1, 1, bias=False)
    with mg.autocast(kind):
        for value in 1, 2:
            nn.init.constant_(layer.weight, value)
            assert layer(mg.ones(1)).item() == value


@pytest.mark.parametrize("cast_inputs", [None, mg.float32])
def test_custom_functions(kind, cast_inputs):
    class Product(mg.autograd.Function):
        @staticmethod
        @amp.custom_fwd(device_type=kind, cast_inputs=cast_inputs)
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a @ b

        @staticmethod
        @amp.custom_bwd(device_type=kind)
        def backward(ctx, grad):
            a, b = ctx.saved_tensors
            return grad @ b.T, a.T @ grad

    a, b = mg.ones(2, 3, requires_grad=True), mg.ones(3, 4).half().requires_grad_()
    with mg.autocast(kind, mg.float16):
        out = Product.apply(a, b)
    out.sum().backward()
    assert out.dtype is (cast_inputs or mg.float16)
    assert_equal(a.grad, np.full((2, 3), 4))
    assert_equal(b.grad, np.full((3, 4), 2))


@pytest.mark.parametrize(("enabled", "want"), [(True, -1e-8), (False, 0)])
def test_scaling_saves_a_gradient_that_would_underflow(kind, enabled, want):
    weight, scaler = mg.zeros(1, 1, requires_grad=True), amp.GradScaler(kind, enabled=enabled)
    with mg.autocast(kind, mg.float16):
        loss = (mg.ones(1, 1) @ weight).float().sum() * 1e-8
    scaler.scale(loss).backward()
    scaler.step(optim.SGD([weight], lr=1))
    scaler.update()
    assert weight.item() == pytest.approx(want, rel=1e-3)


def test_an_overflow_skips_only_its_own_optimizer(kind):
    a, b = mg.ones(1, requires_grad=True), mg.ones(1, requires_grad=True)
    scaler, first, second = amp.GradScaler(kind, 8), optim.SGD([a], lr=0.5), optim.SGD([b], lr=0.5)
    mg.autograd.backward(scaler.scale([a * mg.inf, b * 3]))
    scaler.unscale_(second)
    assert_close(b.grad, [3])
    scaler.step(first)
    scaler.step(second)
    scaler.update()
    assert (a.item(), b.item(), scaler.get_scale()) == (1, -0.5, 4)


def test_calls_out_of_order_are_refused_and_change_nothing(kind):
    weight, scaler = mg.ones(1, requires_grad=True), amp.GradScaler(kind)
    optimizer = optim.SGD([weight], lr=1)
    with pytest.raises(RuntimeError, match="no loss"):
        scaler.step(optimizer)
    scaler.scale(weight * 3).backward()
    with pytest.raises(RuntimeError, match="no gradient"):
        scaler.update()
    with pytest.raises(RuntimeError, match="closure"):
        scaler.step(optimizer, lambda: 0)
    scaler.step(optimizer)
    for again in scaler.step, scaler.unscale_:
        with pytest.raises(RuntimeError, match="already"):
            again(optimizer)
    assert (weight.item(), weight.grad.item()) == (-2, 3)
    half = mg.ones(1).half().requires_grad_()
    scaler.scale(half).backward()
    with pytest.raises(ValueError, match="float16"):
        scaler.step(optim.SGD([half], lr=1))


def test_the_scaler_saves_and_loads(kind, tmp_path):
    saved, loaded = amp.GradScaler(kind, 8, 3, 0.25, 7), amp.GradScaler(kind)
    mg.save(saved.state_dict(), tmp_path / "scaler")
    loaded.load_state_dict(mg.load(tmp_path / "scaler"))
    settings = loaded.get_growth_factor(), loaded.get_backoff_factor(), loaded.get_growth_interval()
    assert (loaded.get_scale(), *settings) == (8, 3, 0.25, 7)


@pytest.mark.skipif(mg.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_the_default_scaler_does_nothing():
    with pytest.warns(UserWarning, match="disabled"):
        scaler = amp.GradScaler()
    x = mg.ones(1)
    assert scaler.scale(x) is x and scaler.get_scale() == 1 and scaler.state_dict() == {}

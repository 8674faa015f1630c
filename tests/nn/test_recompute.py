import gc
import random
import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.utils.checkpoint import checkpoint, checkpoint_sequential
from tests.support.helpers import assert_close, assert_equal, leaf, noise


def call(function, *args, **kwargs):
    return function(*args, **kwargs)


def network():
    mg.manual_seed(1)
    layers = [nn.Linear(4, 8), nn.Tanh(), nn.Dropout(0.5), nn.Linear(8, 8), nn.ReLU(inplace=True), nn.LayerNorm(8)]
    return nn.Sequential(*layers, nn.Linear(8, 4)).double()


@pytest.mark.parametrize("run", [
    lambda net, x: checkpoint(net, x, use_reentrant=False),
    lambda net, x: checkpoint(net, x, use_reentrant=True),
    lambda net, x: checkpoint(lambda x: checkpoint(net[2:], net[:2](x)), x),
    lambda net, x: checkpoint_sequential(net, 3, x),
], ids=["plain", "reentrant", "nested", "sequential"])  # fmt: skip
def test_parameters_get_the_same_gradients_when_no_input_requires_grad(run):
    found = []
    for way in run, call:
        net = network()
        loss = way(net, mg.tensor(noise(5, 4))).sin().sum()
        between = mg.rand(3)
        loss.backward(retain_graph=True)
        loss.backward()
        found.append([loss, between, mg.rand(3), *(p.grad for p in net.parameters())])
    for got, want in zip(*found):
        assert_equal(got, want)


def test_structured_results_and_second_derivatives():
    found = []
    for way in checkpoint, call:
        net, x = network(), leaf(noise(5, 4))
        out = way(lambda x, *, scale, net=net: {"y": (net(x) * scale, "tag"), "rest": x.exp().unbind()}, x, scale=2)
        assert out["y"][1] == "tag"
        (slope,) = mg.autograd.grad(out["y"][0].sin().sum() + out["rest"][1].prod(), x, create_graph=True)
        found.append([slope, *mg.autograd.grad(slope.square().sum(), [x, net[0].weight])])
        assert x.grad is None
    for got, want in zip(*found):
        assert_equal(got, want)


def test_values_in_between_are_freed_and_computed_once_more():
    arrays = []

    def function(x):
        hidden = x.exp()
        arrays.append(weakref.ref(hidden._array))
        return hidden.sin().sum()

    gc.disable()
    try:
        x = leaf([1, 2])
        loss = checkpoint(function, x)
        assert [array() for array in arrays] == [None]
        loss.backward()
        assert [array() for array in arrays] == [None, None]
    finally:
        gc.enable()
    assert_equal(x.grad, x.exp().cos() * x.exp())


@pytest.mark.parametrize("which", range(4), ids=["argument", "parameter", "constant", "result"])
def test_a_write_before_backward_is_an_error(which):
    x, bias, scale = mg.ones(2), leaf([1, 2]), mg.ones(2).double()
    out = checkpoint(lambda x: ((x + bias) * scale).exp(), x)
    with mg.no_grad():
        [x, bias, scale, out][which].add_(1)
    with pytest.raises(mg.GradientError, match="inplace"):
        out.sum().backward()


def test_a_function_that_has_changed_is_an_error():
    net = network()
    out = checkpoint(net, mg.tensor(noise(5, 4)))
    net.eval()
    with pytest.raises(mg.GradientError, match="other ops"):
        out.sum().backward()


class Stateful(nn.Module):
    """It masks its weight, moves a buffer that it then reads, and draws from several generators."""

    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.own = nn.Linear(4, 4), nn.BatchNorm1d(4, momentum=None), mg.Generator()
        self.register_buffer("level", mg.ones(4))

    def forward(self, x):
        self.linear.weight.data *= 0.9
        self.level.add_(x.detach().mean(0))
        return (self.norm(self.linear(x)) + self.level).sin() * mg.rand(4, generator=self.own) * mg.rand(4)


@pytest.mark.parametrize("prepare", [lambda step: step, mg.compile(fullgraph=True)], ids=["eager", "compiled"])
@pytest.mark.parametrize("run", [checkpoint, lambda *call: checkpoint(checkpoint, *call)], ids=["plain", "nested"])
def test_the_second_run_sees_what_the_first_did_and_changes_nothing(run, prepare):
    found = []
    for way, wrap in (run, prepare), (call, lambda step: step):
        mg.manual_seed(0)
        net = Stateful()

        @wrap
        def step(x, way=way, net=net):
            loss = way(net, way(net, x)).sum()
            net.linear.bias.data.add_(1)
            return mg.autograd.grad(loss, [*net.parameters()], retain_graph=True) + mg.autograd.grad(loss, x)

        grads = [slope for _ in range(3) for slope in step(mg.randn(6, 4, requires_grad=True))]
        found.append([*grads, *net.state_dict().values(), net.own.get_state(), mg.get_rng_state()])
    for got, want in zip(*found, strict=True):
        assert_close(got, want, 1e-4)


@pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: mg.manual_seed(3) and mg.rand(())])
def test_other_sources_of_noise_repeat_and_move_on_once(draw):
    found = []
    for way in checkpoint, call:
        random.seed(0), np.random.seed(0)
        x = leaf([1, 2])
        loss = way(lambda x: (x * draw()).sin().sum(), x)
        between = random.random(), np.random.rand(), mg.rand(()).item()
        loss.backward()
        found.append([x.grad.tolist(), between, random.random(), np.random.rand(), mg.rand(()).item()])
        mg.manual_seed(0)
    assert found[0] == found[1]


def test_a_segment_may_begin_by_writing_to_its_argument():
    x = leaf([-1, 2])
    out = checkpoint(lambda y: y.mul_(3).relu_().sin(), x * 2)
    assert_close(mg.autograd.grad(out.sum(), x)[0], [0, 6 * np.cos(12)])


def test_a_constant_that_no_gradient_saves_is_watched_too():
    x, shift, weight = leaf([1, 2]), mg.ones(2), leaf([3, 4])
    out = checkpoint(lambda x: ((x + shift) * weight).sin().sum(), x)
    weight.data = weight.data * 0
    assert_close(mg.autograd.grad(out, x, retain_graph=True)[0], np.cos([6, 12]) * [3, 4])
    shift.add_(1)
    with pytest.raises(mg.GradientError, match="inplace"):
        out.backward()


class Reassigning(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", mg.ones(()))

    def forward(self, x):
        self.level = self.level + x.detach().mean()
        return x * self.level


@pytest.mark.parametrize("source", ["array", "number", "order", "buffer"])
def test_a_second_run_with_other_values_is_an_error(source):
    mg.set_default_device("cpu")  # a GPU is not made to wait for this check
    rng = np.random.default_rng(0)
    function = {
        "array": lambda x: x * mg.tensor(rng.random(5000)),
        "number": lambda x: (x * rng.random()).sum(),
        "order": lambda x: x[rng.permutation(5000)].sin(),
        "buffer": Reassigning(),
    }[source]
    x = mg.tensor(noise(5000) + 1, device="cpu", requires_grad=True)
    with pytest.raises(mg.GradientError, match="other values"):
        checkpoint(function, x).sum().backward()
    assert x.grad is None


def test_results_that_are_not_finite_still_agree():
    x = leaf([-1, 0, 2])
    checkpoint(lambda x: x.log(), x).backward(mg.ones(3).double())
    assert x.grad.tolist() == [-1, np.inf, 0.5]

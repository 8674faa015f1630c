import gc
import weakref

import pytest

import minigrad as mg
from minigrad import nn
from minigrad.utils.checkpoint import checkpoint, checkpoint_sequential
from tests.support.helpers import assert_equal, leaf, noise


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

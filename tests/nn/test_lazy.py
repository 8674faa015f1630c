"""Layers that take their sizes from their first input."""

import copy
import pickle

import pytest

import minigrad as mg
from minigrad import nn

from ..support.helpers import assert_equal


def network():
    return nn.Sequential(nn.LazyConv1d(3, 2), nn.LazyBatchNorm1d(), nn.Flatten(), nn.LazyLinear(2))


def test_an_optimizer_made_before_the_first_call_trains_the_parameters():
    model, x = network(), mg.randn(4, 2, 5)
    optimizer = mg.optim.SGD(model.parameters(), lr=1)
    model(x).sum().backward()
    bias = model[3].bias.detach().clone()
    optimizer.step()
    assert_equal(model[3].bias, bias - 4)
    assert 0 < bias.abs().max() <= 12**-0.5 and not model[3]._forward_pre_hooks


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), mg.compile])
def test_a_copy_loads_a_state_before_its_first_call(copied):
    source, model, x = network().eval(), copied(network().eval()), mg.randn(4, 2, 5)
    out = source(x)
    getattr(model, "_orig_mod", model).load_state_dict(source.state_dict())
    for _ in range(3):
        assert mg.allclose(model(x), out, atol=1e-6)


def test_a_state_with_some_of_the_parameters_keeps_those():
    layer = nn.LazyLinear(2)
    layer.load_state_dict({"bias": mg.full((2,), 7.0)}, strict=False)
    assert layer(mg.zeros(3)).tolist() == [7, 7] and layer.weight.any()


@pytest.mark.parametrize("use", [nn.init.zeros_, nn.init.xavier_uniform_, lambda x: x.numel(), lambda x: x.shape])
def test_a_parameter_without_a_shape_cannot_be_used(use):
    with pytest.raises(ValueError, match="has no shape yet"):
        use(nn.LazyLinear(2).weight)


def test_a_load_that_fails_leaves_it_lazy():
    layer = nn.LazyLinear(2)
    with pytest.raises(RuntimeError, match="stray"):
        layer.load_state_dict({**nn.Linear(3, 2).state_dict(), "stray": mg.ones(1)})
    assert layer.has_uninitialized_params() and layer(mg.ones(5)).shape == (2,)

"""A compiled Module is the module, and the results of a replay stay differentiable."""

import copy
import pickle

import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.utils.checkpoint import checkpoint

from ..support.compile_cases import batch, everything, floats, network, training_step
from ..support.helpers import assert_close

pytestmark = pytest.mark.filterwarnings("error:compile")


def test_a_module_stays_differentiable(alike):
    def program(compiler):
        first, model = nn.Linear(4, 4), network(nn.BatchNorm1d(6), nn.Dropout(0.3))
        fast, opt = compiler(model), optim.SGD([*first.parameters(), *model.parameters()], 0.1)
        model[0].bias.register_hook(lambda grad: grad * 2)
        for i in range(4):
            opt.zero_grad()
            a, b = fast(first(floats(8, 4, seed=i))), fast(first(floats(8, 4, seed=i + 9)))  # two calls in flight
            (a * b).mean().backward()
            opt.step()
            yield from (a, first.weight.grad, *everything(model))

    alike(program, at_least=7)


def test_a_result_that_is_not_used_gives_no_gradient(alike):
    def program(compiler):
        weights = [mg.zeros(3, requires_grad=True) for _ in range(3)]
        function = compiler(lambda: (weights[0] * 2, (weights[0] * weights[1]).sqrt(), weights[2].exp()))
        for used in [[0], [0], [0, 2], [0, 1, 2]]:
            outs = function()
            yield from mg.autograd.grad([outs[i].sum() for i in used], weights, allow_unused=True)

    alike(program)


def test_results_that_feed_each_other_or_share_a_trunk(alike):
    def program(compiler):
        trunk, head, other = nn.Linear(4, 4), nn.Linear(2, 3), nn.Linear(4, 1)

        @compiler
        def function(x):
            mean, spread = trunk(x).tanh().chunk(2, 1)
            return mean, head(mean * spread), spread.exp(), other(x)

        for i in range(4):
            mean, out, spread, apart = function(floats(5, 4, seed=i))
            mean.retain_grad(), mean.register_hook(lambda grad: -grad)
            apart.sum().backward()
            (out.square().sum() + spread.sum() * (i != 2)).backward()
            yield from (mean.grad, trunk.weight.grad, head.bias.grad, other.weight.grad)

    alike(program)


def test_second_derivatives_through_a_module(alike):
    def program(compiler):
        model = network()
        fast = compiler(model)
        for i in range(3):
            x = floats(5, 4, seed=i).requires_grad_()
            mg.autograd.grad(fast(x).sum(), x, create_graph=True)[0].square().sum().backward()
            yield from everything(model)

    alike(program, at_least=1)
    noisy, x = mg.compile(nn.Dropout()), floats(3).requires_grad_()
    with pytest.raises(mg.GradientError, match="draws random numbers"):
        mg.autograd.grad([noisy(x), noisy(x)][1].sum(), x, create_graph=True)


def test_a_module_notices_writes_to_what_it_saved_and_frees_it(replays):
    fast = mg.compile(nn.Sequential(nn.Linear(4, 3), nn.Sigmoid()))
    outs = [fast(floats(2, 4)) for _ in range(3)]
    assert len(replays) == 2
    with pytest.raises(mg.GradientError, match="modified"):
        outs[1].mul_(2).sum().backward()
    outs[2].sum().backward()
    with pytest.raises(mg.GradientError, match="freed"):
        outs[2].sum().backward()


def test_a_compiled_module_is_the_module():
    model = network(nn.Dropout())
    fast = mg.compile(model).eval()
    assert isinstance(fast, nn.Sequential) and not model.training and fast._orig_mod is model
    assert (list(fast.state_dict()), repr(fast), len(fast[:2])) == (list(model.state_dict()), repr(model), 2)
    for duplicated in copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)):
        assert duplicated[0].weight is not model[0].weight
        for _ in range(2):
            assert_close(duplicated(floats(2, 4)), model(floats(2, 4)))
        assert duplicated.compiled.traces == ["the first call"]


def test_a_compiled_module_inside_a_step_or_a_checkpoint(alike):
    def program(compiler):
        model = compiler(network())
        step = compiler(training_step(model, optim.SGD(model.parameters(), 0.1)))
        for i in range(4):
            yield step(*batch(i))
            checkpoint(model, floats(2, 4)).sum().backward()
            yield from everything(model)

    alike(program)

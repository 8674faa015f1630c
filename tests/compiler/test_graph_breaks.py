"""What cannot be traced is an error that says why, or runs eagerly with one warning."""

import copy
import random
import types

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.compiler import CompileError

from ..support.compile_cases import floats
from ..support.helpers import assert_equal

pytestmark = pytest.mark.filterwarnings("error:compile")


def stepping_a_scheduler(x):
    opt = optim.SGD([mg.ones(1, requires_grad=True)])
    return optim.lr_scheduler.StepLR(opt, 1) and x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x * x.sum().item(), r"item\(\)"),
        (lambda x: x if x.sum() > 0 else -x, "branch"),
        (lambda x: x[x > 0], "shape that depends on data"),
        (lambda x: x.unique(), "shape that depends on data"),
        (lambda x: mg.from_numpy(x.cpu().numpy() * 2), r"numpy\(\)"),
        (lambda x: mg.tensor([x[0], x[1]]), "list of tensors"),
        (lambda x: mg.tensor(len(str(x))), "printing"),
        (lambda x: mg.manual_seed(3) and x, "seeding"),
        (stepping_a_scheduler, r"scheduler\.step"),
    ],
)
def test_what_cannot_be_traced_names_the_line_or_runs_eagerly(function, message):
    with pytest.raises(CompileError, match=rf"(?s){message}.*test_graph_breaks\.py:\d+: `.*(lambda x|StepLR)"):
        mg.compile(function)(floats(3))
    lenient = mg.compile(function, fullgraph=False)
    with pytest.warns(UserWarning, match=message) as caught:
        for i in range(3):
            assert_equal(lenient(floats(3, seed=i)), function(floats(3, seed=i)))
    assert len(caught) == 1


def test_a_module_that_cannot_be_traced_runs_once_for_each_call():
    class Branching(nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x) * x.max().item()

    fast = mg.compile(Branching(4))
    with pytest.warns(UserWarning, match="running eagerly") as caught:
        [fast(floats(3, 4)) for _ in range(3)]
    assert (len(caught), fast.num_batches_tracked.item()) == (1, 3)
    with pytest.raises(CompileError, match="item"):
        mg.compile(Branching(4), fullgraph=True)(floats(3, 4))


class Doubled(mg.autograd.Function):
    forward = backward = staticmethod(lambda ctx, x: x * 2)


def factor_or_zeros(x):
    try:
        return mg.linalg.cholesky(x)
    except RuntimeError:
        return x * 0


def test_other_refusals():
    weight = mg.ones(3, requires_grad=True)
    for function, argument, message in [
        (lambda x: x.sum().backward(), weight * 2, "ops that ran before the call"),
        (lambda x: mg.tensor(x), np.ones(3), "NumPy array as an argument"),
        (lambda xs: xs.append(1), [], "change to a list"),
        (lambda x: x.unsqueeze_(0).sum(), mg.ones(3), "argument's shape"),
        (lambda x: mg.distributions.Normal(x, 1, validate_args=False), mg.ones(3), "result of type Normal"),
        (lambda x: ((y := x * 2), y[0]), weight, "shares memory"),
        (lambda x: ((y := x * 2).retain_grad(), y + 1), weight, "retain_grad"),
        (lambda x: x.register_hook(mg.neg) and x * 2, weight * 2, "hooks"),
        (Doubled.apply, weight, r"Doubled\.backward"),
        (factor_or_zeros, -mg.eye(2, device="cpu"), "catching the error"),
    ]:
        with pytest.warns(UserWarning, match=message):
            mg.compile(function, fullgraph=False)(argument.clone() if mg.is_tensor(argument) else copy.copy(argument))
        with pytest.raises(CompileError, match=message):
            mg.compile(function, fullgraph=True)(argument)


def counting():
    state = types.SimpleNamespace(steps=0)

    def function(x):
        state.steps += 1
        return x * state.steps

    return function


def fetching():
    batches = iter(mg.arange(99.0))
    return lambda x: x * next(batches)


def drawing(generator):
    return lambda x: x * generator.random()


def collecting():
    kept = []
    return lambda x: kept.append(x * 2) or sum(kept)


def two_rates():
    (weight := mg.ones((), requires_grad=True)).grad = mg.ones(())
    opt = optim.SGD([weight], 0.5)

    def function(x):
        for opt.param_groups[0]["lr"] in 0.25, 0.5:
            opt.step()
        return weight.detach() * x

    return function


def rebinding():
    weight = nn.Parameter(mg.ones(()))
    return lambda x: setattr(weight, "data", weight.data + x) or weight.detach().clone()


@pytest.mark.parametrize(
    "make",
    [
        counting, fetching, collecting, rebinding, two_rates, lambda: drawing(random.Random(0)),
        lambda: drawing(np.random.default_rng(0)),
    ],
)  # fmt: skip
def test_a_function_that_changes_python_state_runs_eagerly(make):
    function, original = mg.compile(make()), make()
    with pytest.warns(UserWarning, match="running eagerly, because every call") as caught:
        for _ in range(6):
            assert_equal(function(mg.ones(())), original(mg.ones(())))
    assert len(caught) == 1
    strict = mg.compile(make(), fullgraph=True)
    with pytest.raises(CompileError, match="every call"):
        [strict(mg.ones(())) for _ in range(6)]


def test_a_log_is_not_replayed_and_says_so(replays):
    log = []
    function = mg.compile(lambda x: log.append("called") or x + 1)
    with pytest.warns(UserWarning, match="appends to log"):
        [function(mg.ones(2)) for _ in range(5)]
    assert (len(log), len(replays)) == (2, 3)

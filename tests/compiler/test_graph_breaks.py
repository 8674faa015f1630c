"""What cannot be replayed runs eagerly, says why and warns once, or with `fullgraph=True` is an error."""

import contextlib
import copy
import os
import random
import re
import sys
import time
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
        (lambda x: print(end="") or x, "print, which may have effects"),
        (lambda x: x * (time.time() > 0), r"time\.time, which may have"),
        (lambda x: x * os.path.exists("absent"), r"(os\.stat|_path_exists), which may have"),  # in C on Windows
        (lambda x: x * np.random.default_rng(0).random(), "default_rng"),
        (lambda x: mg.from_numpy(np.ones(3, "f")).to(x.device), "an array's own memory"),
        (lambda x: x * len(floats.__globals__), "the attribute __globals__"),
        (lambda x: x * eval("2"), "eval"),
    ],
)
def test_what_cannot_be_traced_names_the_line_or_runs_eagerly(function, message):
    where = rf"(?s){message}.*test_graph_breaks\.py:\d+: `.*(lambda x|StepLR)"
    with pytest.raises(CompileError, match=where):
        mg.compile(function, fullgraph=True)(floats(3))
    lenient = mg.compile(function)
    with pytest.warns(UserWarning, match=message) as caught:
        for i in range(9):
            assert_equal(lenient(floats(3, seed=i)), function(floats(3, seed=i)))
    assert len(caught) == 1 and len(lenient.traces) == 3 and re.search(where, lenient.traces[0])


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


def suppressing(x):
    with contextlib.suppress(RuntimeError):
        return mg.linalg.cholesky(x)


def test_other_refusals():
    weight = mg.ones(3, requires_grad=True)
    for function, argument, message in [
        (lambda x: x.sum().backward(retain_graph=True), weight * 2, "ops that ran before the call"),
        (lambda x: mg.tensor(x), np.ones(3), "NumPy array as an argument"),
        (lambda xs: xs.append(1), [], "change to a list"),
        (lambda x: x.unsqueeze_(0).sum(), mg.ones(3), "argument's shape"),
        (lambda x: mg.distributions.Normal(x, 1, validate_args=False), mg.ones(3), "result of type Normal"),
        (lambda x: ((y := x * 2), y[0]), weight, "shares memory"),
        (lambda x: ((y := x * 2).retain_grad(), y + 1), weight, "retain_grad"),
        (lambda x: x.register_hook(mg.neg) and x * 2, weight * 2, "hooks"),
        (Doubled.apply, weight, r"Doubled\.backward"),
        (factor_or_zeros, -mg.eye(2, device="cpu"), "catching the error"),
        (factor_or_zeros, mg.eye(2, device="cpu"), "catching the error"),  # since the next matrix may fail
        (suppressing, mg.eye(2, device="cpu"), "may catch the error"),
        (lambda xs: xs, [mg.ones(2)], "result of type list"),
        (lambda x: ((both := [x]), both), mg.ones(2), "result of type list"),
        (lambda x: setattr(y := x * 2, "tag", 1) or y, mg.ones(2), "attribute of your own"),
        (lambda x: x * getattr(x, "weight", 1), mg.ones(2), "attribute weight of a tensor argument"),
        (lambda x: sum(map(lambda row: row.item(), x)), mg.ones(2), "the number from item"),  # noqa: C417
        (lambda x: x.item() is True, mg.tensor(True), "the number from item"),
        (lambda x: {x.item(): 1}, mg.ones(()), "the number from item"),
    ]:
        lenient = mg.compile(function)
        lenient(argument.clone() if mg.is_tensor(argument) else copy.copy(argument))
        assert re.search(message, lenient.traces[0])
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
    with pytest.warns(UserWarning, match=r"running eagerly, because (every call|.* whose state)") as caught:
        for _ in range(6):
            assert_equal(function(mg.ones(())), original(mg.ones(())))
    assert len(caught) == 1
    strict = mg.compile(make(), fullgraph=True)
    with pytest.raises(CompileError, match=r"every call|whose state cannot be seen"):
        [strict(mg.ones(())) for _ in range(6)]


def test_a_log_is_kept(replays):
    log = []
    function = mg.compile(lambda x: log.append("called") or x + 1)
    with pytest.warns(UserWarning, match="the length of log"):
        [function(mg.ones(2)) for _ in range(5)]
    assert (len(log), len(replays)) == (5, 0)


def test_a_reason_that_passes_is_tried_again(replays):
    settings = types.SimpleNamespace(verbose=True)
    function = mg.compile(lambda x: (settings.verbose and print(end="")) or x + 1)
    with pytest.warns(UserWarning, match="print"):
        [function(mg.ones(2)) for _ in range(5)]
    settings.verbose = False
    [function(mg.ones(2)) for _ in range(65)]
    assert replays


def test_calls_that_run_eagerly_leave_the_others_their_replay(replays):
    function = mg.compile(lambda x, log: (log and print(end="")) or x + 1)
    with pytest.warns(UserWarning, match="print"):
        for i in range(80):
            function(mg.ones(2), i % 2 == 0)
    assert len(replays) == 39


@pytest.mark.filterwarnings("ignore:compile")
@pytest.mark.parametrize("function", [mg.neg, lambda x: -x, lambda x: x[x > 0], lambda x: x[5]])
def test_a_debugger_gets_its_place_back(function):
    before = sys.gettrace()
    sys.settrace(debugger := lambda *_: None)
    try:
        with contextlib.suppress(IndexError):
            mg.compile(function)(mg.ones(2))
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(before)

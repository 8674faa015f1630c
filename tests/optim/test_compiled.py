"""Optimizers and averages inside a compiled step, whose numbers a scheduler keeps changing."""

import copy

import pytest

import minigrad as mg
from minigrad import nn, optim
from tests.support.helpers import assert_close


@pytest.mark.parametrize("name, options", [
    ("RAdam", {"betas": (0.9, 0.9), "weight_decay": 0.1}), ("Adamax", {}), ("ASGD", {"t0": 2}), ("Rprop", {}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True}), ("Adafactor", {}), ("Muon", {}),
])  # fmt: skip
def test_a_compiled_step_follows_the_eager_one(name, options):
    first, x, found = nn.Linear(3, 2, bias=name != "Muon"), mg.randn(4, 3), []
    for compiled in False, True:
        model = copy.deepcopy(first)
        optimizer = getattr(optim, name)(model.parameters(), **options)
        average = optim.swa_utils.AveragedModel(model, multi_avg_fn=optim.swa_utils.get_ema_multi_avg_fn(0.5))
        scheduler = optim.lr_scheduler.CyclicLR(optimizer, 0.01, 0.1, 3, cycle_momentum="betas" in optimizer.defaults)

        def step(model, optimizer, average):
            optimizer.zero_grad()
            model(x).sin().sum().backward()
            optimizer.step()
            average.update_parameters(model)

        step = mg.compile(step, fullgraph=True, disable=not compiled)
        for _ in range(9):
            step(model, optimizer, average)
            scheduler.step()
        found.append([*model.parameters(), *average.parameters(), *optimizer.state[model.weight].values()])
    assert len(step.traces) <= 2
    for got, want in zip(*found, strict=True):
        assert_close(got, want, 2e-3 if name == "Muon" else 1e-5)


@pytest.mark.filterwarnings("ignore:compile. running eagerly")
@pytest.mark.parametrize("compiled", [False, True])
def test_step_hooks_run_in_each_step_while_they_are_there(compiled):
    x, seen = mg.zeros(1, requires_grad=True), []
    optimizer = optim.SGD([x], lr=1)

    def step():
        x.grad = mg.ones(1)
        optimizer.step()

    def double(optimizer, args, kwargs):
        assert args[0] is optimizer
        x.grad *= 2

    step = mg.compile(step, disable=not compiled)
    for count in range(12):
        if count == 3:
            before = optimizer.register_step_pre_hook(double)
        if count == 6:
            after = optimizer.register_step_post_hook(lambda *_: seen.append(x.item()))
        if count == 9:
            copy.deepcopy(optimizer).step()  # which has no hooks, and its own parameters
            before.remove()
            after.remove()
        step()
    assert seen == [-11, -13, -15] and x.item() == -18

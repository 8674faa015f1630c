"""Twenty steps of every optimizer and scheduler, beside PyTorch's."""

import pytest
import torch

import minigrad as mg
from tests.helpers import assert_close, host, noise

COMMON = [{}, {"weight_decay": 0.1}, {"maximize": True, "weight_decay": 0.1}, {"foreach": False}]
ADAM = [{"betas": (0.5, 0.7)}, {"eps": 0.1}, {"amsgrad": True, "betas": (0.5, 0.6), "weight_decay": 0.1}]
OPTIONS = {
    "SGD": [
        {"momentum": 0.9},
        {"momentum": 0.9, "dampening": 0.3},
        {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1, "maximize": True},
    ],
    "Adam": [*ADAM, {"decoupled_weight_decay": True, "weight_decay": 0.2}],
    "AdamW": ADAM,
    "RMSprop": [{"alpha": 0.7, "eps": 0.1}, {"momentum": 0.8}, {"centered": True}, {"centered": True, "momentum": 0.5}],
    "Adagrad": [{"lr_decay": 0.2}, {"initial_accumulator_value": 2.0}, {"eps": 0.1}],
    "Adadelta": [{"rho": 0.5}, {"eps": 0.1}],
}
CASES = [
    pytest.param(name, options, id=f"{name}-{'-'.join(options)}") for name in OPTIONS for options in COMMON + OPTIONS[name]
]  # fmt: skip


def build(lib, name, options, dtype="float64", values=None):
    values = values or [noise(3, 4), noise(5), noise(), noise(2, 2)]
    params = [lib.tensor(value, dtype=getattr(lib, dtype), requires_grad=True) for value in values]
    groups = [{"params": params[:3]}, {"params": params[3:], "lr": 0.003}]
    return params, getattr(lib.optim, name)(groups, lr=0.02, **options)


def train(params, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        used = params if step % 3 else params[1:]  # so that the step counts drift apart
        sum((p * (step % 4 + 1)).sin().sum() for p in used).backward()
        optimizer.step()


def converted(value, lib):
    if isinstance(value, dict):
        return {key: converted(item, lib) for key, item in value.items()}
    if isinstance(value, list):
        return [converted(item, lib) for item in value]
    return lib.tensor(host(value)) if hasattr(value, "detach") else value


@pytest.mark.parametrize("dtype, tolerance", [("float64", 1e-11), ("float32", 2e-5)])
@pytest.mark.parametrize("name, options", CASES)
def test_steps_and_state(name, options, dtype, tolerance):
    (ours, our_optimizer), (theirs, their_optimizer) = (build(lib, name, options, dtype) for lib in (mg, torch))
    train(ours, our_optimizer, range(20))
    train(theirs, their_optimizer, range(20))
    for got, want in zip(ours, theirs):
        assert_close(got, want, tolerance)
    got, want = our_optimizer.state_dict(), their_optimizer.state_dict()
    assert {i: set(state) for i, state in got["state"].items()} == {i: set(state) for i, state in want["state"].items()}
    for index, state in want["state"].items():
        for key, value in state.items():
            assert_close(got["state"][index][key], value, tolerance * 10)
    for our_group, their_group in zip(got["param_groups"], want["param_groups"]):
        assert our_group.items() <= their_group.items()
        assert their_group.keys() - our_group.keys() <= {"foreach", "fused", "capturable", "differentiable"}


@pytest.mark.parametrize("first, second", [(torch, mg), (mg, torch)], ids=["from torch", "to torch"])
@pytest.mark.parametrize("name", OPTIONS)
def test_state_dicts_cross_over(name, first, second):
    params, optimizer = build(first, name, OPTIONS[name][-1])
    train(params, optimizer, range(7))
    resumed, resumed_optimizer = build(second, name, {}, values=[host(p) for p in params])
    resumed_optimizer.load_state_dict(converted(optimizer.state_dict(), second))
    train(params, optimizer, range(7, 14))
    train(resumed, resumed_optimizer, range(7, 14))
    for got, want in zip(resumed, params):
        assert_close(got, want, 1e-11)

"""Twenty steps of every optimizer and scheduler, beside PyTorch's."""

import pytest
import torch

import minigrad as mg
from tests.support.helpers import assert_close, host, noise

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
    "RAdam": [{"betas": (0.5, 0.7), "eps": 0.1}, {"decoupled_weight_decay": True, "weight_decay": 0.2}],
    "NAdam": [{"momentum_decay": 0.3, "eps": 0.1}, {"decoupled_weight_decay": True, "weight_decay": 0.2}],
    "Adamax": ADAM[:2],
    "ASGD": [{"lambd": 0.1, "alpha": 0.5, "t0": 4}],
    "Rprop": [{"maximize": True}, {"etas": (0.3, 2), "step_sizes": (0.01, 0.5)}],
    "Adafactor": [{"eps": (0.5, 2), "d": 1.1, "beta2_decay": -0.5}],
}
BRIEFLY = dict.fromkeys(["RAdam", "NAdam", "Adamax", "ASGD", "Adafactor"], slice(2, 3)) | {"Rprop": slice(0)}
CASES = [
    pytest.param(name, options, id=f"{name}-{'-'.join(options)}")
    for name in OPTIONS
    for options in COMMON[BRIEFLY.get(name, slice(None))] + OPTIONS[name]
]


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
    widened = second is torch and name in ("NAdam", "ASGD")  # PyTorch's loading changes its float32 scalars' dtype
    for got, want in zip(resumed, params):
        assert_close(got, want, 1e-7 if widened else 1e-11)


@pytest.mark.parametrize("name", [*sorted(OPTIONS.keys() - {"Adafactor"}), "LBFGS"])
def test_complex_parameters_beside_real_ones(name):
    found = []
    for lib in mg, torch:
        params = [lib.tensor(x, requires_grad=True) for x in (noise(3) + 1j * noise(3, seed=1), noise(2))]
        options = OPTIONS.get(name, [{"max_iter": 2, "lr": 0.1}])[-1]
        optimizer = getattr(lib.optim, name)(params, **options)

        def closure(params=params, optimizer=optimizer):
            optimizer.zero_grad()
            (loss := sum((param - 1).abs().sin().sum() for param in params)).backward()
            return loss

        for _ in range(4):
            optimizer.step(closure)
            if lib is mg:
                optimizer.load_state_dict(optimizer.state_dict())
        found.append(params)
    for got, want in zip(*found):
        assert_close(got, want, 1e-11)


@pytest.mark.parametrize("options", [{}, {"nesterov": False, "ns_steps": 2, "adjust_lr_fn": "match_rms_adamw"}])
def test_muon(options):
    values = [noise(3, 4), noise(9, 2), noise(1, 1), noise(5, 5)]
    ours, our_optimizer = build(mg, "Muon", options, "float32", values)
    theirs, their_optimizer = build(torch, "Muon", options, "float32", values)
    train(ours, our_optimizer, range(8))
    train(theirs, their_optimizer, range(8))
    assert our_optimizer.state_dict()["param_groups"] == their_optimizer.state_dict()["param_groups"]
    for got, want, start in zip(ours, theirs, values):
        assert_close(got, want, 5e-4)  # a sum in another order may round to another bfloat16
        assert abs(host(got) - start).max() > 0.005


@pytest.mark.parametrize("use_buffers", [False, True])
@pytest.mark.parametrize("kind", ["", "swa_avg_fn", "ema_avg_fn", "ema_multi_avg_fn"])
def test_averaged_models(kind, use_buffers):
    states = []
    for lib in mg, torch:
        swa, model = lib.optim.swa_utils, lib.nn.BatchNorm1d(2).double()
        options = {kind[4:]: getattr(swa, f"get_{kind}")(*[0.7] * ("ema" in kind))} if kind else {}
        averaged = swa.AveragedModel(model, use_buffers=use_buffers, **options)
        batches = [lib.tensor(noise(4, 2, seed=seed)) for seed in range(5)]
        for batch in batches:
            model.weight.data += model(batch)[0].detach()
            averaged.update_parameters(model)
        states.append([host(x) for x in averaged.state_dict().values()])
        swa.update_bn([(batch, None) for batch in batches[:3]], averaged.eval())
        states[-1] += [host(averaged(batches[0])), averaged.module.momentum]
    for got, want in zip(*states, strict=True):
        assert_close(got, want, 1e-12)


def descend(params, optimizer, steps):
    """The losses that LBFGS sees on a bumpy valley, which takes its line search through every branch."""
    losses = []

    def closure():
        optimizer.zero_grad()
        x, y = params[0], params[1]
        loss = (20 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum() + ((y * x[0]).sin() + y**2 / 4).sum()
        loss.backward()
        losses.append(loss.item())
        return loss

    for _ in range(steps):
        first = len(losses)
        assert optimizer.step(closure).item() == losses[first]
    return losses


def build_lbfgs(lib, options, values=None, seed=0):
    values = values or [noise(12, seed=seed), noise(2, 3, seed=seed), noise(2)]  # the last is never used
    params = [lib.tensor(value, requires_grad=True) for value in values]
    return params, lib.optim.LBFGS(params, **options)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("options", [
    {"lr": 0.2, "max_iter": 1},
    {"lr": 0.1, "max_iter": 3, "history_size": 4},
    {"lr": 0.1, "max_iter": 9, "max_eval": 2},
    {"lr": 0.1, "max_iter": 2, "tolerance_change": 3.0},
    {"line_search_fn": "strong_wolfe", "max_iter": 2, "max_eval": 20},
    {"line_search_fn": "strong_wolfe", "max_iter": 2, "max_eval": 20, "lr": 0.001},
    {"line_search_fn": "strong_wolfe", "max_iter": 2, "max_eval": 20, "lr": 30},
    {"line_search_fn": "strong_wolfe", "max_iter": 1},
    {"line_search_fn": "strong_wolfe", "max_iter": 4, "history_size": 3, "tolerance_grad": 5.0},
], ids=str)  # fmt: skip
def test_lbfgs(options, seed):
    ours, theirs = (build_lbfgs(lib, options, seed=seed) for lib in (mg, torch))
    assert_close(descend(*ours, 20), descend(*theirs, 20))
    for got, want in zip(ours[0], theirs[0]):
        assert_close(got, want)


@pytest.mark.parametrize("first, second", [(torch, mg), (mg, torch)], ids=["from torch", "to torch"])
def test_lbfgs_state_crosses_over(first, second):
    params, optimizer = build_lbfgs(first, {"max_iter": 3, "max_eval": 9, "line_search_fn": "strong_wolfe"})
    descend(params, optimizer, 3)
    resumed = build_lbfgs(second, {}, [host(p) for p in params])
    resumed[1].load_state_dict(converted(optimizer.state_dict(), second))
    assert_close(descend(*resumed, 3), descend(params, optimizer, 3))


def warm_then_cosine(s, o):
    return s.SequentialLR(o, [s.LinearLR(o, 0.1, total_iters=4), s.CosineAnnealingLR(o, 16)], [4])


def swa_utils(optimizer):
    return (mg if isinstance(optimizer, mg.optim.Optimizer) else torch).optim.swa_utils


SCHEDULES = {
    "step": lambda s, o: s.StepLR(o, 3, 0.5),
    "multi step": lambda s, o: s.MultiStepLR(o, [9, 0, 4, 4]),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "constant": lambda s, o: s.ConstantLR(o),
    "linear": lambda s, o: s.LinearLR(o),
    "linear to zero": lambda s, o: s.LinearLR(o, 1.0, 0.0, 12),
    "lambda": lambda s, o: s.LambdaLR(o, lambda epoch: 1 / (1 + epoch)),
    "lambdas": lambda s, o: s.LambdaLR(o, [lambda epoch: epoch / 9, lambda epoch: 0.9**epoch]),
    "cosine past its end": lambda s, o: s.CosineAnnealingLR(o, 6, 1e-4),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 4, eta_min=1e-4),
    "slower restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 3, 2),
    "one cycle": lambda s, o: s.OneCycleLR(o, 0.1, 20),
    "one cycle by group": lambda s, o: s.OneCycleLR(
        o, [0.1, 0.2], epochs=3, steps_per_epoch=7, base_momentum=[0.5, 0.6], div_factor=5, final_div_factor=9
    ),
    "three phases": lambda s, o: s.OneCycleLR(o, 0.1, 21, pct_start=0.25, anneal_strategy="linear", three_phase=True),
    "one cycle, steady momentum": lambda s, o: s.OneCycleLR(o, 0.1, 20, cycle_momentum=False),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, lambda epoch: 1 - epoch / 50),
    "polynomial": lambda s, o: s.PolynomialLR(o, 12, 1.5),
    "cyclic": lambda s, o: s.CyclicLR(o, [0.01, 0.02], 0.1, 3, 5, "triangular2"),
    "cyclic, shrinking": lambda s, o: s.CyclicLR(o, 0.01, 0.1, 4, mode="exp_range", gamma=0.9, cycle_momentum=False),
    "cyclic, scaled": lambda s, o: s.CyclicLR(o, 0.01, 0.1, 2, scale_fn=lambda cycle: 1 / cycle),
    "swa": lambda s, o: swa_utils(o).SWALR(o, [0.1, 0.001]),
    "swa, linear": lambda s, o: swa_utils(o).SWALR(o, 0.1, 4, "linear"),
    "swa at once": lambda s, o: swa_utils(o).SWALR(o, 0.1, 0),
    "sequential": warm_then_cosine,
    "three in sequence": lambda s, o: s.SequentialLR(
        o, [s.ConstantLR(o, 0.5, 9), s.StepLR(o, 2), s.LambdaLR(o, lambda epoch: 2 + epoch)], [3, 11]
    ),
    "no warm-up": lambda s, o: s.SequentialLR(o, [s.LinearLR(o, total_iters=0), s.ExponentialLR(o, 0.9)], [0]),
    "chained": lambda s, o: s.ChainedScheduler([s.LinearLR(o), s.CosineAnnealingLR(o, 15), s.StepLR(o, 4)]),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, patience=1, factor=0.5),
    "plateau with floors": lambda s, o: s.ReduceLROnPlateau(o, patience=0, cooldown=2, min_lr=[1e-3, 0], eps=1e-4),
    "plateau, max": lambda s, o: s.ReduceLROnPlateau(o, "max", patience=2, threshold=0.5),
    "plateau, absolute": lambda s, o: s.ReduceLROnPlateau(o, patience=1, threshold=0.4, threshold_mode="abs"),
}


def scheduled(lib, name, schedule):
    params, optimizer = build(lib, name, {})
    return params, optimizer, SCHEDULES[schedule](lib.optim.lr_scheduler, optimizer)


def follow(params, optimizer, scheduler, steps):
    """The rates and the momenta at each step."""
    seen = []
    for step in steps:
        train(params, optimizer, [step])
        metric = [3 - step / 10 + step % 4] if "Plateau" in type(scheduler).__name__ else []
        scheduler.step(*metric)
        groups = optimizer.param_groups
        momenta = [group["betas"][0] if "betas" in group else group["momentum"] for group in groups]
        seen.append([*scheduler.get_last_lr(), *[group["lr"] for group in groups], *momenta])
    return seen


@pytest.mark.parametrize("name", ["SGD", "Adam"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_schedules(schedule, name):
    ours, theirs = (scheduled(lib, name, schedule) for lib in (mg, torch))
    assert_close(ours[2].get_last_lr(), theirs[2].get_last_lr(), 1e-14)
    assert_close(follow(*ours, range(20)), follow(*theirs, range(20)), 1e-14)
    for got, want in zip(ours[0], theirs[0]):
        assert_close(got, want, 1e-11)


@pytest.mark.parametrize("stop", [2, 7])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_schedules_resume_from_torch(schedule, stop):
    ours, theirs = (scheduled(lib, "SGD", schedule) for lib in (mg, torch))
    follow(*theirs, range(stop))
    for our_part, their_part in zip(ours[1:], theirs[1:]):
        our_part.load_state_dict(converted(their_part.state_dict(), mg))
    assert_close(follow(*ours, range(stop, 20)), follow(*theirs, range(stop, 20)), 1e-14)


@pytest.mark.parametrize("name, options", [
    ("StepLR", (2, 0.5)), ("StepLR", (3, 0.5)), ("MultiStepLR", ([4, 6], 0.5)), ("ExponentialLR", (0.9,)),
    ("PolynomialLR", (9, 2.0)), ("MultiplicativeLR", (lambda epoch: 1 / (1 + epoch),)), ("CyclicLR", (0.01, 0.1, 4)),
    ("LinearLR", (0.2, 1.0, 8)), ("CosineAnnealingLR", (9, 0.0)), ("LambdaLR", (lambda epoch: 1 / (1 + epoch),)),
])  # fmt: skip
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_last_epoch_and_jumps(name, options):
    seen = []
    for lib in mg, torch:
        params, optimizer = build(lib, "SGD", {})
        make = getattr(lib.optim.lr_scheduler, name)
        follow(params, optimizer, make(optimizer, *options), range(3))
        scheduler = make(optimizer, *options, last_epoch=3)
        seen.append(follow(params, optimizer, scheduler, range(3)))
        scheduler.step(2)
        seen[-1] += follow(params, optimizer, scheduler, range(3))
    assert_close(*seen, 1e-14)

import copy
import math
import pickle

import numpy as np
import pytest

import minigrad as mg
from minigrad import optim
from minigrad.optim import lr_scheduler
from minigrad.optim.optimizer import required
from tests.support.helpers import assert_close, assert_equal, host, leaf, noise

OPTIMIZERS = {
    "SGD": lambda params: optim.SGD(params, lr=0.05, momentum=0.8, dampening=0.1),
    "Adam": lambda params: optim.Adam(params, lr=0.1),
    "amsgrad": lambda params: optim.AdamW(params, lr=0.1, amsgrad=True),
    "RMSprop": lambda params: optim.RMSprop(params, momentum=0.5, centered=True),
    "Adagrad": lambda params: optim.Adagrad(params, lr=0.3, lr_decay=0.01),
    "Adadelta": lambda params: optim.Adadelta(params, eps=1e-2),
    "RAdam": lambda params: optim.RAdam(params, lr=0.3, betas=(0.5, 0.9)),
    "NAdam": lambda params: optim.NAdam(params, lr=0.1),
    "Adamax": lambda params: optim.Adamax(params, lr=0.1),
    "ASGD": lambda params: optim.ASGD(params, lr=0.1, t0=2),
    "Rprop": lambda params: optim.Rprop(params),
    "Adafactor": lambda params: optim.Adafactor(params, lr=0.1),
    "LBFGS": lambda params: optim.LBFGS(params, max_iter=1, max_eval=9, line_search_fn="strong_wolfe"),
}
every_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)


def descend(optimizer, steps=1):
    """Steps down a quartic bowl, whose gradient is the cube."""

    def closure():
        optimizer.zero_grad()
        loss = sum((p**4).sum() / 4 for group in optimizer.param_groups for p in dict.fromkeys(group["params"]))
        loss.backward()
        return loss

    with mg.no_grad():  # which the closure must not inherit
        return [optimizer.step(closure).item() for _ in range(steps)]


@pytest.mark.parametrize("dtype, tolerance", [(mg.float64, 1e-12), (mg.float32, 1e-5)])
@pytest.mark.parametrize("decoupled", [False, True])
def test_adam_follows_the_paper_and_reads_its_options_at_every_step(decoupled, dtype, tolerance):
    want, mean, square = noise(3, 2), 0, 0
    params = [leaf(want, dtype), leaf(want.T.copy(), dtype).detach().T.requires_grad_()]
    optimizer = (optim.AdamW if decoupled else optim.Adam)([{"params": p} for p in params])
    for count in range(1, 7):
        lr, beta1, beta2, eps, decay = 0.3 / count, 0.9 - count / 20, 0.99 - count / 50, count / 100, count / 10
        for group in optimizer.param_groups:
            group.update(lr=lr, betas=(beta1, beta2), eps=eps, weight_decay=decay)
        descend(optimizer)
        grad, want = (want**3, want * (1 - lr * decay)) if decoupled else (want**3 + decay * want, want)
        mean, square = beta1 * mean + (1 - beta1) * grad, beta2 * square + (1 - beta2) * grad**2
        want = want - lr * mean / (1 - beta1**count) / (np.sqrt(square / (1 - beta2**count)) + eps)
    for param in params:
        assert_close(param, want, tolerance)


def test_sgd_starts_its_velocity_undamped_and_in_its_own_memory():
    param = leaf([1.0])
    optimizer = optim.SGD([param], lr=0.5, momentum=0.5, dampening=0.75)
    param.grad = mg.tensor([4.0], dtype=mg.float64)
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)
    assert_equal(optimizer.state[param]["momentum_buffer"], [4])
    param.grad += 8
    optimizer.step()
    assert_equal(param, [1 - 2 - 2])
    assert_equal(param.grad, [8])


@every_optimizer
def test_it_descends_with_parameters_of_mixed_kinds(make):
    params = [leaf([1, -1.5], mg.float32), leaf(0.8), leaf(np.zeros((0, 2)))]
    losses = descend(make(params), 40)
    assert losses[-1] < losses[0] / 20
    assert [p.dtype for p in params] == [mg.float32, mg.float64, mg.float64]


@every_optimizer
@pytest.mark.parametrize("stop", [0, 3])
def test_it_resumes_exactly_and_shares_nothing_with_the_saved_state(make, stop):
    param = leaf(noise(5), mg.float32)
    optimizer = make([param])
    descend(optimizer, stop)
    duplicated, saved = leaf(host(param), mg.float32), optimizer.state_dict()
    resumed = make([duplicated])
    resumed.param_groups[0]["lr"] = 99  # the saved rate wins
    resumed.load_state_dict(saved)
    others = [resumed, copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer))]
    want = descend(optimizer, 4)
    assert [descend(other, 4) for other in others] == [want] * 3
    assert_equal(duplicated, param)


@every_optimizer
def test_float16_follows_float32_where_eps_and_squares_would_underflow(make):
    start = [0, 0.03125, 1]  # gradients of 0, 3e-5 and 1
    half, single = leaf(start, mg.float16), leaf(start, mg.float32)
    optimizer, resumed = make([half]), make([half])
    descend(optimizer)
    resumed.load_state_dict(optimizer.state_dict())
    descend(resumed)
    descend(make([single]), 2)
    assert half.dtype is mg.float16
    assert_close(half.float(), single, 5e-3)


def test_parameters_without_gradients_keep_their_values_and_counts():
    early, late = leaf([1.0]), leaf([1.0])
    optimizer = optim.AdamW([early, late], lr=0.1)
    early.grad = mg.ones_like(early)
    optimizer.step()
    assert late == 1 and late not in optimizer.state
    descend(optimizer)
    assert [optimizer.state[p]["step"].item() for p in (early, late)] == [2, 1]
    assert_close(late, [0.999 - 0.1])


def test_a_parameter_listed_twice_is_stepped_once():
    param = leaf([2.0])
    with pytest.warns(UserWarning, match="duplicate") as caught:
        optimizer = optim.SGD([param, param], lr=0.125)
    assert caught[0].filename == __file__
    descend(optimizer)
    assert_equal(param, [1])


@every_optimizer
def test_a_step_between_forward_and_backward_is_noticed(make):
    param = leaf([1.0, 2.0], mg.float32)
    stale = param.sin().sum()
    descend(make([param]))
    with pytest.raises(mg.GradientError, match="inplace"):
        stale.backward()


def test_a_users_optimizer():
    class Signs(optim.Optimizer):
        def __init__(self, params, lr=required):
            super().__init__(params, {"lr": lr})

        @mg.no_grad()
        def step(self, closure=None):
            with mg.enable_grad():
                loss = closure()
            for group in self.param_groups:
                for p in group["params"]:
                    self.state[p].setdefault("signs", []).append(p.grad.sign())
                    p.sub_(sum(self.state[p]["signs"]), alpha=group["lr"])
            return loss

    a, b = leaf([9.0]), leaf([-9.0])
    optimizer = Signs([("a", a)], lr=1)
    optimizer.add_param_group({"params": [("b", b)], "lr": 2, "note": "kept"})
    descend(optimizer)
    saved = optimizer.state_dict()
    assert saved["param_groups"][1] == {"params": [1], "param_names": ["b"], "lr": 2, "note": "kept"}
    resumed = Signs([{"params": a}, {"params": b}], lr=0)
    resumed.load_state_dict(saved)
    descend(resumed)
    assert (a.item(), b.item(), len(optimizer.state[a]["signs"])) == (6, -3, 1)
    with pytest.raises(ValueError, match="required option 'lr'"):
        Signs([a])


@pytest.mark.parametrize("error, message, build", [
    (TypeError, "iterable of tensors", lambda p: optim.SGD(p)),
    (TypeError, "iterable of tensors", lambda p: optim.SGD(mg.nn.Linear(1, 1).parameters)),
    (TypeError, "order of a set", lambda p: optim.SGD({p})),
    (TypeError, "only optimize tensors", lambda p: optim.SGD([1.0])),
    (TypeError, "'momentum'", lambda p: optim.Adam([p], momentum=0.9)),
    (TypeError, "closure", lambda p: optim.LBFGS([p]).step()),
    (TypeError, "return the loss", lambda p: optim.LBFGS([p]).step(lambda: None)),
    (ValueError, "empty parameter list", lambda p: optim.SGD(iter([]))),
    (ValueError, "non-leaf", lambda p: optim.SGD([p * 2])),
    (ValueError, "more than one parameter group", lambda p: optim.SGD([{"params": p}, {"params": p}])),
    (ValueError, "lr must be", lambda p: optim.SGD([{"params": p, "lr": -1}])),
    (ValueError, "lr must be", lambda p: optim.Adam([p], lr=math.nan)),
    (ValueError, "betas", lambda p: optim.Adam([p], betas=(0.9, 1))),
    (ValueError, "real matrices", lambda p: optim.Muon([p])),
    (ValueError, "etas", lambda p: optim.Rprop([p], etas=(2, 0.5))),
    (ValueError, "beta2_decay", lambda p: optim.Adafactor([p], beta2_decay=0.8)),
    (ValueError, "no mode", lambda p: lr_scheduler.CyclicLR(optim.SGD([p]), 1, 2, mode="square")),
    (ValueError, "Nesterov", lambda p: optim.SGD([p], nesterov=True)),
    (ValueError, "differentiable", lambda p: optim.AdamW([p], differentiable=True)),
    (ValueError, "line_search_fn", lambda p: optim.LBFGS([p], line_search_fn="armijo")),
    (ValueError, "one group", lambda p: optim.LBFGS([{"params": p}, {"params": leaf(1)}])),
    (ValueError, "no momentum", lambda p: lr_scheduler.OneCycleLR(optim.Adagrad([p]), 1, 9)),
    (ValueError, "total_steps is 3", lambda p: lr_scheduler.OneCycleLR(optim.SGD([p]), 1, 3).step(4)),
    (ValueError, "2 values of lr_lambda", lambda p: lr_scheduler.LambdaLR(optim.SGD([p]), [abs, abs])),
    (KeyError, "initial_lr", lambda p: lr_scheduler.StepLR(optim.SGD([p]), 2, last_epoch=4)),
])  # fmt: skip
def test_bad_input(error, message, build):
    with pytest.raises(error, match=message):
        build(leaf([1.0]))


@pytest.mark.parametrize("message, make, shapes", [
    ("same parameters in the same groups", optim.Adam, [2]),
    ("same parameters in the same order", optim.Adam, [2, 1]),
    ("another kind of optimizer", optim.RMSprop, [2, 3]),
])  # fmt: skip
def test_state_that_does_not_fit_is_refused_and_changes_nothing(message, make, shapes):
    other, optimizer = make([leaf(noise(n)) for n in shapes], lr=0.5), optim.Adam([leaf(noise(2)), leaf(noise(3))])
    descend(other)
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(other.state_dict())
    assert not optimizer.state and optimizer.param_groups[0]["lr"] == 1e-3


@pytest.mark.parametrize("dtype", [mg.float32, mg.float64])
def test_lbfgs_solves_rosenbrocks_valley(dtype):
    point = leaf([-1.2, 1], dtype)
    optimizer = optim.LBFGS([point], max_iter=60, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = (1 - point[0]) ** 2 + 100 * (point[1] - point[0] ** 2) ** 2
        loss.backward()
        return loss

    assert_close(optimizer.step(closure), 24.2, 1e-5)
    assert_close(point, [1, 1], 1e-3)


def test_the_line_search_backs_away_from_nan():
    x = leaf([3.0])
    optimizer = optim.LBFGS([x], lr=50, line_search_fn="strong_wolfe", max_eval=200)

    def closure():
        optimizer.zero_grad()
        loss = (x - x.log()).sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    assert_close(x, [1], 1e-3)


def rates(scheduler, steps):
    seen = []
    for _ in range(steps):
        seen.append(scheduler.optimizer.param_groups[0]["lr"])
        assert scheduler.get_last_lr() == seen[-1:]
        scheduler.step(*[1.0] * isinstance(scheduler, lr_scheduler.ReduceLROnPlateau))
    return seen


S = lr_scheduler
SCHEDULES = {
    "step": (lambda o: S.StepLR(o, 2, 0.5), [8, 8, 4, 4, 2]),
    "multi step": (lambda o: S.MultiStepLR(o, [1, 3, 3], 0.5), [8, 4, 4, 1, 1]),
    "exponential": (lambda o: S.ExponentialLR(o, 0.5), [8, 4, 2, 1, 0.5]),
    "constant": (lambda o: S.ConstantLR(o, 0.25, 3), [2, 2, 2, 8, 8]),
    "linear": (lambda o: S.LinearLR(o, 0.25, total_iters=3), [2, 4, 6, 8, 8]),
    "lambda": (lambda o: S.LambdaLR(o, lambda epoch: epoch), [0, 8, 16, 24, 32]),
    "cosine": (lambda o: S.CosineAnnealingLR(o, 3, 4), [8, 7, 5, 4, 5]),
    "restarts": (lambda o: S.CosineAnnealingWarmRestarts(o, 3), [8, 6, 2, 8, 6]),
    "one cycle": (lambda o: S.OneCycleLR(o, 8, 5, pct_start=0.6, div_factor=2, final_div_factor=2), [4, 6, 8, 5, 2]),
    "multiplicative": (lambda o: S.MultiplicativeLR(o, lambda epoch: 1 / epoch), [8, 8, 4, 4 / 3, 1 / 3]),
    "polynomial": (lambda o: S.PolynomialLR(o, 4, 2), [8, 4.5, 2, 0.5, 0]),
    "cyclic": (lambda o: S.CyclicLR(o, 2, 8, 2), [2, 5, 8, 5, 2]),
    "swa": (lambda o: optim.swa_utils.SWALR(o, 4, 4, "linear"), [8, 7, 6, 5, 4]),
    "plateau": (lambda o: S.ReduceLROnPlateau(o, factor=0.5, patience=0, min_lr=3), [8, 8, 4, 3, 3]),
    "sequence": (lambda o: S.SequentialLR(o, [S.ConstantLR(o, 0.25), S.ExponentialLR(o, 0.5)], [2]), [2, 2, 8, 4, 2]),
    "chain": (lambda o: S.ChainedScheduler([S.ConstantLR(o, 0.5, 1), S.ExponentialLR(o, 0.5)]), [4, 4, 2, 1, 0.5]),
}


@pytest.mark.parametrize("optimizer_first", [False, True])
@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules_resume_whichever_state_is_loaded_first(name, optimizer_first):
    make, want = SCHEDULES[name]
    scheduler = make(optim.SGD([leaf(1)], lr=8))
    before = rates(scheduler, 3)
    optimizer_state, scheduler_state = scheduler.optimizer.state_dict(), scheduler.state_dict()
    optimizer = optim.SGD([leaf(1)], lr=8)
    if optimizer_first:
        optimizer.load_state_dict(optimizer_state)
    resumed = make(optimizer)
    if not optimizer_first:
        optimizer.load_state_dict(optimizer_state)
    resumed.load_state_dict(scheduler_state)
    assert optimizer.state_dict() == optimizer_state
    after = rates(scheduler, 2)
    assert rates(resumed, 2) == after
    assert_close(before + after, want)


def test_schedules_combine_with_each_other_and_with_changes_by_hand():
    optimizer = optim.SGD([leaf(1)], lr=8)
    schedulers = [S.ExponentialLR(optimizer, 0.5), S.MultiStepLR(optimizer, [2], 0.25)]
    for _ in range(2):
        for scheduler in schedulers:
            scheduler.step()
        optimizer.param_groups[0]["lr"] *= 3
    assert optimizer.param_groups[0]["lr"] == 8 / 4 / 4 * 9


def test_another_kind_of_schedules_state_is_refused():
    optimizer = optim.SGD([leaf(1)])
    with pytest.raises(ValueError, match="another kind"):
        S.CosineAnnealingLR(optimizer, 5).load_state_dict(S.StepLR(optimizer, 5).state_dict())


@pytest.mark.parametrize("optimizer_first", [False, True])
@pytest.mark.parametrize("steps", [2, 7])
def test_several_schedulers_resume_at_the_optimizers_rate(optimizer_first, steps):
    def build(optimizer):
        return [S.ReduceLROnPlateau(optimizer), S.LinearLR(optimizer, 0.25, total_iters=6), S.ConstantLR(optimizer)]

    first, second = optim.SGD([leaf(1)], lr=8), optim.SGD([leaf(1)], lr=8)
    schedulers = build(first)
    for scheduler in schedulers[1:] * steps:
        scheduler.step()
    if optimizer_first:
        second.load_state_dict(first.state_dict())
    resumed = build(second)
    if not optimizer_first:
        second.load_state_dict(first.state_dict())
    for scheduler, saved in zip(resumed, schedulers):
        scheduler.load_state_dict(saved.state_dict())
    assert second.state_dict() == first.state_dict()


@pytest.mark.parametrize("name", SCHEDULES)
def test_loading_a_scheduler_alone_sets_no_option(name):
    saved, scheduler = (SCHEDULES[name][0](optim.SGD([leaf(1)], lr=8)) for _ in range(2))
    rates(saved, 3)
    before = scheduler.optimizer.state_dict()
    scheduler.load_state_dict(saved.state_dict())
    assert scheduler.optimizer.state_dict() == before


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_tensor_rate_is_filled_by_schedules_and_by_loading(name):
    (make, want), lr, seen, saved = SCHEDULES[name], mg.tensor(8.0), [], []
    scheduler = make(optimizer := optim.SGD([leaf(1)], lr=lr))
    for _ in want:
        seen.append(lr.item())
        saved.append(optimizer.state_dict())
        rates(scheduler, 1)
    assert_close(seen, want)
    optimizer.load_state_dict(saved[1])
    assert optimizer.param_groups[0]["lr"] is lr and lr.item() == seen[1]


def test_groups_that_share_a_tensor_rate_can_go_their_own_ways():
    lr, beta = mg.tensor(8.0), mg.tensor(0.5)
    optimizer = optim.Adam([{"params": leaf(1)}, {"params": leaf(1)}], lr=lr, betas=(beta, 0.9))
    S.OneCycleLR(optimizer, [50, 100], 9, max_momentum=0.75)
    assert [float(group["lr"]) for group in optimizer.param_groups] == [2, 4]
    assert (lr.item(), beta.item()) == (2, 0.75)


@pytest.mark.parametrize("base", [lambda params: optim.Optimizer(params, {}), optim.Adam], ids=["own", "Adam"])
@pytest.mark.parametrize("of_param, saved, want", [
    (mg.bfloat16, mg.float32, mg.float32), (mg.float32, mg.float64, mg.float64), (mg.float32, mg.bfloat16, mg.bfloat16),
    (mg.float64, mg.float32, mg.float64), (mg.float32, mg.int8, mg.int8),
])  # fmt: skip
def test_a_users_state_is_never_rounded_by_loading(base, of_param, saved, want):
    optimizer = base([param := leaf([1], of_param)])
    optimizer.state[param]["master"] = master = mg.tensor([1 + 2**-10 + 2**-40], dtype=mg.float64).to(saved)
    optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.state[param]["master"].dtype is want and optimizer.state[param]["master"].item() == master.item()


def test_what_only_pytorch_would_read_is_refused():
    optimizer = type("Lazy", (optim.Adam,), {"_init_group": print})([leaf(1)])
    with pytest.raises(TypeError, match="_init_group"):
        optimizer.step()
    with pytest.raises(TypeError, match="register_step_pre_hook"):
        optimizer._optimizer_step_pre_hooks = {0: print}
    with pytest.raises(TypeError, match="override get_lr"):
        S.OneCycleLR(optimizer, 1, 9)._schedule_phases = [{"end_step": 2}]

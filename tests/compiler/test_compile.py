"""A compiled function does what the original does, whatever changes between calls, or says that it cannot."""

import copy
import dataclasses
import functools
import pickle
import random
import threading
import types
import warnings

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.backends._cpu import native
from minigrad.compiler import CompileError
from minigrad.compiler._cache_entry import CacheEntry
from minigrad.nn import functional as F
from minigrad.utils.checkpoint import checkpoint

from ..support.helpers import assert_close, assert_equal, noise

pytestmark = pytest.mark.filterwarnings("error:compile")


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    """The replays so far, so that a test cannot pass by running eagerly."""
    seen, replay = [], CacheEntry.replay
    monkeypatch.setattr(CacheEntry, "replay", lambda *args: seen.append(1) or replay(*args))
    return seen


@pytest.fixture
def alike(replays):
    """Runs a program that takes a compiler, with ours and with none, and compares what it yields."""

    def run(program, at_least=2, tolerance=2e-5):
        found = []
        for compiler in (lambda f, **options: f), mg.compile:
            mg.manual_seed(0)
            found.append([x.detach().clone() if mg.is_tensor(x) else x for x in program(compiler)])
        assert len(found[0]) == len(found[1]) > 0
        for want, got in zip(*found):
            assert (want is None) == (got is None)
            if want is not None:
                assert_close(got, want, tolerance)
        assert len(replays) >= at_least

    return run


def floats(*shape, seed=0):
    return mg.tensor(noise(*shape, seed=seed), dtype=mg.float32)


def batch(seed, size=8):
    return floats(size, 4, seed=seed), mg.tensor(np.random.default_rng(seed).integers(0, 3, size))


def network(*middle):
    return nn.Sequential(nn.Linear(4, 6), *middle, nn.Tanh(), nn.Linear(6, 3))


def training_step(model, opt):
    def step(x, y):
        opt.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        opt.step()
        return loss

    return step


def everything(model):
    return [*model.state_dict().values(), *[p.grad for p in model.parameters()]]


OPTIMIZERS = {
    "sgd": lambda params: optim.SGD(params, 0.1, momentum=0.9, dampening=0.1, weight_decay=0.1),
    "nesterov": lambda params: optim.SGD(params, 0.1, momentum=0.9, nesterov=True, maximize=True),
    "adam": lambda params: optim.Adam(params, 0.1, weight_decay=0.1, amsgrad=True),
    "adamw": lambda params: optim.AdamW(params, 0.1),
    "rmsprop": lambda params: optim.RMSprop(params, momentum=0.5, centered=True, weight_decay=0.1),
    "adagrad": lambda params: optim.Adagrad(params, lr_decay=0.1, weight_decay=0.1),
    "adadelta": lambda params: optim.Adadelta(params, weight_decay=0.1),
}


@pytest.mark.parametrize(
    ("name", "dtype"), [*[(name, "float32") for name in OPTIMIZERS], ("sgd", "float64"), ("adam", "float64")]
)
def test_every_number_of_an_optimizer_is_read_again_with_no_retrace(alike, name, dtype):
    def program(compiler):
        model = network().to(getattr(mg, dtype))
        opt = OPTIMIZERS[name](model.parameters())
        step = compiler(training_step(model, opt))
        for i in range(6):
            x, y = batch(i)
            yield step(x.to(getattr(mg, dtype)), y)
            group = opt.param_groups[0]
            group.update({key: value * 0.8 for key, value in group.items() if type(value) is float})
            group.update({"betas": (0.9 - i / 20, 0.99 - i / 20)} if "betas" in group else {})
        yield from everything(model)
        yield from (state["step"] for state in opt.state.values() if "step" in state)
        assert len(getattr(step, "traces", ())) <= 2

    alike(program, at_least=4)


def test_schedulers_and_options_that_change_the_update(alike):
    def program(compiler):
        model = network()
        opt = optim.SGD(model.parameters(), 0.1, momentum=0.9)
        schedule = optim.lr_scheduler.OneCycleLR(opt, 0.5, total_steps=12)
        step = compiler(training_step(model, opt))
        for i in range(10):
            yield step(*batch(i))
            schedule.step()
            if i == 5:
                assert len(getattr(step, "traces", ())) <= 2
                opt.param_groups[0]["weight_decay"] = 0.5
        yield from everything(model)

    alike(program, at_least=7)


def test_batch_norm_dropout_train_eval_and_a_short_last_batch(alike):
    def program(compiler):
        model = network(nn.BatchNorm1d(6), nn.Dropout(0.5))
        step = compiler(training_step(model, optim.SGD(model.parameters(), 0.1)))
        for epoch in range(3):
            model.train(epoch != 1)
            for i, size in enumerate([8, 8, 8, 5]):
                yield step(*batch(i, size))
            yield from everything(model)
        yield mg.rand(3)

    alike(program, at_least=6)


def test_functions_that_set_train_and_eval_themselves(alike):
    def program(compiler):
        model = network(nn.Dropout(0.5))
        plain = training_step(model, optim.SGD(model.parameters(), 0.1))
        step, evaluate = compiler(lambda x, y: model.train() and plain(x, y)), compiler(lambda x: model.eval()(x))
        for i in range(15):
            yield step(*batch(i)) if i % 3 < 2 else evaluate(floats(2, 4))
            yield model.training

    alike(program, at_least=11)


def test_masks_and_draws_are_fresh_and_follow_the_seed(replays):
    generator = mg.Generator()
    draw = mg.compile(lambda x: (F.dropout(x, 0.5), mg.randn(4, generator=generator), mg.randint(99, (4,))))
    runs = []
    for _ in range(2):
        mg.manual_seed(1), generator.manual_seed(2)
        runs.append([draw(mg.ones(64)) for _ in range(3)])
    assert len(replays) == 5
    for first, again in zip(*runs):
        for a, b in zip(first, again):
            assert_close(a, b)
    assert not any(map(mg.equal, runs[1][1], runs[1][2]))


def test_clipping_and_accumulation(alike):
    def program(compiler):
        model = network()
        opt = optim.Adam(model.parameters(), 0.05)

        @compiler
        def step(x, y, update):
            (F.cross_entropy(model(x), y) / 3).backward()
            if update:
                norm = nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                opt.step()
                opt.zero_grad()
                return norm

        for i in range(12):
            yield step(*batch(i), update=i % 3 == 2)
            yield from everything(model)

    alike(program, at_least=6)


def test_second_derivatives_with_an_argument_that_becomes_a_leaf(alike):
    def program(compiler):
        model = network()
        opt = optim.SGD(model.parameters(), 0.1)

        @compiler
        def step(x):
            opt.zero_grad(set_to_none=False)
            (slope,) = mg.autograd.grad(model(x.requires_grad_()).sum(), x, create_graph=True)
            slope.square().mean().backward()
            opt.step()

        for i in range(5):
            step(x := floats(8, 4, seed=i))
            yield from (x.grad, x.requires_grad, *everything(model))

    alike(program)


def test_tied_weights_loading_freezing_and_replacing_layers(alike):
    def program(compiler):
        model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Linear(4, 3))
        model[2].weight = model[0].weight
        opt = optim.AdamW(model.parameters(), 0.05)
        step = compiler(training_step(model, opt))
        step(*batch(0))
        saved = copy.deepcopy((model.state_dict(), opt.state_dict()))
        for change in [
            lambda: None, lambda: model.load_state_dict(saved[0]), lambda: opt.load_state_dict(saved[1]),
            lambda: model[3].requires_grad_(False), lambda: model[3].requires_grad_(True),
            lambda: setattr(model[0].bias, "data", mg.ones(4)), lambda: model.__setitem__(1, nn.ReLU()),
            lambda: model[0].register_forward_hook(lambda module, args, out: out * 2),
            lambda: model[0].bias.register_hook(lambda grad: -grad),
            lambda: model.load_state_dict(copy.deepcopy(saved[0]), assign=True),
        ]:  # fmt: skip
            change()
            yield from (step(*batch(i)) for i in range(3))
            yield from everything(model)

    alike(program, at_least=18)


def test_results_and_gradients_that_are_kept_stay_as_they_were(alike):
    def program(compiler):
        model = network()
        step = compiler(training_step(model, optim.SGD(model.parameters(), 0.1)))
        return [x for pair in [(step(*batch(i)), model[0].weight.grad) for i in range(6)] for x in pair]

    alike(program)


def test_a_label_out_of_range_raises_and_changes_nothing(alike):
    def program(compiler):
        model = network()
        opt = optim.Adam(model.parameters(), 0.1)
        step = compiler(training_step(model, opt))
        for i in range(6):
            x, y = batch(i)
            if i == 4:
                with pytest.raises(IndexError, match="range" if x.is_cuda else r"(label|index) [345] is out of"):
                    float(step(x, y + 3))
            else:
                yield step(x, y)
        if not x.is_cuda:  # where the error comes late, after the update
            yield from everything(model)
            yield opt.state[model[0].bias]["step"]

    alike(program)


SCALE = 1.0


class Settings:
    shift = 0.0


def test_numbers_from_arguments_closures_globals_and_attributes(alike):
    def program(compiler):
        global SCALE
        SCALE, Settings.shift, power = 1.0, 0.0, 1
        config, table, weights = types.SimpleNamespace(gain=1.0, unread=0), {"bias": [0.0]}, np.ones(3, "f")

        def helper(x):
            return x * SCALE + Settings.shift

        @compiler
        def function(x, factor=1):
            return helper(x) ** power * config.gain * factor + table["bias"][0] + mg.tensor(weights)

        for i in range(16):
            config.unread += 1
            yield function(floats(3, seed=i), factor=2 if i > 13 else 1)
            SCALE, Settings.shift, power = 1.0 + (i > 0), 0.5 * (i > 2), 1 + (i > 4)
            config.gain, table["bias"][0], weights[0] = 1.0 + (i > 6), 1.0 * (i > 8), 1 + (i > 10)

    alike(program, at_least=8)


def test_state_that_is_reached_by_other_ways(alike):
    def program(compiler):
        global SCALE
        SCALE, chosen = 1.0, {"a"}
        opt = optim.SGD([mg.ones(1, requires_grad=True)], 1.0)
        group, options = opt.param_groups[0], types.SimpleNamespace(gain0=1.0)

        class Scale:
            def __init__(self):
                self.by = SCALE

            def __rmul__(self, x):
                return x * self.by

        @functools.cache
        def noise_once():
            return mg.randn(2)

        @compiler
        def function(x, place=0):
            opt.zero_grad()
            return x * Scale() * group["lr"] * getattr(options, f"gain{place}") + ("a" in chosen) + noise_once()

        for i in range(12):
            yield function(floats(2, seed=i))
            SCALE, group["lr"], options.gain0 = 1.0 + (i > 2), 1.0 + (i > 4), 1.0 + (i > 6)
            chosen -= {"a"} if i > 8 else set()

    alike(program, at_least=6)


@dataclasses.dataclass
class Trainer:
    rate: float

    def __post_init__(self):
        self.model, self.step = network(), 0
        self.opt = optim.SGD(self.model.parameters(), self.rate)

    def update(self, x, y):
        return training_step(self.model, self.opt)(x, y)


def test_objects_that_come_and_go_and_counters_that_share_a_method_s_name(alike):
    def program(compiler):
        update = compiler(Trainer.update)
        for _ in range(3):
            trainer = Trainer(0.1)
            for trainer.step in range(4):
                yield update(trainer, *batch(trainer.step))
            del trainer

    alike(program, at_least=6)


def test_an_optimizer_that_is_made_inside_starts_anew_in_each_call(alike):
    def program(compiler):
        @compiler
        def nearest(target):
            opt = optim.Adam([guess := mg.zeros(3, requires_grad=True)], 0.1)
            for _ in range(3):
                opt.zero_grad()
                (guess - target).square().sum().backward()
                opt.step()
            return guess.detach()

        return [nearest(floats(3, seed=i)) for i in range(4)]

    alike(program, at_least=3)


def test_the_closure_of_lbfgs(alike):
    def program(compiler):
        weight, target = mg.zeros(3, requires_grad=True), floats(3)
        opt = optim.LBFGS([weight], 0.1, max_iter=4)

        @compiler
        def closure():
            opt.zero_grad()
            (loss := (weight - target).cosh().sum()).backward()
            return loss

        return [opt.step(closure) for _ in range(2)]

    alike(program, at_least=6)


def test_a_number_keeps_its_type_and_its_sign():
    scale = mg.compile(lambda x, by: x * by)
    assert [scale(mg.tensor([1]), by).dtype for by in (1, 1, 1.0, True)] == [mg.int64, mg.int64, mg.float32, mg.int64]
    assert [(1 / scale(mg.ones(()), by)).item() for by in (0.0, 0.0, -0.0)] == [mg.inf, mg.inf, -mg.inf]


def test_tensors_that_are_stored_are_carried_from_call_to_call(alike):
    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.state, self.mask = nn.LSTMCell(4, 3), None, None

        def forward(self, x):
            self.mask = mg.ones(3).cumsum(0) if self.mask is None else self.mask
            h, c = self.cell(x, self.state)
            self.state = h.detach(), c.detach()
            return h.detach() * self.mask

    def program(compiler):
        model, total = Stateful(), mg.zeros(())

        @compiler
        def step(x):
            nonlocal total
            total = total + model(x).sum()

        for i in range(9):
            step(floats(2, 4, seed=i))
            yield from (total, *model.state)
            model.state = None if i == 5 else model.state

    alike(program, at_least=5)


def test_arguments_that_share_memory_with_each_other_or_with_a_closure(alike):
    def program(compiler):
        held = floats(4)

        @compiler
        def function(a, b):
            a.add_(1)
            return a * b + held

        memory, other = floats(5, seed=1), floats(4, seed=2)
        for _ in range(2):
            for a, b in (held, other), (other, other), (other, held), (memory[1:], memory[:4]), (other, memory[:4]):
                yield from (function(a, b), a, held)

    alike(program, at_least=6)


def test_strided_arguments_and_results_that_are_views(alike):
    def program(compiler):
        function = compiler(lambda x: (x, x.T[1:], (y := x.exp())[:, 0], y))
        for i in range(8):
            x = [floats(3, 4, seed=i), floats(4, 3, seed=i).T, floats(3, 8, seed=i)[::-1, ::2], floats(4).expand(3, 4)]
            same, view, column, whole = function(x[i % 4])
            assert same is x[i % 4]
            column.zero_()
            if i % 4 < 3:
                view.mul_(2)
            yield from (same, view, whole)

    alike(program, at_least=4)


def test_a_replay_counts_its_writes(replays):
    weight = mg.ones(3, requires_grad=True)
    shrink = mg.compile(mg.no_grad()(lambda: weight.mul_(0.5)))
    assert shrink() is weight
    loss = weight.square().sum()
    assert shrink() is weight and replays
    with pytest.raises(mg.GradientError, match="modified"):
        loss.backward()


def test_modes_are_guarded(alike):
    def program(compiler):
        function = compiler(network())
        for _ in range(2):
            for mode in mg.enable_grad(), mg.no_grad(), mg.autocast(mg.get_default_device().type, mg.bfloat16):
                with mode:
                    out = function(floats(2, 4))
                yield from (out, out.requires_grad, out.itemsize)

    alike(program, at_least=3)


@dataclasses.dataclass
class Result:
    value: mg.Tensor
    label: str


def test_nested_arguments_results_and_methods(replays):
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @mg.compile
        def scale(self, batch):
            return {"out": [Result(batch["x"][0] * self.factor, "scaled"), None]}

    for scaler in [Scaler(2), Scaler(3)] * 2:
        result, nothing = scaler.scale({"x": (mg.ones(2),)})["out"]
        assert (result.value.tolist(), result.label, nothing) == ([scaler.factor] * 2, "scaled", None)
    assert len(replays) == 2


def test_a_checkpoint_in_a_step_draws_the_same_masks_again(alike):
    def program(compiler):
        model = network(nn.Dropout(0.5))
        step = compiler(training_step(lambda x: checkpoint(model, x), optim.SGD(model.parameters(), 0.1)))
        yield from (step(*batch(i)) for i in range(5))
        yield from everything(model)

    alike(program)


def test_threads_share_a_compiled_function():
    function, wrong = mg.compile(lambda x: (x @ x.T).tanh().sum(1) + x[:, 0]), []

    def work(x):
        want = function.__wrapped__(x)
        wrong.extend(i for i in range(50) if not mg.allclose(function(x), want, atol=1e-4))

    threads = [threading.Thread(target=work, args=[floats(64, 16, seed=i)]) for i in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert wrong == []


# Modules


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


# What cannot be traced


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
    with pytest.raises(CompileError, match=rf"(?s){message}.*test_compile\.py:\d+: `.*(lambda x|StepLR)"):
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


def test_retraces_are_capped_and_explained(replays):
    function = mg.compile(lambda x, by: x * by, max_traces=3)
    with pytest.warns(UserWarning, match=r"(?s)after 3 traces.*argument 1 changed from 2 to 9") as caught:
        for size, by in (1, 1), (2, 1), (2, 2), (2, 9), (2, 8), (1, 1):
            assert function(mg.ones(size), by).tolist() == [by] * size
    assert function.traces[1] == "the shape of argument 0 changed from (1,) to (2,)"
    assert function.traces[2:] == ["argument 1 changed from 1 to 2"]
    assert len(caught) == len(replays) == 1


def test_the_checking_mode_finds_what_no_guard_sees(tmp_path):
    (path := tmp_path / "factor").write_text("2")
    model = network(nn.Dropout())
    step = mg.compile(training_step(model, optim.Adam(model.parameters())), check=True)
    scale = mg.compile(lambda x: x * float(path.read_text()) + mg.tensor([1.0]), check=True)
    for i in range(4):
        step(*batch(i)), scale(mg.ones(1))
    path.write_text("3")
    with pytest.raises(CompileError, match=r"stale.*mul\(.*3\.0\).*read_text"):
        scale(mg.ones(1))


# The pipeline


def test_dead_and_repeated_work_goes_and_chains_fuse():
    @mg.compile
    def function(x, w):
        (x @ w.T).cos()
        return ((x @ w).tanh() * (x @ w) + 1).reshape(2, 2, 3).square().sum(0)

    x, w = floats(4, 3), floats(3, 3)
    assert_close([function(x, w), function(x, w)][1], function.__wrapped__(x, w), 1e-5)
    names = [line.split(" = ")[1].partition("(")[0] for line in function.graph().splitlines()]
    if native.failure:
        assert (names, function.source()) == (["matmul", "tanh", "mul", "add", "square", "sum"], "")
    elif not x.is_cuda:
        assert names == ["matmul", "loop<tanh mul add square sum>"] and "vector_tanh(a)" in function.source()


def test_fusing_rounds_each_op_as_eager_does():
    function = mg.compile(lambda a, b: (a * a - b * b).sqrt())
    for _ in range(2):
        assert_equal(function(floats(99), floats(99)), mg.zeros(99))


def test_a_long_sum_does_not_drift():
    function = mg.compile(lambda x: ((x * 0.1).sum(), (x.view(-1, 2) * 0.1).sum(0)))
    for _ in range(2):
        total, columns = function(mg.ones(1 << 20))
        assert_close(mg.cat([total[None] / 2, columns]), [0.1 * (1 << 19)] * 3)


def test_bad_options():
    with pytest.raises(ValueError, match="mode must be"):
        mg.compile(abs, mode="fast")
    with pytest.raises(TypeError, match="function or a Module"):
        mg.compile(3)
    with warnings.catch_warnings(action="error"):
        assert mg.compile(disable=True)(abs) is abs


@pytest.mark.parametrize(
    ("read", "traces"),
    [
        (lambda options, name: getattr(options, "gain" + str(len(name) - 4)), 3),
        (lambda options, name: getattr(options, name.lower()) * len("x".strip()), 3),
        (lambda options, name: getattr(options, "gain1", None), 2),
    ],
)
def test_getattr_guards_every_attribute_unless_its_name_is_spelt_out(read, traces):
    options, x = types.SimpleNamespace(gain1=1.0, unread=0), mg.ones(1)
    fast = mg.compile(lambda x: x * read(options, "GAIN1"))
    for change in {}, {"gain1": 2.0}, {"unread": 1}:
        vars(options).update(change)
        for _ in range(2):
            assert fast(x).item() == options.gain1
    assert len(fast.traces) == traces

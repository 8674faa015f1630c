"""A compiled training step does what the original does, with every optimizer and whatever changes between steps."""

import copy

import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F
from minigrad.utils.checkpoint import checkpoint

from ..support.compile_cases import batch, everything, floats, network, training_step
from ..support.helpers import assert_close

pytestmark = pytest.mark.filterwarnings("error:compile")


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


def test_a_checkpoint_in_a_step_draws_the_same_masks_again(alike):
    def program(compiler):
        model = network(nn.Dropout(0.5))
        step = compiler(training_step(lambda x: checkpoint(model, x), optim.SGD(model.parameters(), 0.1)))
        yield from (step(*batch(i)) for i in range(5))
        yield from everything(model)

    alike(program)


def test_a_subclass_may_compute_with_the_numbers_of_an_update(alike):
    class Signed(optim.SGD):
        def _update(self, group, numbers, params, grads, *buffers):
            for param, grad in zip(params, grads):
                param.add_(grad.sign(), alpha=-numbers[0] / 2)

    def program(compiler):
        model = network()
        step = compiler(training_step(model, opt := Signed(model.parameters(), 0.1)))
        for i in range(6):
            opt.param_groups[0]["lr"] = 0.1 / (1 + i)
            yield step(*batch(i))

    alike(program, at_least=4)

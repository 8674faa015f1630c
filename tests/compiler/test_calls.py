"""The arguments, results, stored tensors and options of a compiled function."""

import collections
import dataclasses
import functools
import gc
import threading
import types
import warnings
import weakref

import pytest

import minigrad as mg
from minigrad import nn

from ..support.compile_cases import floats

pytestmark = pytest.mark.filterwarnings("error:compile")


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


def test_threads_share_a_compiled_function():
    function, wrong = mg.compile(lambda x: (x @ x.T).tanh().sum(1) + x[:, 0]), []

    def work(x):
        want = function.__wrapped__(x)
        wrong.extend(i for i in range(50) if not mg.allclose(function(x), want, atol=1e-4))

    threads = [threading.Thread(target=work, args=[floats(64, 16, seed=i)]) for i in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert wrong == []


def test_bad_options():
    with pytest.raises(ValueError, match="mode must be"):
        mg.compile(abs, mode="fast")
    with pytest.raises(TypeError, match="function or a Module"):
        mg.compile(3)
    with warnings.catch_warnings(action="error"):
        assert mg.compile(disable=True)(abs) is abs


def in_a_helper(x):
    def measure(y):
        return y.sum().item()

    first = measure(x)
    with mg.no_grad():
        return [first, {"rest": (float(x[0]), x * 2, (x > 0).sum().item())}]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum().item(),
        lambda x: (x.sum() > 0).item(),
        lambda x: (x * 2).data,
        mg.no_grad()(in_a_helper),
        in_a_helper,
    ],
)
def test_numbers_that_are_only_returned_are_replayed(replays, function):
    compiled = mg.compile(function)
    for x in mg.tensor([1.0, 2]), mg.tensor([-3.0, 1]), mg.tensor([-1.0, -1]):
        assert repr(compiled(x)) == repr(function(x))
    assert len(replays) == 2


def test_a_returned_number_is_that_of_its_moment(replays):
    total = mg.zeros(())
    function = mg.compile(lambda: (total.item(), total.add_(1).item()))
    assert [function() for _ in range(3)] == [(0, 1), (1, 2), (2, 3)] and len(replays) == 2


@pytest.mark.parametrize("case", ["argument", "view as argument", "closure", "result", "siblings"])
def test_a_write_through_a_returned_view_enters_the_history_of_its_base(alike, case):
    def program(compiler):
        held = mg.ones(4)
        function = compiler({
            "closure": lambda x: (held[1:3], held), "result": lambda x: ((y := x * 2)[1:3], y),
            "siblings": lambda x: ((y := x * 2)[1:3], y[:2]),
        }.get(case, lambda x: (x[1:3], x)))  # fmt: skip
        for i in range(3):
            held.detach_()
            view, base = function(mg.ones(9)[i : i + 4] if case == "view as argument" else mg.ones(4))
            view.mul_(weight := mg.full((2,), 3.0, requires_grad=True))
            base.square().sum().backward()
            yield weight.grad

    alike(program)


def test_a_stored_dataclass_with_a_field_that_is_never_read(alike):
    def program(compiler):
        State = dataclasses.make_dataclass("State", ["hidden", "cell"])
        box = types.SimpleNamespace(state=State(mg.zeros(2), mg.zeros(2)))
        function = compiler(lambda x: setattr(box, "state", State(box.state.hidden + x, x * 2)))
        for i in range(4):
            function(floats(2, seed=i))
            yield from vars(box.state).values()

    alike(program, at_least=3)


@pytest.mark.parametrize("function", [lambda x: sum(y * 2 for y in [x]), lambda x: x[x > 0], lambda x: x * id(x)])
def test_tracing_keeps_no_argument_alive(function):
    compiled, x = mg.compile(function), mg.ones(3)
    reference = weakref.ref(x)
    gc.disable()
    try:
        compiled(x)
        del x
        assert reference() is None
    finally:
        gc.enable()


def test_threads_that_replay_backward_lose_no_gradient(replays):
    weight = mg.zeros(20_000, requires_grad=True)
    step = mg.compile(lambda x: (weight * x).sum().backward())
    for _ in range(3):
        weight.grad = None
        threads = [threading.Thread(target=lambda: [step(mg.ones(20_000)) for _ in range(50)]) for _ in range(4)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        assert weight.grad.unique().tolist() == [200]
    assert len(replays) > 500


class Settings(dict):
    __getattr__ = dict.__getitem__


class Doubling(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value * 2)


class Squared(collections.namedtuple("Squared", "value")):
    def __new__(cls, value):
        return super().__new__(cls, value * value)


class Reporting(nn.Module):
    def __init__(self, hook=None):
        super().__init__()
        if hook:
            self.register_forward_hook(hook)

    def forward(self, x):
        return x.sum().item()


def doubled(x):
    (out := Doubling())["x"] = x
    return out


def passing_on(function):
    return lambda *args, **kwargs: function(*args, **kwargs)


def cyclic(x):
    node = {"x": x}
    node["self"] = node
    return node


@pytest.mark.parametrize(
    ("function", "argument", "is_replayed"),
    [
        (functools.partial(lambda layer, x: layer(x), nn.Tanh()), lambda x: x, True),
        (lambda batch: batch.x * 2, lambda x: Settings(x=x), True),
        (lambda x: Squared(x + 1), lambda x: x, True),
        (passing_on(Reporting()), lambda x: x, True),
        (lambda x: int(x.sum()), lambda x: x, True),
        (lambda x: x * mg.cuda.is_available(), lambda x: x, True),
        (lambda x: Settings(y=x * 2), lambda x: x, False),
        (doubled, lambda x: x, False),
        (lambda x: {x * 2: 1}, lambda x: x, False),
        (Reporting(lambda module, args, out: {"loss": out}), lambda x: x, False),
        (lambda node: node["x"] * 2, cyclic, False),
        (lambda table: next(iter(table)) * 2, lambda x: {x: 1}, False),
    ],
)
def test_unusual_arguments_and_results(replays, function, argument, is_replayed):
    compiled = mg.compile(function)
    for i in range(4):
        x = floats(2, seed=i)
        with warnings.catch_warnings(action="ignore"):
            assert repr(compiled(argument(x))) == repr(function(argument(x)))
    assert bool(replays) == is_replayed


def test_only_a_function_becomes_a_method():
    class Holder:
        forward = mg.compile(nn.Tanh().forward)

    assert Holder().forward(mg.zeros(1)).item() == 0


def test_a_replay_that_fails_and_has_no_effects_is_run_again_eagerly(replays):
    model, table = nn.Identity(), mg.ones(2, device="cpu")

    @mg.compile
    def look_up(index):
        try:
            return table[index]
        finally:
            model.eval()

    for index in 0, 1, 1:
        model.train()
        look_up(mg.tensor([index], device="cpu"))
    with pytest.raises(IndexError):
        model.train()
        look_up(mg.tensor([2], device="cpu"))
    assert len(replays) == 3 and not model.training

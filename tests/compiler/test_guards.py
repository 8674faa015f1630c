"""A change to what a compiled function reads makes a new trace, within a cap."""

import dataclasses
import types

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.compiler import CompileError
from minigrad.compiler._guards import Guards

from ..support.compile_cases import batch, floats, network, training_step

pytestmark = pytest.mark.filterwarnings("error:compile")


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

        @compiler
        def function(x, place=0):
            opt.zero_grad()
            return x * Scale() * group["lr"] * getattr(options, f"gain{place}") + ("a" in chosen)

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


def test_a_number_keeps_its_type_and_its_sign():
    scale = mg.compile(lambda x, by: x * by)
    assert [scale(mg.tensor([1]), by).dtype for by in (1, 1, 1.0, True)] == [mg.int64, mg.int64, mg.float32, mg.int64]
    assert [(1 / scale(mg.ones(()), by)).item() for by in (0.0, 0.0, -0.0)] == [mg.inf, mg.inf, -mg.inf]


def test_modes_are_guarded(alike):
    def program(compiler):
        function = compiler(network())
        for _ in range(2):
            for mode in mg.enable_grad(), mg.no_grad(), mg.autocast(mg.get_default_device().type, mg.bfloat16):
                with mode:
                    out = function(floats(2, 4))
                yield from (out, out.requires_grad, out.itemsize)

    alike(program, at_least=3)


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


def test_retraces_are_capped_and_explained(replays):
    function = mg.compile(lambda x, by: x * by, max_traces=3)
    with pytest.warns(UserWarning, match=r"(?s)after 3 traces.*argument 1 changed from 2 to 9") as caught:
        for size, by in (1, 1), (2, 1), (2, 2), (2, 9), (2, 8), (1, 1):
            assert function(mg.ones(size), by).tolist() == [by] * size
    assert function.traces[1] == "the shape of argument 0 changed from (1,) to (2,)"
    assert function.traces[2:] == ["argument 1 changed from 1 to 2"]
    assert len(caught) == len(replays) == 1


def test_the_checking_mode_finds_a_guard_that_is_missing(monkeypatch):
    model, factor = network(nn.Dropout()), [2.0]
    step = mg.compile(training_step(model, optim.Adam(model.parameters())), check=True)
    scale = mg.compile(lambda x: x * factor[0] + mg.tensor([1.0]), check=True)
    for i in range(4):
        step(*batch(i)), scale(mg.ones(1))
    factor[0] = 3.0
    monkeypatch.setattr(Guards, "holds", lambda self: True)
    with pytest.raises(CompileError, match=r"stale.*mul\(.*3\.0\).*factor"):
        scale(mg.ones(1))


@pytest.mark.parametrize(
    "read",
    [
        lambda self, x: self.model(x.data), lambda self, x: self.model(x).data, lambda self, x: x * self.data[5][7],
        lambda self, x: x / len(self.data), lambda self, x: self.model(x).log(),
    ],
)  # fmt: skip
def test_guards_are_only_for_what_is_read(read):
    def guards_beside(rows):
        holder = types.SimpleNamespace(data=[[*range(100)] for _ in range(rows)], model=nn.Linear(2, 2))
        holder.log = holder.data
        (function := mg.compile(read, fullgraph=True))(holder, mg.ones(2))
        return len(function._cache[0].guards.slots)

    assert guards_beside(10) == guards_beside(2000) < 100


def test_a_function_with_more_names_than_fit_in_a_byte(replays):
    scope = {f"v{i}": 1.0 for i in range(300)}
    function = mg.compile(eval(f"lambda x: x * sum([{', '.join(scope)}])", scope))
    for last in 1.0, 1.0, 2.0, 2.0:
        scope["v299"] = last
        assert function(mg.ones(())).item() == 299 + last
    assert len(replays) == 2

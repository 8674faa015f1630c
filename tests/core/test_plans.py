"""Replayed backward passes, composites and updates give the bits of the ops, whatever changes between two runs."""

import gc
import threading
import weakref

import pytest

import minigrad as mg
from minigrad import nn
from minigrad.nn import functional as F
from minigrad.ops._declare import tensor_op
from minigrad.ops._planning import cache
from minigrad.ops._planning.functions import update_in_place

from ..support.helpers import assert_close, assert_equal, host, leaf, noise
from ..support.planning import planning, unplanned


def floats(*shape, seed=0):
    return leaf(noise(*shape, seed=seed), mg.float32)


def both_ways(program):
    """Check that a program gives the same bits with plans and without, and count its replays."""
    with unplanned():
        mg.manual_seed(0)
        wanted = [host(x) for x in program()]
    with planning() as replays:
        mg.manual_seed(0)
        got = [host(x) for x in program()]
    assert len(got) == len(wanted) > 0
    for ours, theirs in zip(got, wanted):
        assert_equal(ours, theirs)
    return replays


class Everything(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embed, self.conv, self.norm = nn.Embedding(11, width), nn.Conv1d(width, width, 3), nn.LayerNorm(width)
        self.cell, self.head = nn.GRUCell(width, width), nn.Linear(width, 11)

    def forward(self, tokens):
        x = self.norm(F.dropout(F.silu(self.conv(self.embed(tokens).mT)), 0.2).mT)
        x = x + F.scaled_dot_product_attention(*[x[:, None]] * 3, is_causal=True)[:, 0]
        h = x.mean(1) * x.std(1).tanh()
        for step in x.unbind(1):
            h = self.cell(step * step.square().mean(-1, keepdim=True).add(1e-5).rsqrt(), h)
        return F.cross_entropy(self.head(h), tokens[:, 0], label_smoothing=0.1) + h[:, ::2].sin().exp().mean()


@pytest.mark.parametrize("dtype, width", [(mg.float32, 6), (mg.float32, 200), (mg.float64, 40), (mg.bfloat16, 8)])
def test_training_gives_the_same_bits_with_plans_and_without(dtype, width):
    def program():
        model = Everything(width).to(dtype)
        optimizer = mg.optim.RMSprop(model.parameters(), 1e-3, momentum=0.5)
        for step in range(4):
            optimizer.zero_grad()
            (model(mg.randint(11, (9, 6))) * 0.9**step).backward()
            optimizer.step()
        return list(model.parameters())

    replays = both_ways(program)
    largest = max(replays, key=lambda plan: plan.size)
    assert replays.count(largest) == 4  # one plan, whatever the dropout's key and the loss's factor


def strided(x):
    return x.detach().T.contiguous().T.requires_grad_()


CHANGES = {
    "a number": [lambda x, y, p=p: x.abs() ** p * y for p in (2, 3, 2.5, 0)],
    "a factor": [lambda x, y, k=k: (x * k + y / k) * x for k in (0.5, 2.0, -0.0, 0.0, 3)],
    "equal factors": [lambda x, y, a=a, b=b: x * a * y * b for a, b in [(0.5,) * 2, (0.5, 0.25)]],
    "a slice": [lambda x, y, i=i: x[i] * y[:, i] for i in range(4)],
    "an axis": [lambda x, y, i=i: (x * y).sum(i) for i in (0, 1)],
    "an op": [lambda x, y: x + y, lambda x, y: x - y, lambda x, y: x.maximum(y), lambda x, y: x.minimum(y)],
    "an operand twice": [lambda x, y: x * y + x, lambda x, y: x * y + y, lambda x, y: x * x + y],
    "shared memory": [lambda x, y: x * x.detach() + y, lambda x, y: x * y.detach() + y],
    "a layout": [lambda x, y: x * y.detach(), lambda x, y: x * y.detach().T, lambda x, y: x * y.detach()[:1]],
    "a dtype": [lambda x, y: x * y.detach(), lambda x, y: (x * y.detach().double()).float()],
    "indices": [lambda x, y, i=i: x[mg.tensor([i, 1, i])] * y[0] for i in range(3)],
    "a write": [lambda x, y, i=i: (x * 2).index_fill_(0, mg.tensor([i]), 0).mul_(y) for i in range(3)],
    "a write to a view": [lambda x, y, i=i: (z := x * 2, z[i].mul_(y[0]))[0] for i in range(3)],
}  # fmt: skip


@pytest.mark.parametrize("change", CHANGES)
def test_a_plan_is_not_replayed_for_another_graph(change):
    def program():
        for seed, function in enumerate(CHANGES[change] * 6):
            x, y = floats(4, 4, seed=seed), floats(4, 4, seed=seed + 100)
            out = function(x, y)
            weights = mg.tensor(noise(*out.shape, seed=seed), dtype=out.dtype)
            yield from mg.autograd.grad(out, [x, y], weights, materialize_grads=True)

    assert both_ways(program)


def test_the_order_of_the_forward_pass_decides_the_order_of_a_sum():
    def program():
        for order in [(0, 1, 2), (0, 2, 1), (2, 0, 1)] * 2:
            x, parts = floats(50), {}
            for i in order:
                parts[i] = x * floats(50, seed=i).detach()
            (parts[0] + parts[1] + parts[2]).sum().backward()
            yield x.grad

    assert len(set(both_ways(program))) == 3


def test_each_gradient_has_memory_of_its_own_and_is_added_to():
    x, y, z, seed = floats(2, 3), floats(2, 3), floats(3, 2), mg.ones(2, 3)
    with planning() as replays:
        (x + y + z.T).backward(seed)
        first = x.grad
        (x + y + z.T).backward(seed)
    assert len(replays) == 2 and x.grad is first and z.grad.is_contiguous()
    x.grad.zero_()
    assert [t.unique().tolist() for t in (x.grad, y.grad, z.grad, seed)] == [[0], [2], [2], [1]]


def test_targets_retained_gradients_and_frozen_leaves():
    def program():
        x, w = floats(3), floats(3, seed=1)
        for case in [0, 1, 2, 3, 4] * 2:
            x.grad = w.grad = None
            w.requires_grad_(case != 3)
            hidden = (x * w).tanh()
            if case == 2:
                hidden.retain_grad()
            hidden.square().sum().backward(inputs={1: [w], 4: [hidden]}.get(case))
            yield from [mg.zeros(1) if t._grad is None else t._grad for t in (x, w, hidden)]

    assert len(both_ways(program)) == 10


def test_a_replay_frees_what_was_saved_and_refuses_what_was_written():
    x = floats(3)
    with planning() as replays:
        out = x.exp().sin()
        out.backward(x, retain_graph=True)
        out.backward(x)
        assert len(replays) == 2
        with pytest.raises(mg.GradientError, match="already run"):
            out.backward(x)
        out = (hidden := x.exp()).sin()
        hidden.detach().zero_()
        with pytest.raises(mg.GradientError, match="inplace"):
            out.backward(x)


def test_a_plan_keeps_no_tensor_alive():
    with planning() as replays:
        x = floats(300)
        out = x.exp().sin()
        out.backward(seed := mg.ones(300))
        arrays = [weakref.ref(t._array) for t in (x, x.grad, out, seed)]
        del x, out, seed
        gc.collect()
        assert replays and [array() for array in arrays] == [None] * 4


def test_hooks_custom_functions_the_profiler_and_anomaly_mode_see_a_planned_graph():
    x, seen = floats(3), []
    with planning() as replays:
        x.abs().sqrt().sum().backward()
        with x.register_hook(seen.append):
            x.abs().sqrt().sum().backward()
        with mg.profile() as profile:
            x.abs().sqrt().sum().backward()
        with pytest.raises(mg.AnomalyError), mg.autograd.detect_anomaly():
            leaf([0.0] * 3, mg.float32).abs().sqrt().sum().backward()
    assert len(replays) == len(seen) == 1 and "sqrt" in str(profile)


def test_threads_share_a_plan():
    def train(seed, results):
        x = floats(64, 64, seed=seed)
        for _ in range(30):
            (x @ x).tanh().mean().backward()
        results[seed] = x.grad

    def program():
        results = {}
        threads = [threading.Thread(target=train, args=(seed, results)) for seed in range(3)]
        for action in (threading.Thread.start, threading.Thread.join):
            [*map(action, threads)]
        return [results[seed] for seed in range(3)]

    assert both_ways(program)


def test_the_cache_is_bounded_and_planning_stops_when_it_does_not_pay(monkeypatch):
    monkeypatch.setattr(cache, "_MOST_PLANS", 5)
    with planning() as replays:
        cache.CACHE.credit = 30
        for length in range(1, 40):
            floats(length).exp().sum().backward()
        assert len(cache.CACHE.plans) == 5 and len(replays) == 10


@pytest.mark.parametrize("repeats, fewest, most", [(5, 1, 40), (60, 100, 100)])
def test_work_waits_longer_for_a_plan_when_plans_have_not_paid_back(repeats, fewest, most):
    plans, made = cache.PlanCache(), 0
    for key in [(i,) for i in range(100) for _ in range(repeats)]:
        if plans.find(key) is None and plans.is_due(key, 1):
            plans.add(cache.Plan(key, None, 1))
            made += 1
    assert fewest <= made <= most


def test_a_graph_that_repeats_is_planned_after_many_that_did_not():
    with planning(repeats=3) as replays:
        for length in [*range(1, 60), *[100] * 30]:
            floats(length).exp().sum().backward()
    assert 10 < len(replays) < 28


def test_a_graph_that_holds_much_memory_is_walked_so_that_it_is_freed_on_the_way(monkeypatch):
    monkeypatch.setattr("minigrad.ops._planning.backward._MOST_SAVED", 1000)
    with planning() as replays:
        for length in (200, 300):
            floats(length).exp().sum().backward()
    assert len(replays) == 1


@tensor_op(planned=True)
def spread(x, dim, weight=None, *, scale=1.0):
    out = (x - x.mean(dim, keepdim=True)).square().sum(dim) * scale
    return out if weight is None else out * weight.sum()


def test_a_planned_composite_follows_its_arguments():
    def program():
        for seed, (dim, scale) in enumerate([(0, 1.0), (1, 1.0), ([1], 2.0), ([0, 1], 1)] * 3):
            x, weight = floats(4, 4, seed=seed), floats(2) if seed % 3 else None
            x = strided(x) if seed % 5 == 0 else x
            out = spread(x, dim, weight, scale=scale)
            assert_close(out, spread.__wrapped__(x, dim, weight, scale=scale))
            yield out
            yield from mg.autograd.grad(out.sin().sum(), [x] if weight is None else [x, weight])

    assert both_ways(program)


def test_a_planned_composite_has_higher_derivatives_and_lets_its_input_be_written():
    x = leaf(noise(3, 4))
    with planning():
        assert mg.autograd.gradgradcheck(lambda x: spread(x, 1), [x])
        hidden = x * 1
        out = spread(hidden, 1)
        hidden.zero_()
        out.sum().backward()
    assert_close(x.grad, 2 * (x - x.mean(1, keepdim=True)))


def test_a_planned_composite_raises_its_own_error():
    @tensor_op(planned=True)
    def pick(x, index):
        try:
            return x[index] * 2
        except IndexError:
            raise ValueError("pick: no such place") from None

    with planning() as replays:
        assert [pick(mg.arange(3.0), mg.tensor([i])).item() for i in range(3)] == [0, 2, 4] and replays
        with pytest.raises(ValueError, match="no such place"):
            pick(mg.arange(3.0), mg.tensor([3]))


def descend(tensors, numbers):
    (first, second, grad), (rate, decay) = tensors, numbers
    first -= (grad + first * decay if decay else grad) * rate
    second.copy_(second + first.flip(0))


def test_a_planned_update_follows_its_numbers_and_notices_overlap():
    def program():
        for step, decay in enumerate([0.1, 0.2, 0.0, 0.0, 0.3, 0.3]):
            memory = mg.tensor(noise(3000, seed=step), dtype=mg.float32)
            tensors = [memory[:1000], memory[1000 - 10 * (step == 5) :][:1000], memory[2000:]]
            count = memory._version.count
            update_in_place(descend, descend, tensors[:2], tensors[2:], [0.5 + step, decay])
            assert memory._version.count > count
            yield memory

    assert len(both_ways(program)) == 3


def test_a_planned_composite_gives_results_and_gradients_in_memory_of_their_own():
    @tensor_op(planned=True)
    def total(x, y):
        return x + y

    same = tensor_op(planned=True)(lambda x: x.float())
    with planning(repeats=2):
        for _ in range(3):
            x, y, z, seed = floats(3), floats(3), floats(3), mg.ones(3)
            (total(x, y) + z).backward(seed)
            for factor, tensor in enumerate([x.grad, y.grad, z.grad], 2):
                tensor *= factor
            assert [t.unique().tolist() for t in (seed, x.grad, y.grad, z.grad)] == [[1], [2], [3], [4]]
            same(seed).zero_()
            assert seed.all()


def test_a_planned_composite_has_the_layout_and_the_gradients_of_its_parts():
    @tensor_op(planned=True)
    def twice(x, unused, compare=False):
        return x > 0 if compare else x * 2

    with planning(repeats=2) as replays:
        for _ in range(3):
            x, unused = strided(floats(3, 4)), floats(2)
            assert not twice(x, unused, True).requires_grad
            out = twice(x, unused)
            out.sum().backward()
            assert out.stride() == x.stride() and unused.grad is None
            assert_equal(out, x * 2)
            assert_equal(x.grad, mg.full((3, 4), 2.0))
    assert replays


def test_a_write_through_a_long_chain_of_views_can_repeat():
    def program():
        for _ in range(2):
            view = whole = (x := floats(3)) * 1
            for _ in range(1600):
                view = view[:2]
            view.mul_(2)
            whole.sum().backward()
            yield x.grad

    both_ways(program)


@pytest.mark.parametrize(
    "function",
    [lambda x: x.repeat(2), lambda x: x.repeat_interleave(2), lambda x: x.roll(1), mg.diff, mg.diag_embed],
)
def test_a_composite_whose_parts_save_nothing_allows_a_second_backward(function):
    out = function(x := floats(3)).sum()
    assert_equal(*[mg.autograd.grad(out, x)[0] for _ in range(2)])

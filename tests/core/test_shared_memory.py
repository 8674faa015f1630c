"""Writes through `.data`, windows, and copies of tensors that share memory."""

import copy
import gc
import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad import func
from minigrad.autograd import grad

from ..support.helpers import assert_close, assert_equal, host, leaf, noise

WRITES = {
    "op": lambda x: x.data.clamp_(-0.1, 0.1),
    "operator": lambda x: setattr(x, "data", x.data.__imul__(2)),
    "view": lambda x: x.data.T[1].fill_(4),
    "indices": lambda x: x.data.__setitem__([0], 7),
    "of a view": lambda x: x[0].data.zero_(),
    "random": lambda x: mg.nn.init.normal_(x.data),
    "twice": lambda x: x.data.add_(1).mul_(3),
}


def cubic(w, write):
    hidden = (w @ w.T[:, :2]).exp()
    loss = (hidden * w[:, 1:]).sum()
    write(w), write(hidden)
    return loss


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_through_data_leaves_every_derivative_of_the_pass_that_ran(write):
    found = []
    for action in write, id:
        w = leaf(noise(3, 3) / 2)
        (slope,) = grad(cubic(w, action), w, create_graph=True)
        found.append([slope, *grad(slope.square().sum(), w)])
        assert np.array_equal(host(w), noise(3, 3) / 2) == (action is id)
    for got, want in zip(*found):
        assert_close(got, want, 1e-12)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: func.vmap(func.grad(f)),
        lambda f: func.grad(lambda x: func.vmap(f)(x).sum()),
        lambda f: lambda x: func.jvp(func.grad(f), (x[0],), (x[1],))[1],
    ],
)
def test_a_write_through_data_under_transforms(transform):
    x = mg.tensor(noise(2, 3, 3) / 2)
    got, want = (transform(lambda w, write=write: cubic(w * 1, write))(x) for write in (WRITES["op"], id))
    assert_close(got, want, 1e-12)


def test_a_write_through_data_in_a_compiled_step():
    w = leaf(noise(3, 3) / 2)

    @mg.compile(fullgraph=True)
    def step():
        return grad(cubic(w, lambda x: x.data.mul_(0.9)), w)[0]

    for _ in range(4):
        before = leaf(host(w))
        assert_close(step(), grad(cubic(before, id), before)[0], 1e-12)
        assert_close(w, before * 0.9, 1e-12)


@pytest.mark.parametrize("pick", [lambda x: x, lambda x: x[::2], lambda x: x.expand(3, 8)])
def test_a_write_through_data_after_a_compiled_forward(pick):
    fast = mg.compile(lambda x: x.sin().sum(), fullgraph=True)
    for seed in range(3):
        w, same = leaf(noise(8, seed=seed)), leaf(noise(8, seed=seed))
        loss = fast(pick(w))
        w.data.zero_()
        assert_close(grad(loss, w)[0], grad(pick(same).sin().sum(), same)[0])


def test_old_values_are_copied_once_and_kept_only_while_a_graph_needs_them():
    w = leaf(noise(3, 3))
    gc.disable()
    try:
        outs = [w.T.sin(), w.T.cos()]
        w.data.add_(1)
        (old,) = {id(out.grad_fn.saved[0][1]): weakref.ref(out.grad_fn.saved[0][1]) for out in outs}.values()
        w.data.add_(1)
        outs[0].sum().backward()
        assert old() is outs[1].grad_fn.saved[0][1]
        del outs[1]
        assert old() is None
    finally:
        gc.enable()


def test_a_write_through_data_excuses_no_other():
    w = leaf([1, 2])
    w.data.add_(1)
    loss = w.sin().sum()
    w.detach().add_(1)
    w.data.add_(1)
    with pytest.raises(mg.GradientError, match="inplace"):
        loss.backward()


def test_a_function_may_fill_scratch_space_through_data_as_ode_solvers_do():
    class Store(mg.autograd.Function):
        @staticmethod
        def forward(ctx, scratch, value, index):
            ctx.index, scratch.data[index] = index, value
            return scratch

        @staticmethod
        def backward(ctx, slope):
            return slope, slope[ctx.index], None

    x, stages = leaf(2), mg.zeros(3, dtype=mg.float64)
    value = x
    for index in range(3):
        stages = Store.apply(stages, value, index)
        value = stages[index].square()
    assert_equal(grad(value, x)[0], 8 * 2**7)


def test_windows_are_written_through_unless_they_overlap():
    x = leaf([1, 2, 3, 4, 5, 6, 7, 8])
    y = x * 1
    y.unfold(0, 2, 3).mul_(10)
    y.unfold(0, 5, 3)[:, ::2].add_(1)  # interleaved, but apart
    assert_equal(y, [11, 20, 4, 41, 51, 7, 70, 81])
    assert_equal(grad(y.sum(), x)[0], [10, 10, 1, 10, 10, 1, 10, 10])
    with pytest.raises(mg.ShapeError, match="share one memory location"):
        y.unfold(0, 3, 2).add_(1)


VIEWS = [
    lambda x: x[1],
    lambda x: x.T,
    lambda x: x[::-1, 2],
    lambda x: x[3].unfold(0, 2, 1),
    lambda x: x[0].expand(2, 6),
]


@pytest.mark.parametrize("order", [1, -1])
def test_a_deep_copy_keeps_views_with_their_base(order):
    base = mg.arange(24.0).view(4, 6)
    copies = copy.deepcopy([base, *[view(base) for view in VIEWS], base.view(mg.int32)][::order])[::order]
    product = (copies[1] * leaf(1, mg.float32)).sum()
    copies[0].add_(100)
    assert_equal(base, np.arange(24).reshape(4, 6))
    for got, view in zip(copies[1:], [*VIEWS, lambda x: x.view(mg.int32)]):
        assert_equal(got, view(base + 100))
    with pytest.raises(mg.GradientError, match="inplace"):
        product.backward()


def test_a_deep_copy_keeps_parameters_and_gradients_in_their_flat_buffers():
    flat, slopes = mg.arange(60.0), mg.zeros(60)
    params = [mg.nn.Parameter(part) for part in flat.split(3)]
    for param, slope in zip(params, slopes.split(3)):
        param.grad = slope
    params, flat, slopes = copy.deepcopy((params, flat, slopes))
    sum(param.square().sum() for param in params).backward()
    assert_equal(slopes, 2 * np.arange(60))
    flat.neg_()
    assert_equal(mg.cat(params), -np.arange(60))


def test_a_shallow_copy_shares_memory():
    x = mg.zeros(2)
    copy.copy(x).add_(1)
    assert_equal(x, [1, 1])


def test_a_compiled_layer_that_writes_through_data_can_be_used_twice():
    found = []
    for wrap in mg.compile(fullgraph=True), lambda function: function:
        w = leaf(noise(3, 3))
        layer = wrap(lambda x, w=w: (w.data.mul_(0.9), (x @ w).sin())[1])
        found.append([grad(layer(layer(x)).sum(), x)[0] for x in [leaf(noise(2, 3)) for _ in range(3)]])
    for pair in zip(*found):
        assert_close(*pair, 1e-12)


def test_a_write_through_data_leaves_a_view_its_place_in_the_graph():
    x = leaf([1, 2])
    whole = x * 3
    part = whole[:1]
    part.register_hook(lambda slope: slope * 2)
    loss = part.square().sum()
    whole.data.add_(1)
    assert_equal(grad(loss, part, retain_graph=True)[0], [12.0])
    assert_equal(grad(part.sum(), x)[0], [6.0, 0.0])

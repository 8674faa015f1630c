"""backward, grad, hooks, modes, and what the graph keeps alive."""

import gc
import threading
import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad.autograd import grad, gradcheck, gradgradcheck

from ..support.helpers import assert_close, assert_equal, host, leaf, noise


def doubles(values):
    return mg.tensor(values, dtype=mg.float64)


@pytest.fixture
def no_collector(device):
    mg.set_default_device("cpu")  # whose arrays take weak references
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_gradients_add_over_paths_and_over_passes():
    x = leaf([2, -1])
    shared = x * x
    (shared * x + shared).sum().backward()
    assert_equal(x.grad, [16, 1])
    buffer = x.grad
    (x * 4).backward(doubles([1, 0.5]))
    assert x.grad is buffer
    assert_equal(x.grad, [20, 3])
    assert shared.grad is None and not x.grad.requires_grad


def test_several_roots_may_depend_on_each_other():
    x = leaf([3, 4])
    y = x * x
    mg.autograd.backward([y, y.sum(), x, y], [doubles([1, 0]), None, doubles([0, 100]), doubles([0, 2])])
    assert_equal(x.grad, [12, 124])


def test_each_node_of_a_ladder_runs_once():
    x = y = leaf(1)
    for _ in range(50):
        y = y + y
    y.backward()
    assert x.grad.item() == 2**50


def test_grad_returns_gradients_and_fills_none():
    a, b = leaf(2), leaf(5)
    middle = a * b
    assert [g.item() for g in grad(middle * middle, [a, middle, a])] == [100, 20, 100]
    assert a.grad is b.grad is middle.grad is None
    assert grad(a, a)[0].item() == 1


def test_unused_inputs():
    a, unused = leaf(2), leaf([1, 1])
    with pytest.raises(mg.GradientError, match=r"input 1 was not used.*allow_unused"):
        grad(a + 1, [a, unused])
    assert grad(a + 1, [a, unused], allow_unused=True)[1] is None
    assert_equal(grad(a + 1, unused, materialize_grads=True)[0], [0, 0])


def test_inputs_limit_what_is_filled_and_what_is_run():
    a, b = leaf(2), leaf(3)
    side, middle = b.exp(), a * 7
    side.register_hook(lambda g: pytest.fail("this branch leads to no input"))
    (middle * middle + side).backward(inputs=[a, middle])
    assert (a.grad.item(), middle.grad.item(), b.grad) == (196, 28, None)


def test_saved_values_are_freed_unless_retained():
    x = leaf(3)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(mg.GradientError, match="retain_graph=True"):
        y.backward()
    assert x.grad.item() == 12


def test_derivatives_of_any_order():
    x = leaf(0.7)
    y = (x * 2).sin()
    for order in range(1, 6):
        (y,) = grad(y, x, create_graph=True)
        assert_close(y, 2**order * np.sin(1.4 + order * np.pi / 2), 1e-12)


def test_backward_with_create_graph_records_the_accumulation():
    x = leaf(2)
    (x**4).backward(create_graph=True)
    (x * x).backward(create_graph=True)
    assert (x.grad.item(), grad(x.grad, x)[0].item()) == (36, 50)


def test_second_derivative_through_a_dropped_piece_of_a_split():
    def f(x):
        return (x * x).split(1)[1].exp().sum()

    assert gradgradcheck(f, leaf([0.3, 0.6, 0.9]))


@pytest.mark.parametrize(
    ("call", "error", "pattern"),
    [
        (lambda x: (x * 2).backward(), mg.GradientError, r"scalar outputs.*\(2,\)"),
        (lambda x: (x * 2).backward(mg.ones(3)), mg.ShapeError, r"\(2,\).*\(3,\)"),
        (lambda x: (x * 2).backward([1.0]), TypeError, "Tensor"),
        (lambda x: x.detach().sum().backward(), mg.GradientError, "does not require grad"),
        (lambda x: grad(x.sum(), x.detach()), mg.GradientError, "input 0 does not require grad"),
        (lambda x: grad([x.sum(), x.sum()], x, [None]), mg.GradientError, "1 gradients for 2 outputs"),
        (lambda x: x.sum().backward(inputs=[]), TypeError, "one or more"),
        (lambda x: x.long().requires_grad_(), mg.GradientError, "floating-point"),
        (lambda x: (x + 1).requires_grad_(False), mg.GradientError, "only a leaf"),
        (lambda x: setattr(x, "grad", doubles([1])), mg.ShapeError, r"\(2,\).*\(1,\)"),
        (lambda x: setattr(x, "grad", mg.ones(2)), mg.DTypeError, "float64.*float32"),
    ],
)
def test_misuse_is_refused(call, error, pattern):
    x = leaf([1, 2])
    with pytest.raises(error, match=pattern):
        call(x)
    assert x.grad is None


def test_a_failed_backward_changes_no_gradient():
    early = leaf([1, 2])
    broken = early.exp()
    broken.detach().zero_()
    late = leaf([3, 4])  # its gradient is complete before the walk reaches the fault
    late.grad = doubles([9, 9])
    with pytest.raises(mg.GradientError, match=r"ExpBackward.*inplace"):
        (broken + late).sum().backward()
    assert early.grad is None and mg.is_grad_enabled()
    assert_equal(late.grad, [9, 9])


def test_a_gradient_has_the_dtype_of_its_leaf():
    narrow, wide = leaf([1, 2], mg.float16), leaf([3, 4])
    (narrow * wide).backward(mg.tensor([1, 2]))
    assert (narrow.grad.dtype, wide.grad.dtype) == (mg.float16, mg.float64)
    assert_equal(narrow.grad, [3, 8])


def test_a_leaf_frozen_after_the_forward_pass_gets_nothing():
    x, w = leaf(2), leaf(3)
    y = x * w
    w.requires_grad_(False)
    y.backward()
    assert (x.grad.item(), w.grad) == (3, None)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    "combine",
    [mg.add, lambda a, b: a.T.T + b.view(2, 2), lambda a, b: mg.cat([a, b])[1:3], lambda a, b: (a + b).sum(0) + b],
)
def test_every_gradient_owns_its_memory(combine, create_graph):
    a, b, seed = leaf(noise(2, 2)), leaf(noise(2, 2)), doubles(noise(2, 2, seed=1))
    out = combine(a, b)
    out.retain_grad()
    found = grad(out, [a, b, a, out], seed, create_graph=create_graph, retain_graph=True)
    out.backward(seed, create_graph=create_graph)
    tensors = [a.grad, b.grad, out.grad, *found, seed]
    before = [host(x) for x in tensors]
    for x in tensors:
        assert x.is_contiguous()
        x.detach().add_(1)
    for x, values in zip(tensors, before):
        assert_equal(x, values + 1)


def test_a_seed_that_is_some_gradient_is_read_before_it_grows():
    a, b, c = leaf([0]), leaf([0]), leaf([0])
    b.grad = doubles([5])
    (a + b + c).backward(b.grad)
    assert [x.grad.item() for x in (a, b, c)] == [5, 10, 5]


def test_hooks_run_in_order_on_the_whole_gradient_until_removed():
    x, seen = leaf([1, 2]), []
    first = x.register_hook(lambda g: g * 10)
    x.register_hook(lambda g: seen.append(g.tolist()))
    (x + x * 2).sum().backward()
    first.remove()
    x.sum().backward()
    assert seen == [[30, 30], [1, 1]]
    assert_equal(x.grad, [31, 31])


def test_a_hook_that_writes_or_keeps_its_gradient_harms_no_other():
    a, b, kept = leaf([1]), leaf([1]), []
    b.register_hook(lambda g: kept.append(g.mul_(3)))
    ((a + b) * 2).sum().backward()
    kept[0].zero_()
    assert (a.grad.item(), b.grad.item()) == (2, 6)


@pytest.mark.parametrize("wrong", [mg.sum, mg.Tensor.float, mg.Tensor.tolist])
def test_a_hook_must_return_a_like_tensor(wrong):
    x = leaf([1, 2])
    x.register_hook(wrong)
    with pytest.raises(mg.GradientError, match="hook returned"):
        x.sum().backward()
    assert x.grad is None


def test_a_leaf_keeps_its_hooks_through_freezing_and_new_data():
    x = leaf([1, 2])
    x.register_hook(mg.neg)
    x.requires_grad_(False).requires_grad_()
    x.data = mg.ones(3)
    x.sum().backward()
    assert_equal(x.grad, [-1, -1, -1])


def test_after_a_write_hooks_see_the_old_value_and_retain_grad_the_new():
    y, seen = leaf([1]) * 1, []
    y.retain_grad()
    y.register_hook(lambda g: seen.append(g.item()))
    (y.mul_(5) * 2).sum().backward()
    assert (seen, y.grad.item()) == ([10], 2)


def test_modes_nest_and_survive_errors():
    x, switch = leaf(1), mg.no_grad()
    with pytest.raises(KeyError), switch, switch:
        assert not (x * 2).requires_grad
        with mg.enable_grad():
            assert (x * 2).requires_grad
        assert not x[None].requires_grad
        raise KeyError
    assert mg.is_grad_enabled()
    with mg.set_grad_enabled(False):
        assert not mg.is_grad_enabled()
    assert mg.is_grad_enabled()
    mg.set_grad_enabled(False)
    assert not mg.is_grad_enabled()


@pytest.mark.parametrize("decorator", [lambda: mg.no_grad, mg.no_grad, mg.inference_mode])
def test_modes_decorate_functions_and_generators(decorator):
    @decorator()
    def echo():
        sent = yield mg.is_grad_enabled()
        yield sent, mg.is_grad_enabled()

    assert decorator()(mg.is_grad_enabled)() is False
    generator = echo()
    assert next(generator) is False and mg.is_grad_enabled()
    assert generator.send(4) == (4, False)


def test_each_thread_has_its_own_mode():
    x, meet, recorded = leaf(1), threading.Barrier(2, timeout=30), {}

    def work(enabled):
        with mg.set_grad_enabled(enabled):
            meet.wait()
            recorded[enabled] = (x + 1).requires_grad
            meet.wait()

    thread = threading.Thread(target=work, args=[False])
    thread.start()
    work(True)
    thread.join()
    assert recorded == {True: True, False: False}


def test_gradcheck_finds_wrong_gradients_and_restores_its_inputs():
    x = leaf([0.5, 1.5])
    assert gradcheck(lambda x: (x * x, x.argmax(), x.sum()), x)
    for wrong in lambda x: x * x.detach(), mg.detach, lambda x: x + (x - x.detach())[[1, 0]], lambda x: x * np.nan:
        assert not gradcheck(wrong, x, raise_exception=False)
    with pytest.raises(mg.GradientError, match="backward gives 0 and finite differences give 1"):
        gradcheck(mg.detach, x)
    assert_equal(x, [0.5, 1.5])
    assert x.grad is None
    with pytest.raises(ValueError, match="no input requires grad"):
        gradcheck(mg.exp, x.detach())
    with pytest.warns(UserWarning, match="float64"):
        gradcheck(mg.neg, leaf([0], mg.float32))


def test_only_what_a_gradient_reads_is_kept_and_only_until_backward(no_collector):
    x = leaf(noise(4))
    shifted = x + 1
    powers = shifted.exp()
    loss = powers.sum()
    unread, read = weakref.ref(shifted._array), weakref.ref(powers._array)
    del shifted, powers
    assert unread() is None and read() is not None
    loss.backward()
    assert read() is None


@pytest.mark.parametrize("ending", [id, mg.Tensor.backward, lambda loss: loss.backward(create_graph=True)])
def test_a_graph_has_no_cycles(no_collector, ending):
    def build():
        x = leaf(noise(2, 4))
        y = x.tanh().clone()
        y.retain_grad()
        y[0].exp_()
        y[[1], 2:] = x[0, :2]
        left, right = y.split(2, 1)
        ending((left @ right).softmax(1).max(1).values.sum())
        return weakref.ref(x._array), weakref.ref(y._node)

    build()  # whatever is imported or compiled on first use may leave garbage
    gc.collect()
    assert [reference() for reference in build()] == [None, None]
    assert gc.collect() == 0


def test_a_million_nodes_run_backward_and_are_freed(no_collector):
    x = mg.ones(1, requires_grad=True)
    y = x + 1
    first = weakref.ref(y.grad_fn)
    for _ in range(1_000_000):
        y = y + 1
    y.backward()
    assert (y.item(), x.grad.item()) == (1_000_002, 1)
    del y
    assert first() is None


def test_a_long_chain_of_views_takes_a_write():
    x = leaf([1, 2])
    base = view = x * 1
    for _ in range(5000):
        view = view[:]
    view.mul_(3)
    assert_equal(grad(base.sum(), x)[0], [3, 3])

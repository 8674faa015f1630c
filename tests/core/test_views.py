"""Views, in-place writes and version counters."""

import itertools

import numpy as np
import pytest

import minigrad as mg
from minigrad.autograd import grad, gradcheck

from ..support.helpers import assert_close, assert_equal, host, leaf, noise

WRITES = {
    "op": lambda x: x.sub_(1),
    "operator": lambda x: x.__imul__(2),
    "view": lambda x: x.T[1].fill_(4),
    "piece": lambda x: x.unbind()[1].neg_(),
    "detach": lambda x: x.detach().zero_(),
    "indices": lambda x: x.__setitem__([0], 7),
    "mask": lambda x: x.__setitem__(x > 0, 7),
    "random": lambda x: x.normal_(),
    "no_grad": mg.no_grad(lambda x: x.add_(1)),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_by_any_route_is_noticed_only_where_it_matters(write):
    w = leaf(noise(2, 2))
    x = w.detach().clone()
    product, total = w @ x[:], w + x
    write(x)
    with pytest.raises(mg.GradientError, match=r"\(2, 2\) that MatmulBackward saved.*inplace"):
        product.sum().backward()
    assert_equal(grad(total.sum(), w)[0], np.ones((2, 2)))


def test_indices_changed_after_the_forward_pass_never_move_the_gradient():
    x, start, places, array = leaf([1, 2, 3]), mg.tensor(1), [2], np.array([2])
    picked = x[start:].sum() + x[start] + x[places].sum() + x[array].sum() + x.narrow(0, start, 1).sum()
    start += 1
    places[0] = array[0] = 0
    assert_equal(grad(picked, x)[0], [0, 3, 3])
    index = mg.tensor([0])
    picked = x[index].sum()
    index += 1
    with pytest.raises(mg.GradientError, match="inplace"):
        picked.backward()


def test_a_leaf_is_written_only_without_grad():
    x = leaf([1, 2])
    for target in x, x[:1], x.split(1)[0]:
        for write in mg.Tensor.zero_, mg.Tensor.exp_, lambda t: t.__setitem__([0], 5):
            with pytest.raises(mg.GradientError, match=r"leaf.*no_grad"):
                write(target)
    assert_equal(x, [1, 2])
    view = x[:1]
    with mg.no_grad():
        x *= 3
    (view * view).sum().backward()
    assert x.is_leaf
    assert_equal(x.grad, [6, 0])


def test_a_view_cut_from_the_graph_refuses_recorded_writes():
    y = leaf([1, 2]) * 1
    with mg.no_grad():
        view = y[:1]
    assert not view.requires_grad
    with pytest.raises(mg.GradientError, match="made under no_grad"):
        view.mul_(2)
    assert_equal(y, [1, 2])


@pytest.mark.parametrize("frozen", [lambda x: x @ x[0], lambda x: x.logsumexp(0), lambda x: x.max(0).values])
def test_a_result_made_under_no_grad_takes_recorded_writes(frozen):
    bias = leaf([1, 2])
    with mg.no_grad():
        features = frozen(leaf(noise(1, 2, 2)))
    features += bias
    assert_equal(grad(features.sum(), bias)[0], [2, 2])


def test_a_constant_joins_the_graph_with_all_its_views():
    x, buffer = leaf([2, 3]), mg.zeros(2, 2, dtype=mg.float64)
    column = buffer[:, 1]
    buffer[0] = x * x
    assert buffer.requires_grad and not column.is_leaf
    assert_equal(grad(column.sum(), x)[0], [0, 6])


def test_a_view_parts_from_a_base_that_is_given_other_data():
    w, base = leaf(2), mg.ones(4, dtype=mg.float64)
    view = base[2:]
    base.data = mg.zeros(1, dtype=mg.float64)
    view.mul_(w)
    assert not base.requires_grad
    assert grad(view.sum(), w)[0].item() == 2


def test_assigning_data_leaves_an_earlier_graph_right():
    x = leaf([1, 2])
    y = (x * x).sum()
    x.data = x.data * 10
    y.backward()
    assert_equal(x.grad, [2, 4])


@pytest.mark.parametrize(
    ("write", "error"),
    [
        (lambda x: x.add_(mg.ones(3, 2, 3)), mg.ShapeError),
        (lambda x: x.mul_(mg.ones(2)), mg.ShapeError),
        (lambda x: x[:1].expand(2, 3).add_(1), mg.ShapeError),
        (lambda x: x.copy_(mg.ones(4)), mg.ShapeError),
        (lambda x: x.add_("1"), TypeError),
        (lambda x: x.__setitem__(([0, 1], [0, 3]), 5), IndexError),
        (lambda x: x.view(6).__setitem__([0, 1, 6], 5), IndexError),
        (lambda x: x.uniform_(1, 0), ValueError),
    ],
)
def test_a_failed_write_changes_neither_values_nor_history(write, error, device):
    if error is IndexError and device != "cpu":
        pytest.skip("a GPU reports a bad index only later")
    x = leaf(noise(2, 3))
    y = x.exp()
    with pytest.raises(error):
        write(y)
    assert_close(y, np.exp(noise(2, 3)), 1e-14)
    assert_equal(grad(y.sum(), x)[0], y)


def test_read_only_memory_is_not_written():
    array = np.ones(2)
    array.flags.writeable = False
    with pytest.raises(mg.ShapeError, match="read-only"):
        mg.from_numpy(array).zero_()


def test_from_numpy_and_as_tensor_share_memory_and_tensor_does_not():
    array = np.zeros(2)
    made = mg.from_numpy(array), mg.as_tensor(array, device="cpu"), mg.tensor(array)
    array[1] = 5
    assert [x[1].item() for x in made] == [5, 5, 0]


def test_overlapping_writes_read_the_old_values():
    values = noise(150, 150)
    x = mg.tensor(values)
    assert_equal(x.clone().copy_(x.T), values.T)
    assert_equal(x.sub_(x.T), values := values - values.T)
    x[1:] = x[:-1]
    assert_equal(x, values := values[[0, *range(149)]])
    x[list(range(149, -1, -1))] = x
    assert_equal(x, values[::-1])


def test_an_in_place_op_may_read_its_own_target():
    def f(x):
        y = x.clone()
        y.mul_(y.T).sin_()
        y[0].pow_(2).atan2_(y[1])
        return y

    assert gradcheck(f, leaf(noise(2, 2)))


def test_of_repeated_writes_the_last_stays_and_gets_the_gradient():
    values, x = leaf([10, 20, 30]), mg.zeros(3, dtype=mg.float64)
    x[[1, 0, -2]] = values
    assert_equal(x, [20, 30, 0])
    assert_equal(grad(x, values, mg.tensor([2.0, 3.0, 4.0]))[0], [0, 2, 3])


def test_in_place_broadcasting_over_every_pattern_of_ones():
    for kept in itertools.product([(1, 1), (3, 1), (3, 3)], repeat=4):
        target, other = zip(*kept)
        a, b = noise(*target), leaf(noise(*other, seed=1))
        out = mg.tensor(a).mul_(b)
        assert_equal(out, a * host(b))
        assert_close(grad(out.sum(), b)[0], a.sum(tuple(np.flatnonzero(np.array(other) == 1)), keepdims=True), 1e-12)


def test_reshape_is_a_view_exactly_where_strides_allow():
    base = mg.arange(36).reshape(3, 12)
    mg.reshape(base[:, ::2], (3, 2, 1, 3), copy=False).view(18).neg_()
    want = np.arange(36).reshape(3, 12) * np.resize([-1, 1], 12)
    assert_equal(base, want)
    for refused in lambda: base.T.view(36), lambda: mg.reshape(base[:, :5], (15,), copy=False):
        with pytest.raises(mg.ShapeError, match=r"strides.*without a copy"):
            refused()
    assert_equal(base.T.reshape(4, 9), want.T.reshape(4, 9))
    base.T.reshape(-1).zero_()
    base.reshape(-1, copy=True).zero_()
    assert_equal(base, want)


def test_a_misaligned_array_is_copied_or_refused():
    field = np.array([(1, 2.5), (3, 4.5)], "i1, f4")["f1"]
    assert_equal(mg.as_tensor(field) * 2, [5, 9])
    with pytest.raises(mg.ShapeError, match="not aligned"):
        mg.from_numpy(field)


F = mg.nn.functional
# PyTorch refuses a write to the input or the result of these. Programs written for minigrad may count on it.
TOLERANT = {
    **{name: (getattr(F, name), "input") for name in ("elu", "hardtanh", "relu6", "softplus", "logsigmoid")},
    "logits": (lambda x: F.binary_cross_entropy_with_logits(x, mg.full_like(x, 0.3)), "input"),
    "frozen filter": (lambda x: F.conv_transpose2d(x[None], mg.ones(1, 2, 2, 2), stride=2), "input"),
    "softmax": (lambda x: x.softmax(0), "result"),
    "log_softmax": (lambda x: x.log_softmax(0), "result"),
    "norm": (lambda x: x.norm(), "result"),
    "std": (lambda x: x.std(0), "result"),
    "cdist": (lambda x: mg.cdist(x, x * 2), "result"),
}


@pytest.mark.parametrize(("function", "written"), TOLERANT.values(), ids=TOLERANT)
def test_writes_that_leave_the_gradient_alone(function, written):
    w = mg.tensor(noise(3, 4), dtype=mg.float32, requires_grad=True)
    out = function(x := w * 1)
    (x if written == "input" else out).add_(5)
    seed = mg.tensor(noise(*out.shape, seed=1), dtype=mg.float32)
    assert_equal(grad(out, w, seed)[0], grad(function(w), w, seed)[0])

"""Sparse tensors: their kernels, their memory, and their place in modules, files and compiled steps."""

import copy
import io
import pickle
import tracemalloc

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn

from ..support.helpers import assert_close, assert_equal, leaf, noise


def places(shape, count):
    return mg.tensor(np.random.default_rng(count).integers(0, shape, (count, 2)).T)


def graph(count=7):
    return mg.sparse_coo_tensor(places((4, 4), count), mg.tensor(noise(count)).float(), (4, 4))


@pytest.mark.parametrize(("count", "width"), [(1, 1), (300, 7), (700, 37), (9000, 16)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(mg.float32, 1e-4), (mg.float64, 1e-12)])
def test_the_product_and_its_gradients_are_the_dense_ones(count, width, dtype, tolerance):
    values, x = leaf(noise(count), dtype), leaf(noise(width, 50), dtype)
    a, seed = mg.sparse_coo_tensor(places((61, 50), count), values, (61, 50)), mg.tensor(noise(61, width), dtype=dtype)
    found = [[out := m @ x.T, *mg.autograd.grad(out, [values, x], seed)] for m in (a, a.to_dense())]
    for got, want in zip(*found):
        assert_close(got, want, tolerance)


def test_memory_follows_the_entries():
    side = 10**5
    values, x, indices = mg.ones(1000, requires_grad=True), mg.ones(side, 2), places((side, side), 1000)
    tracemalloc.start()
    a = mg.sparse_coo_tensor(indices, values, (side, side))
    ((a + a.t()).to_sparse_csr() @ x).sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * x.nbytes and values.grad.tolist() == [4] * 1000


@pytest.mark.parametrize("function", [
    mg.exp, mg.mean, mg.flatten, mg.Tensor.tolist, nn.functional.dropout, lambda a: a[0],
    lambda a: a + 1, lambda a: a @ a, lambda a: a.view(-1), lambda a: mg.cat([a, a]), lambda a: a.softmax(0),
    lambda a: mg.ones(4, 4).mul_(a), lambda a: mg.div(mg.ones(4, 4), a), lambda a: a == 0, mg.linalg.inv,
])  # fmt: skip
def test_any_other_op_names_the_way_out(function):
    with pytest.raises(NotImplementedError, match=r"sparse.*to_dense"):
        function(graph())


def test_an_index_that_was_overwritten_is_refused():
    a = graph()
    a._indices()[0, 0] = 99
    with pytest.raises(IndexError):
        (a @ mg.ones(4, 2)).cpu()


class Layer(nn.Linear):
    def __init__(self, adjacency):
        super().__init__(2, 2)
        self.register_buffer("adjacency", adjacency)

    def forward(self, x):
        return mg.spmm(self.adjacency, super().forward(x))


@pytest.mark.parametrize("convert", [lambda a: a, lambda a: a.to_sparse_csr()])
def test_a_buffer_is_converted_copied_saved_and_loaded(convert):
    model, other = Layer(convert(graph())).double(), Layer(graph(3)).double()
    x, file = mg.ones(4, 2).double(), io.BytesIO()
    mg.save(model.state_dict(), file)
    other.load_state_dict(mg.load(io.BytesIO(file.getvalue())))
    for twin in other, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert_close(twin(x), model(x))
    assert other.adjacency.is_sparse and "nnz=" in repr(model.adjacency)


def test_a_parameter_may_be_sparse():
    model, a, x = nn.Module(), graph(), mg.ones(4, 1).double()
    model.adjacency = nn.Parameter(a)
    (model.double().adjacency @ x).sum().backward()
    assert_equal(next(model.parameters()).grad.to_dense(), (a.to_dense() != 0).double())


def test_a_function_that_saves_one_is_differentiable_once():
    class Product(mg.autograd.Function):
        @staticmethod
        def forward(ctx, a, x):
            ctx.save_for_backward(a)
            return a @ x

        @staticmethod
        @mg.autograd.function.once_differentiable
        def backward(ctx, grad):
            return None, ctx.saved_tensors[0].t() @ grad

    a, x = graph(), mg.ones(4, 1, requires_grad=True)
    got, want = (mg.autograd.grad(f(a, x).square().sum(), x, create_graph=True)[0] for f in (Product.apply, mg.mm))
    assert_equal(got, want)
    with pytest.raises(mg.GradientError, match="twice"):
        got.sum().backward()


def test_a_compiled_step_follows_the_matrix():
    model, x = Layer(graph()), mg.ones(4, 2)

    def step(a, indices, values):
        out = (mg.sparse_coo_tensor(indices, values, (4, 4)) @ (a.t() @ model(x))).square().sum()
        return mg.autograd.grad(out, [values, model.weight])

    def check(*args):
        for got, want in zip(compiled(*args), step(*args), strict=True):
            assert_close(got, want, 1e-5)

    compiled, a = mg.compile(step, fullgraph=True), graph(5)
    for seed in range(3):
        check(a, places((4, 4), 6).roll(seed), leaf(noise(6, seed=seed), mg.float32))
        a._values().mul_(2)
    assert len(compiled.traces) == 1
    check(graph(5), places((4, 4), 6), leaf(noise(6), mg.float32))
    model.adjacency.copy_(graph(9))
    check(a, places((4, 4), 6), leaf(noise(6), mg.float32))


def test_compiling_does_not_lose_the_gradient_of_values_that_it_cannot_see():
    values = mg.ones(3, requires_grad=True)
    a = mg.sparse_coo_tensor(places((4, 4), 3), values, (4, 4))
    step = mg.compile(lambda x: (a @ x).sum().backward())
    with pytest.warns(UserWarning, match="sparse"):
        for _ in range(3):
            step(mg.ones(4, 1))
    assert values.grad.tolist() == [3] * 3


@pytest.mark.parametrize("first", [True, False])
def test_sparse_and_dense_gradients_add_up(first):
    weight = mg.zeros(3, 1, requires_grad=True)
    for sparse in first, not first:
        nn.functional.embedding(mg.tensor([2, 2]), weight, sparse=sparse).sum().backward()
    assert_equal(weight.grad, [[0], [0], [4]])


def test_an_optimizer_refuses_the_wrong_kind_of_gradient():
    for sparse, optimizer in (True, mg.optim.Adam), (False, mg.optim.SparseAdam):
        layer = nn.Embedding(3, 2, sparse=sparse)
        layer(mg.tensor([1])).sum().backward()
        with pytest.raises(RuntimeError, match="does not support"):
            optimizer(layer.parameters()).step()


def test_the_first_of_a_bags_equal_maxima_gets_the_whole_gradient():
    weight = mg.tensor([[0.0, 1], [0, 1], [-1, 2], [0, np.nan]], requires_grad=True)
    out = nn.functional.embedding_bag(mg.tensor([1, 0, 2, 0, 3]), weight, mg.tensor([0, 3, 3]), mode="max")
    out.sum().backward()
    assert_equal(out, [[0, 2], [0, 0], [0, np.nan]])
    assert_equal(weight.grad, [[1, 0], [1, 0], [0, 1], [0, 1]])


def test_division_in_place_reaches_aliases_alone_and_does_not_round():
    whole = mg.sparse_coo_tensor(mg.Tensor([[2, 0, 2]]), [1, 2, 4])
    real = whole.float()
    real.data.div_(2)
    assert_equal(real.to_dense(), [1, 0, 2.5])
    (a := graph()).t().div_(2)
    assert_equal(a.to_dense(), graph().to_dense())
    for change in whole.div_, whole.mul_:
        with pytest.raises(RuntimeError, match="cannot be stored"):
            change(0.5)


@pytest.mark.parametrize(("indices", "size", "message"), [([[0.5]], [2], "whole"), ([[0], [0]], [2**32] * 2, "int64")])
def test_places_that_cannot_be_counted_are_refused(indices, size, message):
    with pytest.raises(RuntimeError, match=message):
        mg.sparse_coo_tensor(indices, [1.0], size).to_dense().cpu()


def test_sum_as_a_function():
    x = mg.tensor([[0.0, 2], [3, 4]]).to_sparse()
    assert mg.sum(x).item() == 9 and mg.sum(x, 0).to_dense().tolist() == [3, 6]
    with pytest.raises(NotImplementedError, match="to_dense"):
        mg.mean(x)


@pytest.mark.parametrize(("factor", "moved"), [(1, -2), (np.inf, 0)])
def test_a_scaler_unscales_a_sparse_gradient_or_skips_the_step(factor, moved):
    layer = nn.Embedding.from_pretrained(mg.zeros(3, 1), freeze=False, sparse=True)
    scaler = mg.amp.GradScaler(layer.weight.device.type)
    scaler.scale(layer(mg.tensor([1, 1])).sum() * factor).backward()
    scaler.step(mg.optim.SGD(layer.parameters(), lr=1))
    assert_equal(layer.weight, [[0], [moved], [0]])

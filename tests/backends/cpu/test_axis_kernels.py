"""The kernels that sort, scan and index along an axis, against NumPy alone and at sizes that reach every branch."""

import numpy as np
import pytest

import minigrad as mg

from ...support.helpers import assert_close, assert_equal, noise
from ...support.numpy_alone import numpy_alone

SHAPES = [(9, 70), (70, 3), (2, 40, 300), (20, 5, 70), (20000,)]
each_real = pytest.mark.parametrize("dtype", [mg.float32, mg.float64], ids=str)


def agree(function, x, tolerance=0):
    def outcome():
        leaf = x.detach().requires_grad_(x.is_floating_point())
        outs = function(leaf)
        seed = mg.tensor(noise(*outs[0].shape, seed=3), dtype=x.dtype)
        return [*outs, *mg.autograd.grad(outs[0], leaf, seed)] if leaf.requires_grad else outs

    with numpy_alone():
        wanted = outcome()
    for got, want in zip(outcome(), wanted, strict=True):
        assert_close(got, want, tolerance) if tolerance else assert_equal(got, want)


def awkward_rows(kind):
    rng = np.random.default_rng(0)
    if kind == "i":
        limits = np.iinfo(np.int64)
        return np.stack([rng.integers(-3, 3, 300), rng.choice([limits.min, limits.max, 0, 1, 2, -1], 300)])
    close = 1 + rng.integers(0, 50, 300) * np.finfo(kind).eps  # beside a large one, their last bits are not in the keys
    odd = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1, -1], 300)
    return np.stack([noise(300), np.append(close[1:], -1e30), odd]).astype(kind)


@pytest.mark.parametrize("kind", "fdi")
@pytest.mark.parametrize("descending", [False, True])
def test_sorting_keeps_ties_in_order_and_tells_neighbours_apart(kind, descending):
    x = mg.tensor(awkward_rows(kind))
    for rows, dim in (x, 1), (x.T, 0), (x.reshape(-1, 1), 1):
        agree(lambda x, dim=dim: x.sort(dim, descending), rows)
    for k in 1, 7, 32, 33, 300:
        agree(lambda x, k=k: x.topk(k, largest=descending), x)


@each_real
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_scans(shape, dtype):
    x, tolerance = mg.tensor(noise(*shape), dtype=dtype), 100 * mg.finfo(dtype).eps
    steps = x.round().masked_fill(x > 1.9, np.nan)
    for dim in range(len(shape)):
        agree(lambda x, dim=dim: [x.cumsum(dim)], x, tolerance)
        agree(lambda x, dim=dim: [x.cumprod(dim)], (x / 100 + 1).masked_fill(x > 1.9, 0), tolerance)
        agree(lambda x, dim=dim: [*x.cummax(dim), *x.cummin(dim)], steps, tolerance)


@each_real
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_gather_and_scattered_extremes(shape, dtype):
    x, tolerance = mg.tensor(noise(*shape), dtype=dtype), 10 * mg.finfo(dtype).eps
    for dim, length in enumerate(shape):
        index = mg.randint(length, (*shape[:dim], 7, *shape[dim + 1 :]))
        values = mg.randn(index.shape, dtype=dtype).masked_fill(index == 1, np.nan)
        agree(lambda x, dim=dim, index=index: [x.gather(dim, index), x.take_along_dim(-1 - index, dim)], x, tolerance)
        for how in "amax", "amin":
            agree(lambda x, at=(dim, index, values, how): [x.scatter_reduce(*at)], x, tolerance)
        with pytest.raises(IndexError, match=r"out of (range|bounds)"):
            x.take_along_dim(index - 2 * length, dim)


@pytest.mark.parametrize("dtype", [mg.float32, mg.float64, mg.int64, mg.int32], ids=str)
def test_a_write_by_index_reads_its_values_first(dtype):
    x, order = mg.arange(3000).to(dtype).view(-1, 3), mg.randperm(1000)
    want = x.numpy()[order.argsort()]
    x[order] = x
    assert_equal(x, want)
    assert_equal(x[order], np.arange(3000).reshape(-1, 3))


@each_real
@pytest.mark.parametrize("length", [1, 2, 7, 64, 100])
def test_search(length, dtype):
    rows = mg.randint(-9, 9, (3, length)).to(dtype).sort().values
    values = mg.randint(-22, 22, (3, 1500)).div(2).to(dtype).index_fill(1, mg.tensor([0]), np.nan)
    for side in "left", "right":
        assert_equal(mg.searchsorted(rows[0], values, side=side), rows[0].numpy().searchsorted(values, side))
        assert_equal(mg.searchsorted(rows, values, side=side)[2], rows[2].numpy().searchsorted(values[2], side))

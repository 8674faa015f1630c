"""What records cannot say of the composites: zeros, values that are refused, writes through views."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.autograd import gradcheck, gradgradcheck

from ..support.helpers import assert_close, assert_equal, host, leaf, noise


@pytest.mark.parametrize("values", [[2, 0, 3, -1, 0.5], [0, 2, 0, 3, 1], [0, 0, 0, 0, 0]])
@pytest.mark.parametrize("product", [mg.prod, mg.cumprod])
def test_products_have_right_derivatives_at_zeros(product, values):
    assert gradcheck(lambda x: product(x, 0), [leaf(values)])
    assert gradgradcheck(lambda x: product(x, 0), [leaf(values)])


def test_scatter_multiplies_repeated_places_with_gradients():
    index = mg.tensor([1, 1, 0])
    assert gradcheck(lambda x, y: x.scatter(0, index, y, reduce="multiply"), [leaf([2, 3]), leaf([0, 4, 5])])


def test_a_long_cumsum_does_not_drift():
    assert mg.full((1_000_000,), 0.1).cumsum(0)[-1].item() == pytest.approx(1e5, rel=1e-7)


@pytest.mark.parametrize("order", [2, 1, 3, 0.5, mg.inf])
def test_a_norm_has_no_gradient_at_zero(order):
    x = leaf([0, 0])
    x.norm(order).backward()
    assert_equal(x.grad, [0, 0])


def test_cdist_by_matmul_is_accurate_far_from_the_origin():
    points = (noise(30, 2) + 1000).astype("float32")
    x = leaf(points, mg.float32)
    distances = mg.cdist(x, x)
    assert_close(distances, np.linalg.norm(points[:, None] - points, axis=-1), 1e-4)
    distances.sum().backward()
    assert x.grad.isfinite().all()


def test_addmm_with_no_beta_ignores_nan():
    assert_equal(mg.addmm(mg.tensor(mg.nan), mg.eye(2), mg.eye(2), beta=0), np.eye(2))


def test_a_write_through_a_diagonal_reaches_the_gradient():
    x = leaf(noise(2, 3))
    y = x.clone()
    y.diagonal(1).mul_(3)
    y.sum().backward()
    assert_equal(x.grad, [[1, 3, 1], [1, 1, 3]])


@pytest.mark.parametrize(
    ("call", "error", "pattern"),
    [
        (lambda x: x.gather(0, mg.tensor([-1])), IndexError, "gather: index -1"),
        (lambda x: x.scatter_(0, mg.tensor([0, -1]), 5.0), IndexError, "scatter: index -1"),
        (lambda x: x.index_add_(0, mg.tensor([0, 2]), mg.ones(2)), IndexError, "index_add: index 2"),
        (lambda x: x.bernoulli_(x), ValueError, "between 0 and 1"),
        (lambda x: x.multinomial(1), ValueError, "not negative"),
        (lambda x: (x * 0).multinomial(1), ValueError, "above 0"),
        (lambda x: (x.abs() / 0).multinomial(2), ValueError, "finite"),
        (lambda x: x.abs().multinomial(3), mg.ShapeError, "replacement=True"),
        (lambda x: mg.normal(x, x), ValueError, "negative"),
        (lambda x: x.quantile(1.5), ValueError, "between 0 and 1"),
        (lambda x: x.long().bincount(), RuntimeError, "negative"),
        (lambda x: x.repeat_interleave(x.long()), mg.ShapeError, "negative"),
        (lambda x: mg.linalg.cholesky(x.diag()), mg.linalg.LinAlgError, "positive-definite"),
        (lambda x: mg.linalg.inv(x.outer(x)), mg.linalg.LinAlgError, "singular"),
    ],
)
def test_bad_values_are_refused_and_change_nothing(call, error, pattern):
    x = mg.tensor([-1.0, 2.0])
    if x.is_cuda:
        pytest.skip("a GPU reports bad values at its next read")
    with pytest.raises(error, match=pattern):
        call(x)
    assert_equal(x, [-1, 2])


def test_the_random_state_resumes():
    state, first = mg.get_rng_state(), mg.rand(3)
    mg.set_rng_state(state)
    assert_equal(mg.rand(3), first)


def test_views_in_place_keep_the_memory_and_the_gradient():
    x = leaf(noise(2, 3))
    y = x * 1
    row, address = y[0], y.data_ptr()
    assert y.t_().unsqueeze_(0).transpose_(0, 1).squeeze_(1) is y
    assert (y.shape, y.data_ptr()) == ((3, 2), address)
    row.mul_(2)
    y[2].mul_(5)
    (y.sum() + row.sum()).backward()
    assert_equal(x.grad, [[4, 4, 20], [1, 1, 5]])
    with pytest.raises(mg.GradientError, match="leaf"):
        x.unsqueeze_(0)
    assert host(x).shape == (2, 3)

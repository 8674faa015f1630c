"""A finite result is found, however large the sums on the way to it."""

import math

import numpy as np
import pytest

import minigrad as mg
from minigrad.func import jvp, vmap
from minigrad.nn import functional as F

from ..support import ranges
from ..support.helpers import assert_equal, host, noise


@pytest.mark.parametrize(("dtype", "scale"), ranges.HUGE)
@pytest.mark.parametrize("name", ranges.HOMOGENEOUS)
def test_huge_inputs(name, dtype, scale, device):
    ranges.check_homogeneous(name, dtype, scale, device)


@pytest.mark.parametrize(("dtype", "scale"), [(mg.float32, 2.0**-90), (mg.float64, 2.0**-800)])
@pytest.mark.parametrize("name", ["std", "norm", "normalize"])
def test_tiny_inputs(name, dtype, scale, device):
    ranges.check_homogeneous(name, dtype, scale, device)


def compiled(function):
    """Traced on ordinary values, and then replayed."""

    def run(x):
        fast = mg.compile(function, fullgraph=True)
        for _ in range(2):
            fast(mg.randn_like(x).requires_grad_())
        return fast(x)

    return run


def mapped(function):
    return lambda x: [out[1] for out in vmap(function)(mg.stack([mg.randn_like(x), x]))]


def with_tangent(function):
    return lambda x: jvp(function, (x,), (mg.ones_like(x),))[0]


@pytest.mark.parametrize("wrap", [compiled, mapped, with_tangent])
@pytest.mark.parametrize("name", ranges.HOMOGENEOUS)
def test_huge_inputs_under_a_transform(name, wrap, device):
    ranges.check_homogeneous(name, mg.float32, 2.0**123, device, wrap)


def test_a_variance_whose_squares_overflow():
    values = noise(5000) * 1e18
    values[0] = 1e20
    x = mg.tensor(values, dtype=mg.float32, requires_grad=True)
    x.var().backward()
    ranges.assert_relatively_close(x.var().item(), values.var(ddof=1))
    ranges.assert_relatively_close(host(x.grad), (values - values.mean()) * 2 / 4999)


def test_values_further_apart_than_the_largest_float():
    values = np.array([3e38] * 99 + [-3e38])
    x, unit = mg.tensor(values, dtype=mg.float32), (values - values.mean()) / values.std()
    ranges.assert_relatively_close(x.std().item(), values.std(ddof=1))
    ranges.assert_relatively_close(host(F.layer_norm(x, (100,))), unit)
    ranges.assert_relatively_close(host(F.batch_norm(x[:, None], None, None, training=True)[:, 0]), unit)


def test_equal_huge_values_have_no_spread():
    x = mg.full((64, 2, 32), 2.0**123)
    assert x.std().item() == 0
    for out in F.batch_norm(x, None, None, training=True), F.layer_norm(x, (32,)):
        assert_equal(out, np.zeros(x.shape))


@pytest.mark.parametrize("order", [1, 2, 3, math.inf])
@pytest.mark.parametrize(("dtype", "scale"), ranges.HUGE)
def test_clipping(dtype, scale, order, device):
    ranges.check_clipping(dtype, scale, order, device)


def test_running_statistics(device):
    ranges.check_running_statistics(device)


def test_the_mean_of_huge_cross_entropies():
    scores, labels = mg.tensor([[0, 1e37]]).expand(500, 2), mg.zeros(500).long()
    for weight in None, mg.ones(2):
        assert F.cross_entropy(scores, labels, weight).item() == pytest.approx(1e37, rel=1e-5)


def test_a_difference_may_overflow_where_the_result_does_not(device):
    x = mg.tensor([3e38, -3e38], device=device)
    for weight in 0.25, mg.tensor(0.25, device=device):
        assert_equal(x.lerp(-x, weight), host(x) / 2)
        assert_equal(x.lerp(-x, 1 - weight), host(x) / -2)
    out = F.batch_norm(x[None], -x, x.new_full((2,), 16), eps=0)
    assert_equal(out[0], host(x) / 2)


def test_tanh_gelu_has_a_gradient_at_any_size(device):
    x = mg.tensor([3e19, -3e19, 3e38, -3e38], device=device, requires_grad=True)
    out = F.gelu(x, "tanh")
    out.backward(x.new_full((4,), 2))
    assert out.tolist() == x.relu().tolist()
    assert x.grad.tolist() == [2, 0, 2, 0]

"""`mean` at the edge of the range, and ops that save nothing and so allow a second backward pass."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.backends import _kernels as kernels

from ..support.helpers import assert_close, assert_equal, noise


@pytest.mark.parametrize("function", [
    mg.mean, lambda w: w.mean(0), lambda w: mg.einsum("ij->j", w), lambda w: w.addcmul(mg.ones(3), mg.ones(3)),
    lambda w: w.addcdiv(mg.ones(3), mg.ones(3)),
])  # fmt: skip
def test_a_linear_op_allows_a_second_backward_pass(function):
    w = mg.ones(2, 3, requires_grad=True)
    if not w._backend.kernel(kernels.mean, w._array.dtype):
        pytest.skip("without its kernel a mean is a division, which saves its divisor")
    loss = function(w).sum()
    assert_equal(*mg.autograd.grad(loss, w), *mg.autograd.grad(loss, w))


@pytest.mark.parametrize("dim", [(0,), (1,), (2,), (0, 2), (0, 1, 2)])
@pytest.mark.parametrize("dtype", [mg.float32, mg.float64])
def test_a_mean_whose_sum_overflows(dtype, dim):
    shares, top = 0.6 + 0.3 * np.tanh(noise(3, 4, 5)), mg.finfo(dtype).max
    shares[1, 2] = 0
    assert_close((mg.tensor(shares, dtype=dtype) * top).mT.contiguous().mT.mean(dim) / top, shares.mean(dim), 1e-5)


def test_a_mean_of_what_is_not_finite():
    x = mg.tensor([[np.inf, 1], [np.inf, -np.inf], [1, np.nan], [1, 2]])
    assert_equal(x.mean(1), [np.inf, np.nan, np.nan, 1.5])

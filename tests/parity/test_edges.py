"""The newer ops where they are hardest: tails, poles, ties, NaN, and views of other views' memory."""

import math

import numpy as np
import pytest
import torch

import minigrad as mg

from ..support.helpers import assert_equal, host

ODD = [0.0, -0.0, 1, -1, 2, -2, 0.5, 3, math.inf, -math.inf, math.nan]
WIDE = [*ODD, *np.geomspace(1e-30, 1e30, 61), *np.linspace(0.1, 40, 50), *-np.linspace(0.1, 26, 50) - 0.013]
UNIT = [*ODD, *np.geomspace(1e-300, 0.4, 60), *1 - np.geomspace(1e-15, 0.4, 30), 0.5 + 1e-12]


def both(function, *arrays, dtype="float64"):
    return [function(fw, *[fw.tensor(x, dtype=getattr(fw, dtype)) for x in arrays]) for fw in (mg, torch)]


@pytest.mark.parametrize(
    "name", ["gammaln", "digamma", "erfc", "erfcx", "log_ndtr", "i0e", "i1e", "entr", "erfinv", "ndtri"]
)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_special_functions_are_relatively_accurate_in_their_tails(name, dtype):
    x = mg.tensor(UNIT if name in ("erfinv", "ndtri") else WIDE, dtype=getattr(mg, dtype))
    want = getattr(torch.special, name)(torch.tensor(host(x)).double()).to(getattr(torch, dtype))
    limits = np.finfo(dtype)
    np.testing.assert_allclose(getattr(mg.special, name)(x), want, max(2 * limits.eps, 1e-12), limits.tiny)


def test_the_normal_tail_has_values_and_slopes_beyond_underflow():
    x = mg.tensor([-37.0, -1e5], dtype=mg.float64, requires_grad=True)
    assert math.isclose(mg.special.ndtr(x)[0].item(), math.erfc(37 / math.sqrt(2)) / 2, rel_tol=1e-12)
    mg.special.log_ndtr(x).sum().backward()
    np.testing.assert_allclose(x.grad, [37 + 1 / 37 - 2 / 37**3, 1e5 + 1e-5], 1e-8)


@pytest.mark.parametrize("name", ["nextafter", "fmax", "fmin", "heaviside", "logaddexp2", "xlogy", "copysign", "hypot"])
@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_pairs_of_odd_values(name, dtype):
    got, want = both(lambda fw, a: getattr(fw, name)(a[:, None], a).double(), ODD, dtype=dtype)
    rounding = 0 if name == "nextafter" else 2 * mg.finfo(getattr(mg, dtype)).eps
    np.testing.assert_allclose(got, want, rounding, rounding / 4)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
def test_frexp_and_ldexp_are_exact_over_the_whole_range(dtype):
    limits = np.finfo(dtype)
    x = np.array([*ODD, limits.max, limits.tiny, limits.smallest_subnormal * 3, 1024 * (1 - limits.epsneg)], dtype)
    mantissa, exponent = mg.frexp(mg.tensor(x))
    assert_equal(mantissa, np.frexp(x)[0])
    assert_equal(exponent, np.frexp(x)[1])
    assert_equal(mg.ldexp(mantissa, exponent), x)


def overlapping(fw, x):
    return x.as_strided((3, 3), (1, 2), 4)


def beyond_its_own_slice(fw, x):
    return (x * 1)[1:, 1:3].as_strided((2, 4), (3, 1))


def of_a_transpose(fw, x):
    return (x * 1).T.as_strided((5,), (2,), 1)


def of_a_detached_slice(fw, x):
    return x[1:].detach().as_strided((2,), (3,), 5) * x[0, :2]


def written_through(fw, x):
    y = x.T.clone()
    view = y.as_strided((2, 2), (5, 2), 1)
    view.mul_(x[:2, :2])
    y[0].add_(x[:, 0])
    return fw.cat([y.flatten(), view.flatten()])


def written_through_a_window(fw, x):
    y = x * 1
    y.unfold(1, 2, 2)[1].mul_(x[0, :2])
    return y


def tied_extremes(fw, x):
    index = fw.tensor([[0, 0, 1, 1]] * 3)
    return (x // 2).detach().add(x - x.detach()).scatter_reduce(1, index, x - x.detach() + 1, "amax")


def products_with_zeros(fw, x):
    return x.scatter_reduce(0, fw.tensor([[2] * 4] * 3), x - 5, "prod")


def running_from_minus_infinity(fw, x):
    return (x * 500).masked_fill(x < 1, -math.inf).logcumsumexp(1)[:, 1:]


@pytest.mark.parametrize(
    "function",
    [
        overlapping, of_a_transpose, of_a_detached_slice, written_through,
        written_through_a_window, tied_extremes, products_with_zeros, running_from_minus_infinity,
    ],
)  # fmt: skip
def test_values_and_gradients(function):
    def outcome(fw, x):
        out = function(fw, x.requires_grad_())
        return out.detach(), *fw.autograd.grad(out, x, fw.arange(1.0, out.numel() + 1).view(out.shape).double())

    for got, want in zip(*both(outcome, np.arange(12.0).reshape(3, 4))):
        np.testing.assert_allclose(got, want, 1e-11)


def test_as_strided_has_a_gradient_beyond_the_view_that_it_was_called_on():
    """PyTorch drops that part, so only the values are compared with it."""
    assert_equal(*both(beyond_its_own_slice, x := np.arange(12.0).reshape(3, 4)))
    assert mg.autograd.gradcheck(lambda x: beyond_its_own_slice(mg, x), [mg.tensor(x, requires_grad=True)])


def test_as_strided_maps_and_refuses_what_is_ambiguous():
    x = mg.arange(24.0).view(2, 3, 4)
    for function in overlapping, beyond_its_own_slice, of_a_transpose:
        mapped = mg.vmap(lambda x, function=function: function(mg, x))(x)
        assert_equal(mapped, mg.stack([function(mg, sample.clone()) for sample in x]))
    with pytest.raises(mg.ShapeError, match="share one memory location"):
        overlapping(mg, x).add_(1)
    with pytest.raises(mg.ShapeError, match="gaps"):
        x[..., ::2].detach().as_strided((2,), (1,))

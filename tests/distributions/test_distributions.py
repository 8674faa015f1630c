import math

import numpy as np
import pytest

import minigrad as mg
from minigrad.distributions import Bernoulli, Distribution, Independent, Uniform, kl_divergence, register_kl
from minigrad.distributions.categorical import Categorical
from minigrad.distributions.normal import Normal
from tests.support.helpers import assert_close, assert_equal, host, leaf

DRAWS = 20_000


@pytest.mark.parametrize("make", [
    lambda: Normal(mg.tensor([-1.0, 3.0]), mg.tensor([0.5, 2.0])),
    lambda: Uniform(-1, mg.tensor([0.0, 3.0])),
    lambda: Bernoulli(mg.tensor([0.1, 0.7])),
    lambda: Bernoulli(logits=mg.tensor([-1.0, 2.0])),
], ids=["normal", "uniform", "probs", "logits"])  # fmt: skip
def test_samples_have_the_stated_mean_variance_and_entropy(make):
    distribution = make()
    draws = distribution.sample((DRAWS,))
    assert_close(draws.mean(0), distribution.mean, 0.03)
    assert_close(draws.var(0), distribution.variance, 0.03)
    assert_close(-distribution.log_prob(draws).mean(0), distribution.entropy(), 0.03)


def test_each_categorical_of_a_batch_follows_its_own_row():
    weights = np.array([[1.0, 0, 3], [6, 3, 1]])
    draws = host(Categorical(mg.tensor(weights)).sample((DRAWS // 2, 2))).reshape(DRAWS, 2)
    shares = np.array([np.bincount(column, minlength=3) / DRAWS for column in draws.T])
    assert_close(shares, weights / weights.sum(1, keepdims=True), 0.01)
    assert shares[0, 1] == 0


def test_gradients_flow_through_rsample_only():
    loc, scale = leaf([1, 2]), leaf([3, 4])
    normal = Normal(loc, scale)
    draw = normal.rsample()
    draw.sum().backward()
    assert_equal(loc.grad, [1, 1])
    assert_close(scale.grad, (draw - loc) / scale)
    assert not normal.sample().requires_grad
    with pytest.raises(NotImplementedError, match="Bernoulli has no rsample"):
        Bernoulli(0.5).rsample()


def test_uniform_draws_never_round_up_to_high():
    uniform = Uniform(mg.tensor(1000.0), 1000.001)
    assert uniform.log_prob(uniform.sample((1000,))).isfinite().all()


def test_masked_categories_leave_gradients_finite():
    logits = leaf([0.5, 1, 2])
    mask = mg.tensor([False, True, False])
    p, q = (Categorical(logits=(logits * scale).masked_fill(mask, -math.inf)) for scale in (1, 2))
    small_p, small_q = (Categorical(logits=logits[::2] * scale) for scale in (1, 2))
    got = 9 * (p.entropy() + kl_divergence(p, q) + p.log_prob(mg.tensor(2)))
    want = 9 * (small_p.entropy() + kl_divergence(small_p, small_q) + small_p.log_prob(mg.tensor(1)))
    assert_close(got, want)
    assert_close(mg.autograd.grad(got, logits)[0], mg.autograd.grad(want, logits)[0])
    assert kl_divergence(Categorical(logits=logits), q) == math.inf


def test_extreme_logits():
    sure = Bernoulli(logits=mg.tensor([-math.inf, -200, 200, math.inf]))
    assert_close(sure.log_prob(mg.tensor([0.0, 1, 0, 1])), [0, -200, -200, 0])
    assert_close(sure.entropy(), [0, 0, 0, 0])
    assert_close(kl_divergence(Bernoulli(0.5), sure), np.array([math.inf, 100, 100, math.inf]) - math.log(2))


def test_probabilities_first_read_under_no_grad_still_have_gradients():
    categorical = Categorical(logits=leaf([0, 1]))
    with mg.no_grad():
        categorical.sample()
    assert categorical.probs.requires_grad


@pytest.mark.parametrize("error, message, make", [
    (ValueError, "scale must be above 0", lambda: Normal(0, mg.tensor([1.0, 0.0]))),
    (ValueError, "NaN", lambda: Normal(math.nan, 1)),
    (ValueError, "below high", lambda: Uniform(1, 1)),
    (ValueError, "between low and high", lambda: Uniform(0, 1).log_prob(mg.tensor(2.0))),
    (ValueError, "between 0 and 1", lambda: Bernoulli(1.5)),
    (ValueError, "0 or 1", lambda: Bernoulli(0.5).log_prob(mg.tensor(0.5))),
    (ValueError, "either probs or logits", lambda: Bernoulli()),
    (ValueError, "as logits", lambda: Categorical(mg.tensor([-1.0, -2.0]))),
    (ValueError, "all -inf", lambda: Categorical(logits=mg.full((2,), -math.inf))),
    (ValueError, "from 0 to 1", lambda: Categorical(mg.ones(2)).log_prob(mg.tensor(-1))),
    (ValueError, "last axis", lambda: Categorical(mg.tensor(1.0))),
    (ValueError, "no last 1 axes", lambda: Independent(Normal(0, 1), 1)),
    (TypeError, "must be a Tensor", lambda: Normal(0, 1).log_prob(0.5)),
    (TypeError, "tuple", lambda: Normal(0, 1).sample(3)),
    (NotImplementedError, "register_kl", lambda: kl_divergence(Normal(0, 1), Bernoulli(0.5))),
])  # fmt: skip
def test_bad_input(error, message, make):
    mg.set_default_device("cpu")  # a GPU reports bad values later, when the host next waits for it
    with pytest.raises(error, match=message):
        make()


def test_validation_can_be_turned_off():
    assert Uniform(0, 1, validate_args=False).log_prob(mg.tensor(2.0)) == -math.inf


def test_rules_apply_to_subclasses_and_can_be_added():
    class Standard(Normal):
        def __init__(self):
            super().__init__(0, 1)

    class Point(Distribution):
        pass

    register_kl(Point, Normal)(lambda p, q: -q.log_prob(mg.tensor(0.0)))
    assert_close(kl_divergence(Normal(2, 1), Standard()), 2)
    assert_close(kl_divergence(Point(), Standard()), math.log(math.tau) / 2)


def test_a_geometric_with_rare_successes():
    """It is then an exponential, rounded down."""
    p, q = (mg.distributions.Geometric(mg.tensor(rate)) for rate in (1e-9, 2e-9))
    assert_close(p.entropy(), 1 - math.log(1e-9), 1e-5)
    assert_close(kl_divergence(p, q), 1 - math.log(2), 1e-4)
    assert mg.distributions.Geometric(1.0).entropy() == 0

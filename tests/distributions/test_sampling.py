"""Each sampler against its own formulas, which the parity tests hold to PyTorch's."""

import copy
import math
import pickle

import numpy as np
import pytest

import minigrad as mg
from minigrad import distributions as D
from minigrad.distributions import constraints
from tests.support.helpers import assert_close, assert_equal, host, leaf

DRAWS = 8000
# Each takes a vector of two positive numbers.
CASES = {
    "Laplace": lambda x: D.Laplace(x, x.flip(0)),
    "Gumbel": lambda x: D.Gumbel(x, x.flip(0)),
    "StudentT": lambda x: D.StudentT(x + 8, 1, x),
    "Exponential": D.Exponential,
    "Gamma": lambda x: D.Gamma(x, 2),
    "Beta": lambda x: D.Beta(x, 0.7),
    "Dirichlet": D.Dirichlet,
    "LogNormal": lambda x: D.LogNormal(x, x / 8),
    "HalfNormal": D.HalfNormal,
    "MultivariateNormal": lambda x: D.MultivariateNormal(x, x.diag() + 1),
    "Poisson": lambda x: D.Poisson(x**3),
    "Geometric": lambda x: D.Geometric(x / 4),
    "Binomial": lambda x: D.Binomial(9, x / 4),
    "Multinomial": lambda x: D.Multinomial(5, x),
    "OneHotCategorical": D.OneHotCategorical,
    "straight through": D.OneHotCategoricalStraightThrough,
    "mixture": lambda x: D.MixtureSameFamily(D.Categorical(x), D.Normal(x * mg.tensor([[1], [-2]]), x)),
}


def assert_mean(terms, want):
    """Within five standard errors."""
    terms = host(terms)
    assert (abs(terms.mean(0) - host(want)) <= 5 * terms.std(0) / len(terms) ** 0.5 + 1e-9).all()


@pytest.mark.parametrize("case", CASES)
def test_draws_and_their_gradients_have_the_stated_moments(case):
    x = leaf([0.4, 3.0])
    one, copies = CASES[case](x), CASES[case](x).expand((DRAWS, *CASES[case](x).batch_shape))
    for draws in one.sample((DRAWS,)), copies.sample():
        assert not draws.requires_grad
        assert_mean(draws, one.mean)
        assert_mean((draws - one.mean).square(), one.variance)
    if case not in ("Poisson", "mixture"):
        assert_mean(-one.log_prob(draws), one.entropy())
    if one.has_rsample:
        power = 1 if case == "straight through" else 2
        tangent, moment = mg.tensor([1.0, -0.5]).double(), lambda d: d.mean**power + (power - 1) * d.variance
        slopes = mg.func.jvp(lambda x: CASES[case](x).rsample((DRAWS,)) ** power, (x.detach(),), (tangent,))[1]
        assert_mean(slopes, mg.func.jvp(lambda x: moment(CASES[case](x)), (x.detach(),), (tangent,))[1])


@pytest.mark.parametrize("case", CASES)
def test_the_same_seed_gives_the_same_draws_compiled_or_copied(case):
    def draw(x):
        distribution = CASES[case](x)
        return distribution.log_prob(distribution.sample((3,)))

    x = mg.tensor([0.4, 3.0])
    compiled, other = mg.compile(draw, fullgraph=True), pickle.loads(pickle.dumps(copy.deepcopy(CASES[case](x))))
    found = []
    for function in draw, compiled, lambda x: other.log_prob(other.sample((3,))):
        mg.manual_seed(3)
        found.append(mg.stack([function(x) for _ in range(3)]))
    assert found[0].dtype is mg.float32 and len(compiled.traces) == 1
    assert_close(found[1], found[0], 1e-5)
    assert_equal(found[2], found[0])


@pytest.mark.parametrize("distribution", [lambda: D.Cauchy(1, 2), lambda: D.HalfCauchy(2), lambda: D.Gumbel(1, 2)])
def test_draws_are_uniform_under_their_cdf(distribution):
    shares = np.sort(host(distribution().cdf(distribution().sample((DRAWS,)))))
    assert abs(shares - np.arange(DRAWS) / DRAWS).max() < 2 / DRAWS**0.5


def test_relaxed_draws_round_to_discrete_ones():
    probs = mg.tensor([0.1, 0.3, 0.6])
    assert_mean(D.RelaxedBernoulli(0.5, probs).rsample((DRAWS,)).round(), probs)
    draws = D.RelaxedOneHotCategorical(0.5, probs).rsample((DRAWS,))
    assert_mean((draws == draws.amax(-1, keepdim=True)).float(), probs)


def test_tiny_concentrations_give_draws_with_finite_densities_and_gradients():
    x = leaf([1e-3, 1e-3], mg.float32)
    for distribution in D.Beta(x, x), D.Dirichlet(x), D.Gamma(x, 1):
        draws = distribution.rsample((DRAWS,))
        assert distribution.log_prob(draws).isfinite().all()
        assert mg.autograd.grad(draws.square().sum(), x)[0].isfinite().all()
        assert_mean(draws, distribution.mean)


def test_rejection_samplers_follow_vmaps_randomness():
    def draw(x):
        return D.Gamma(x, 1).rsample()

    same, different = (mg.vmap(mg.func.grad(draw), randomness=how)(mg.ones(3)) for how in ("same", "different"))
    assert (len(set(same.tolist())), len(set(different.tolist()))) == (1, 3)


def test_a_users_transform_and_distribution():
    class Squash(D.Transform):
        domain, codomain, bijective, sign = constraints.real, constraints.interval(-1, 1), True, 1

        def _call(self, x):
            return x.tanh()

        def log_abs_det_jacobian(self, x, y):
            return -2 * x.cosh().log()

    class Wait(D.Distribution):
        arg_constraints, support = {"rate": constraints.positive}, constraints.positive

        def __init__(self, rate):
            self.rate = rate
            super().__init__(rate.shape)

    squashed = D.TransformedDistribution(D.Normal(20, 1e-3), [Squash(cache_size=1)])
    assert squashed.log_prob(draw := squashed.rsample()).isfinite() and draw == 1  # it has no inverse but its cache
    with pytest.raises(ValueError, match="Wait: rate must be above 0"):
        Wait(mg.zeros(1, device="cpu"))


@pytest.mark.parametrize("error, message, make", [
    (ValueError, "concentration0 must be above 0", lambda: D.Beta(1, 0)),
    (ValueError, "positive definite", lambda: D.MultivariateNormal(mg.zeros(2), -mg.eye(2))),
    (ValueError, "does not fit", lambda: D.MultivariateNormal(mg.zeros(2), mg.eye(3))),
    (ValueError, "must end with", lambda: D.Dirichlet(mg.ones(2)).log_prob(mg.ones(1))),
    (ValueError, "sum to 1", lambda: D.Dirichlet(mg.ones(2)).log_prob(mg.ones(2))),
    (ValueError, "whole number", lambda: D.Binomial(3, 0.5).log_prob(mg.tensor(1.5))),
    (ValueError, "temperature", lambda: D.RelaxedBernoulli(0, 0.5)),
    (ValueError, "rate must be between", lambda: mg.poisson(mg.tensor(math.nan))),
    (ValueError, "concentration must be above", lambda: D.Gamma(-0.5, 1, validate_args=False).sample()),
    (ValueError, "NaN", lambda: D.Categorical(logits=mg.tensor([0, math.nan]), validate_args=False).sample()),
    (IndexError, "out of", lambda: D.Categorical(mg.ones(2, 2), validate_args=False).log_prob(mg.tensor(2))),
    (NotImplementedError, "one-to-one", lambda: D.kl_divergence(D.LogNormal(0, 1), D.HalfNormal(1))),
])  # fmt: skip
def test_bad_input(error, message, make):
    mg.set_default_device("cpu")
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("shape", [(4,), (1, 2), (5, 3, 7)])
def test_a_seed_gives_a_categorical_the_picks_of_multinomial(shape):
    policy = mg.distributions.Categorical(logits=mg.randn(shape))
    for seed in range(8):  # enough for a plan to take over
        mg.manual_seed(seed)
        want = mg.multinomial(policy.probs.reshape(-1, shape[-1]), 1).reshape(shape[:-1])
        mg.manual_seed(seed)
        assert policy.sample().equal(want)

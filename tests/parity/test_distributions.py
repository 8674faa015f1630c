"""Each distribution's values and gradients, beside PyTorch's."""

import numpy as np
import pytest
import torch

import minigrad as mg
from tests.support.helpers import assert_close, host, noise


def positive(*shape, seed):
    return np.exp(noise(*shape, seed=seed))


def chance(*shape, seed=7):
    return 1 / (1 + positive(*shape, seed=seed))


FLIPS, PICKS = (noise(5, 2, 3) > 0) * 1.0, np.array([[0, 3, 1], [2, 2, 0]])
# The class, its arguments for a seed, and values to score.
CASES = {
    "normal": ("Normal", lambda s: {"loc": noise(2, 1, seed=s), "scale": positive(3, seed=s)}, noise(5, 2, 3)),
    "normal with a number": ("Normal", lambda s: {"loc": noise(3, seed=s), "scale": 2 + s}, noise()),
    "uniform": ("Uniform", lambda s: {"low": -positive(2, 1, seed=s), "high": 1 + positive(3, seed=s)}, chance(3)),
    "bernoulli probs": ("Bernoulli", lambda s: {"probs": chance(2, 3, seed=s)}, FLIPS),
    "bernoulli logits": ("Bernoulli", lambda s: {"logits": noise(2, 3, seed=s) * [0, 1, 5]}, FLIPS),
    "categorical probs": ("Categorical", lambda s: {"probs": positive(3, 4, seed=s)}, PICKS),
    "categorical logits": ("Categorical", lambda s: {"logits": noise(2, 3, 4, seed=s)}, PICKS[0] * 1.0),
    "one categorical": ("Categorical", lambda s: {"logits": noise(4, seed=s)}, np.array(2)),
}  # fmt: skip


def build(lib, case, seed=0):
    name, arguments, _ = CASES[case]
    given = {k: lib.tensor(v, requires_grad=True) if np.ndim(v) else v for k, v in arguments(seed).items()}
    return getattr(lib.distributions, name)(**given), [x for x in given.values() if lib.is_tensor(x)]


def compare(compute):
    """`compute(lib)` gives a result and the leaves that it came from."""
    found = []
    for lib in mg, torch:
        out, leaves = compute(lib)
        finite = out.isfinite()
        if out.requires_grad and finite.any():
            (out * lib.tensor(noise(*out.shape)))[finite].sum().backward()
        found.append([host(out), *(np.zeros(x.shape) if x.grad is None else host(x.grad) for x in leaves)])
    assert found[0][0].dtype == found[1][0].dtype
    for got, want in zip(*found):
        assert_close(got, want, 1e-10)


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("what", ["log_prob", "entropy", "perplexity", "mean", "mode", "variance", "stddev"])
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(case, what, independent):
    def compute(lib):
        distribution, leaves = build(lib, case)
        value = lib.tensor(CASES[case][2])
        if independent:
            distribution = lib.distributions.Independent(distribution.expand((5, 2, 3)), 2)
            value = value.expand(5, 2, 3)
        member = getattr(distribution, what)
        return member(value) if what == "log_prob" else member() if callable(member) else member, leaves

    compare(compute)


@pytest.mark.parametrize("case", ["normal", "uniform"])
def test_cdf(case):
    def compute(lib):
        distribution, leaves = build(lib, case)
        return distribution.cdf(lib.tensor(CASES[case][2])), leaves

    compare(compute)


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("p, q", [
    *[(case, case) for case in CASES], ("uniform", "normal"), ("bernoulli probs", "bernoulli logits"),
    ("categorical logits", "categorical probs"),
])  # fmt: skip
def test_kl_divergence(p, q, independent):
    def compute(lib):
        (first, leaves), (second, more) = build(lib, p), build(lib, q, seed=1)
        pair = [lib.distributions.Independent(d.expand((2, 3)), 1) if independent else d for d in (first, second)]
        return lib.distributions.kl_divergence(*pair), leaves + more

    compare(compute)


@pytest.mark.parametrize("shape", [(), (4,), (2, 1)])
@pytest.mark.parametrize("case", CASES)
def test_shapes_and_dtypes_of_samples(case, shape):
    ours, theirs = (build(lib, case)[0] for lib in (mg, torch))
    got, want = ours.sample(shape), theirs.sample(shape)
    assert (got.shape, host(got).dtype, got.requires_grad) == (want.shape, host(want).dtype, False)
    for name in "batch_shape", "event_shape", "has_rsample":
        assert getattr(ours, name) == getattr(theirs, name)


def test_the_cdf_of_a_gamma():
    def compute(lib):
        shapes = lib.tensor([[0.01], [0.5], [1], [3.5], [15], [300]], dtype=lib.float64)
        rate = lib.tensor(np.array([1e-4, 0.3, 0.9, 1, 1.1, 1.3, 9, 500]), requires_grad=True)
        return lib.distributions.Gamma(shapes, rate).cdf(shapes), [rate]

    compare(compute)
    assert mg.distributions.Gamma(0.5, 2).cdf(mg.tensor([0, np.inf])).tolist() == [0, 1]

"""The other distributions, transforms, constraints and KL rules, beside PyTorch's."""

import numpy as np
import pytest
import torch

import minigrad as mg
from tests.support.helpers import assert_close, host, noise


class Leaves(list):
    """Makes one library's parameters from seeded noise, and keeps the leaves."""

    def __init__(self, lib):
        self.lib = lib

    def real(self, *shape):
        self.append(self.lib.tensor(noise(*shape, seed=len(self)), requires_grad=True))
        return self[-1]

    def positive(self, *shape):
        return self.real(*shape).exp()

    def definite(self, *batch):
        return (x := self.real(*batch, 3, 3)) @ x.mT + self.lib.eye(3, dtype=x.dtype)


def squashed(D, x):
    parts = [D.AffineTransform(x.real(4, 1, 1), -0.5), D.TanhTransform(), D.AffineTransform(1, 2, event_dim=1)]
    return D.TransformedDistribution(D.Normal(x.real(2, 3), 1), parts)


CASES = {
    **{name: lambda D, x, name=name: getattr(D, name)(x.real(2, 1), x.positive(3))
       for name in ("Normal", "Laplace", "Cauchy", "Gumbel", "LogNormal")},
    **{name: lambda D, x, name=name: getattr(D, name)(x.positive(2, 3))
       for name in ("Exponential", "Chi2", "HalfNormal", "HalfCauchy", "Poisson", "OneHotCategorical")},
    **{name: lambda D, x, name=name: getattr(D, name)(x.positive(2, 1), x.positive(3)) for name in ("Gamma", "Beta")},
    "Pareto": lambda D, x: D.Pareto(x.positive(3), x.positive(2, 3) + 2),
    "Uniform": lambda D, x: D.Uniform(x.real(2, 3).tanh() / 2, 0.5 + x.positive(3) / 4),
    "Bernoulli": lambda D, x: D.Bernoulli(logits=x.real(2, 3)),
    "Categorical": lambda D, x: D.Categorical(logits=x.real(2, 3, 4)),
    "StudentT": lambda D, x: D.StudentT(x.positive(2, 3) * 2, x.real(3), x.positive(1)),
    "Dirichlet": lambda D, x: D.Dirichlet(x.positive(2, 3, 4)),
    "Geometric": lambda D, x: D.Geometric(x.real(2, 3).sigmoid()),
    "Geometric, logits": lambda D, x: D.Geometric(logits=x.real(3)),
    "Binomial": lambda D, x: D.Binomial(7, logits=x.real(2, 3)),
    "Multinomial": lambda D, x: D.Multinomial(5, logits=x.real(2, 3)),
    "MultivariateNormal": lambda D, x: D.MultivariateNormal(x.real(2, 3, 3), x.definite(2, 1)),
    "precision": lambda D, x: D.MultivariateNormal(x.real(3), precision_matrix=x.definite()),
    "scale_tril": lambda D, x: D.MultivariateNormal(x.real(3), scale_tril=x.positive(2, 3, 3).tril()),
    "RelaxedBernoulli": lambda D, x: D.RelaxedBernoulli(x.positive() + 1, logits=x.real(3)),
    "RelaxedOneHotCategorical": lambda D, x: D.RelaxedOneHotCategorical(x.positive() + 1, x.positive(2, 3)),
    "mixture": lambda D, x: D.MixtureSameFamily(D.Categorical(x.positive(2, 3)), CASES["Laplace"](D, x)),
    "mixture of vectors": lambda D, x: D.MixtureSameFamily(D.Categorical(x.positive(2)), CASES["scale_tril"](D, x)),
    "squashed": squashed,
    "falling": lambda D, x: D.TransformedDistribution(CASES["Exponential"](D, x), D.PowerTransform(-x.positive(3))),
}  # fmt: skip


def compare(compute, what=""):
    """`compute(lib.distributions, leaves)`, and its gradients where it is finite."""
    found = []
    for lib in mg, torch:
        out = compute(lib.distributions, leaves := Leaves(lib))
        if out.requires_grad and out.isfinite().all():
            (out * lib.tensor(noise(*out.shape))).sum().backward()
        found.append([host(out), *(np.zeros(x.shape) if x.grad is None else host(x.grad) for x in leaves)])
    assert found[0][0].dtype == found[1][0].dtype, what
    for got, want in zip(*found, strict=True):
        assert got.shape == want.shape and np.allclose(got, want, 1e-9, 1e-9, equal_nan=True), (what, got, want)


@pytest.fixture(autouse=True)
def doubles():
    """PyTorch works some constants out in the default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("case", CASES)
def test_members_and_their_gradients(case):
    ours, theirs = (CASES[case](lib.distributions, Leaves(lib)) for lib in (mg, torch))
    for name in "batch_shape", "event_shape", "has_rsample", "has_enumerate_support":
        assert getattr(ours, name) == getattr(theirs, name)
    draws = host(ours.sample((2,)))
    assert (draws.shape, draws.dtype) == (theirs.sample((2,)).shape, host(theirs.sample()).dtype)
    arguments = {"log_prob": [draws], "cdf": [draws], "icdf": [np.array(0.3)], "entropy": [], "enumerate_support": []}
    matrices = ["covariance_matrix", "precision_matrix", "scale_tril"] * hasattr(theirs, "scale_tril")
    for name in "mean", "mode", "variance", "stddev", *arguments, *matrices, "expand":

        def compute(D, x, name=name):
            if name == "expand":
                return CASES[case](D, x).expand((5, 1, *ours.batch_shape)).log_prob(x.lib.tensor(draws))
            member = getattr(CASES[case](D, x), name)
            return member(*map(x.lib.tensor, arguments[name])) if name in arguments else member

        try:
            compute(torch.distributions, Leaves(torch))
        except NotImplementedError:
            continue
        if not (name == "cdf" and isinstance(ours, mg.distributions.Gamma)):  # we have no incomplete gamma function
            compare(compute, name)


def test_every_kl_rule_between_distributions_that_we_have():
    pairs = [(p.__name__, q.__name__) for p, q in torch.distributions.kl._KL_REGISTRY]
    pairs = [(p, q) for p, q in pairs if p in CASES and q in CASES]
    assert len(pairs) > 50
    for p, q in *pairs, ("LogNormal",) * 2, ("HalfCauchy",) * 2, ("precision", "scale_tril"):

        def compute(D, x, p=p, q=q):
            pair = CASES[p](D, x), CASES[q](D, x)  # some of PyTorch's rules cannot broadcast
            return D.kl_divergence(*[d if d.event_shape else d.expand((2, 3)) for d in pair])

        compare(compute, (p, q))
    for q in "Beta", "Gamma", "Exponential":
        compare(lambda D, x, q=q: D.kl_divergence(D.Uniform(x.real(2, 3).sigmoid() / 2, 0.9), CASES[q](D, x)), q)
    compare(lambda D, x: D.kl_divergence(D.Uniform(x.positive(3) + 1, 99), D.Pareto(0.5, x.positive(3))))
    compare(lambda D, x: D.kl_divergence(CASES["Beta"](D, x), D.Uniform(-x.positive(2, 3), 2)))


TRANSFORMS = {
    **{name: lambda D, x, name=name: getattr(D, f"{name}Transform")()
       for name in ("Sigmoid", "Softplus", "StickBreaking", "Softmax", "LowerCholesky", "PositiveDefinite")},
    "reshape": lambda D, x: D.ReshapeTransform((3, 3), (9,)),
    "independent": lambda D, x: D.IndependentTransform(D.AffineTransform(x.real(3), x.real(3)), 2),
    "composed": lambda D, x: D.ComposeTransform([D.ExpTransform(), D.StickBreakingTransform(), D.ExpTransform().inv]),
    "interval": lambda D, x: D.biject_to(D.constraints.interval(-x.positive(3), 2)),
    "less_than": lambda D, x: D.transform_to(D.constraints.less_than(x.real(3))),
    "positive vectors": lambda D, x: D.biject_to(D.constraints.independent(D.constraints.positive, 1)),
    "real": lambda D, x: D.biject_to(D.constraints.real),
}  # fmt: skip


@pytest.mark.parametrize("case", TRANSFORMS)
def test_transforms(case):
    def compute(D, x):
        transform, given = TRANSFORMS[case](D, x), x.real(2, 3, 3)
        y = transform(given)
        assert transform.codomain.check(y).all() and transform.forward_shape(given.shape) == y.shape
        parts = [y, transform.inv(y), transform.domain.check(given) * 1.0]
        if transform.bijective:
            parts += [transform.log_abs_det_jacobian(given, y), transform.inv.log_abs_det_jacobian(y, given)]
        return x.lib.cat([part.flatten() for part in parts])

    compare(compute)


def test_constraints():
    square = np.array([np.eye(2), [[1, 0], [2, 3]], [[1, 2], [2, 1]], [[0.5, 0.5], [np.nan, -1]], np.zeros((2, 2))])
    for name in mg.distributions.constraints.__all__:
        ours, theirs = (getattr(lib.distributions.constraints, name) for lib in (mg, torch))
        if name in ("Constraint", "independent") or "dependent" in name:
            continue
        if isinstance(ours, type):
            ours, theirs = (kind(*[0, 2] if "interval" in name else [1]) for kind in (ours, theirs))
        values = np.nan_to_num(square) if "definite" in name else square
        want = [theirs.check(x).tolist() for x in torch.tensor(values)]
        assert ours.check(mg.tensor(values)).tolist() == want, name
        assert (ours.event_dim, ours.is_discrete) == (theirs.event_dim, theirs.is_discrete), name


def test_the_implicit_gradient_of_a_gamma_draw():
    shapes = np.logspace(-1.5, 4, 200)
    concentration = mg.tensor(shapes, requires_grad=True)
    draws = mg.distributions.Gamma(concentration, 1).rsample()
    draws.sum().backward()
    x, a = torch.tensor(host(draws)), torch.tensor(shapes)
    step = a.clamp(max=1) * 1e-4
    slope = (torch.special.gammainc(a + step, x) - torch.special.gammainc(a - step, x)) / (2 * step)
    want = -slope / torch.distributions.Gamma(a, 1).log_prob(x).exp()
    assert_close(host(concentration.grad) / host(want), np.ones(200), 1e-4)

"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .. import linalg, ops
from .._base.errors import ShapeError
from .._core import assume
from .._tensor import Tensor
from ..ops._indexing.scatter import require
from ._counts import Binomial, Geometric, OneHotCategorical, Poisson
from ._gamma import Beta, Dirichlet, Exponential, Gamma, log_beta
from ._location_scale import Cauchy, Gumbel, Laplace
from ._multivariate_normal import MultivariateNormal
from ._transformed import Folded, Pareto, TransformedDistribution
from .bernoulli import Bernoulli
from .categorical import Categorical
from .distribution import Distribution
from .independent import Independent
from .normal import Normal
from .uniform import Uniform
from .utils import _sum_rightmost, euler_constant

__all__ = ["kl_divergence", "register_kl"]

F = TypeVar("F", bound=Callable[[Any, Any], Tensor])
_RULES: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[F], F]:
    """A decorator that gives `kl_divergence` its rule for two classes and their subclasses."""

    def register(rule: F) -> F:
        _RULES[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean under `p` of `log p - log q`, for each distribution in the batch."""
    assume("the rules of kl_divergence", _RULES.copy)
    for pair in itertools.product(type(p).__mro__, type(q).__mro__):
        if pair in _RULES:
            return _RULES[pair](p, q)
    raise NotImplementedError(
        f"kl_divergence: there is no rule for {type(p).__name__} and {type(q).__name__}; add one with register_kl"
    )


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return (ratio.square() + ((p.loc - q.loc) / q.scale).square() - 1) / 2 - ratio.log()


def _for_pairs(firsts: Sequence[type], *seconds: type) -> Callable[[F], F]:
    def register(rule: F) -> F:
        _RULES.update(dict.fromkeys(itertools.product(firsts, seconds), rule))
        return rule

    return register


# Most rules are the mean of -log q under p, less p's entropy. These give the means that they need.


def _mean_log(p: Any) -> Tensor:
    if isinstance(p, Uniform):
        return _uniform_mean_log(p.low, p.high)
    if isinstance(p, Pareto):
        return p.scale.log() + 1 / p.alpha
    if isinstance(p, Beta):
        return p.concentration1.digamma() - (p.concentration1 + p.concentration0).digamma()
    return (p.concentration.digamma() if isinstance(p, Gamma) else -euler_constant) - p.rate.log()


def _uniform_mean_log(low: Tensor, high: Tensor) -> Tensor:
    return (ops.xlogy(high, high) - ops.xlogy(low, low)) / (high - low) - 1


def _log_mean_exp(p: Any, t: Tensor) -> Tensor:
    """The logarithm of the mean of `exp(-t x)`."""
    if isinstance(p, Uniform):
        width = (p.high - p.low) * t
        return (-(-width).expm1() / width).log() - p.low * t
    if isinstance(p, Normal | Gumbel):
        return ((p.scale * t).square() / 2 if isinstance(p, Normal) else (1 + p.scale * t).lgamma()) - p.loc * t
    return -(t / p.rate).log1p() * (p.concentration if isinstance(p, Gamma) else 1)


@_for_pairs([Exponential, Gamma, Pareto], Beta, Uniform)
@_for_pairs([Beta, Exponential, Gamma, Gumbel, Laplace, Normal], Pareto)
@_for_pairs([Gumbel, Laplace, Normal], Beta, Exponential, Gamma, Uniform)
@_for_pairs([Poisson], Bernoulli, Binomial)
def _unsupported(p: Distribution, q: Distribution) -> Tensor:
    return p.mean.new_full(ops.broadcast_shapes(p.batch_shape, q.batch_shape), math.inf)


@_for_pairs([Beta, Exponential, Gamma, Gumbel, Laplace, Pareto, Uniform], Normal)
def _to_normal(p: Distribution, q: Normal) -> Tensor:
    return (p.variance + (p.mean - q.loc).square()) / (2 * q.variance) + q.entropy() - 0.5 - p.entropy()


@_for_pairs([Beta, Exponential, Gamma, Pareto, Uniform], Exponential, Gamma)
def _to_gamma(p: Distribution, q: Any) -> Tensor:
    out = q.rate * p.mean - q.rate.log() - p.entropy()
    if isinstance(q, Gamma):
        out = out + q.concentration.lgamma() - (q.concentration - 1) * (q.rate.log() + _mean_log(p))
    return out.where(p.low >= 0, math.inf) if isinstance(p, Uniform) else out


@_for_pairs([Exponential, Gamma, Gumbel, Normal, Uniform], Gumbel)
def _to_gumbel(p: Distribution, q: Gumbel) -> Tensor:
    tail = (_log_mean_exp(p, 1 / q.scale) + q.loc / q.scale).exp()
    return q.scale.log() + (p.mean - q.loc) / q.scale + tail - p.entropy()


@_for_pairs([Laplace, Normal], Laplace)
def _to_laplace(p: Any, q: Laplace) -> Tensor:
    z = (p.loc - q.loc).abs() / p.scale
    if isinstance(p, Laplace):
        distance = z + (-z).exp()
    else:
        distance = z * (z * math.sqrt(0.5)).erf() + (z.square() / -2).exp() * math.sqrt(2 / math.pi)
    return (2 * q.scale).log() + distance * p.scale / q.scale - p.entropy()


@_for_pairs([Beta, Uniform], Uniform)
def _to_uniform(p: Any, q: Uniform) -> Tensor:
    low, high = (p.low, p.high) if isinstance(p, Uniform) else (0, 1)
    return (q.entropy() - p.entropy()).where((q.low <= low) & (q.high >= high), math.inf)


@_for_pairs([Pareto, Uniform], Pareto)
def _to_pareto(p: Any, q: Pareto) -> Tensor:
    out = (q.alpha + 1) * _mean_log(p) - q.alpha * q.scale.log() - q.alpha.log() - p.entropy()
    return out.where(p.support.lower_bound >= q.scale, math.inf)


@register_kl(Uniform, Beta)
def _uniform_beta(p: Uniform, q: Beta) -> Tensor:
    logs = (q.concentration1 - 1) * _mean_log(p) + (q.concentration0 - 1) * _uniform_mean_log(1 - p.high, 1 - p.low)
    return (log_beta(q._dirichlet.concentration) - logs - p.entropy()).where((p.low >= 0) & (p.high <= 1), math.inf)


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return log_beta(b) - log_beta(a) + ((a - b) * (a.digamma() - a.sum(-1, keepdim=True).digamma())).sum(-1)


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale - q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log1p()


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ShapeError(f"kl_divergence: the events have shapes {p.event_shape} and {q.event_shape}")
    spread = linalg.solve_triangular(q._factor, p._factor, upper=False).square().sum((-2, -1))
    return q._log_volume() - p._log_volume() + (spread + q._squared_distance(p.loc) - p.event_shape[0]) / 2


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return ops.xlogy(p.rate, p.rate) - ops.xlogy(p.rate, q.rate) + q.rate - p.rate


@register_kl(Bernoulli, Poisson)
def _bernoulli_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - ops.xlogy(p.probs, q.rate) - p.entropy()


@register_kl(Bernoulli, Bernoulli)
def _trials(p: Any, q: Any) -> Tensor:
    divergence = q._surprise(p.probs, 1 - p.probs) - p._surprise(p.probs, 1 - p.probs)
    # From logits it is exact, even where the probability has rounded to 0 or 1.
    certain = (q.probs == 0) | (q.probs == 1) if q._parameters == ("probs",) else q.logits.isinf()
    return divergence.masked_fill(certain & (p.probs != q.probs), math.inf)


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _trials(p, q) / p.probs


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    require(p.total_count >= q.total_count, NotImplementedError("kl_divergence: q has more trials than p"))
    return (p.total_count * _trials(p, q)).masked_fill(p.total_count > q.total_count, math.inf)


@register_kl(OneHotCategorical, OneHotCategorical)
def _one_hots(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return _categoricals(p._categorical, q._categorical)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    keeps_all = all(part.bijective for part in p.transforms) or (isinstance(p, Folded) and isinstance(q, Folded))
    if p.transforms != q.transforms or p.event_shape != q.event_shape or not keeps_all:
        raise NotImplementedError("kl_divergence: both must have the same events, and equal one-to-one transforms")
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(Categorical, Categorical)
def _categoricals(p: Categorical, q: Categorical) -> Tensor:
    possible = p.probs > 0
    ruled_out = q.probs == 0 if q._parameters == ("probs",) else q.logits.isinf()
    counted = possible & ~ruled_out
    terms = p.probs * (p.logits.where(counted, 0) - q.logits.where(counted, 0))
    return terms.masked_fill(possible & ruled_out, math.inf).sum(-1)


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError(f"kl_divergence: the events have shapes {p.event_shape} and {q.event_shape}")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)

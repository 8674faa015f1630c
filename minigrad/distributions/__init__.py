"""Probability distributions over tensors, to sample from and to differentiate."""

from typing import TYPE_CHECKING

from .._base.unknown import refuse_unknown
from .._base.aliases import add_submodules as _add_submodules
from . import _relaxed, constraints, transforms, utils
from ._counts import Binomial, Geometric, Multinomial, OneHotCategorical, OneHotCategoricalStraightThrough, Poisson
from ._gamma import Beta, Chi2, Dirichlet, Exponential, Gamma
from ._location_scale import Cauchy, Gumbel, Laplace, StudentT
from ._mixture import MixtureSameFamily
from ._multivariate_normal import MultivariateNormal
from ._relaxed import RelaxedBernoulli, RelaxedOneHotCategorical
from ._transformed import HalfCauchy, HalfNormal, LogNormal, Pareto, TransformedDistribution
from .bernoulli import Bernoulli
from .categorical import Categorical
from .constraint_registry import biject_to, transform_to
from .distribution import Distribution
from .independent import Independent
from .kl import kl_divergence, register_kl
from .normal import Normal
from .transforms import *  # noqa: F403
from .uniform import Uniform

__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "Dirichlet", "Distribution", "Exponential",
    "Gamma", "Geometric", "Gumbel", "HalfCauchy", "HalfNormal", "Independent", "Laplace", "LogNormal",
    "MixtureSameFamily", "Multinomial", "MultivariateNormal", "Normal", "OneHotCategorical",
    "OneHotCategoricalStraightThrough", "Pareto", "Poisson", "RelaxedBernoulli", "RelaxedOneHotCategorical", "StudentT",
    "TransformedDistribution", "Uniform", "biject_to", "constraints", "kl_divergence", "register_kl", "transform_to",
    "transforms", "utils",
]  # fmt: skip
__all__ += transforms.__all__

_add_submodules(
    __name__,
    "beta binomial cauchy chi2 dirichlet exponential gamma geometric gumbel half_cauchy half_normal laplace log_normal "
    "mixture_same_family multinomial multivariate_normal one_hot_categorical pareto poisson relaxed_bernoulli "
    "relaxed_categorical studentT transformed_distribution",
    {name: x for name, x in {**vars(_relaxed), **globals()}.items() if isinstance(x, type)},
)

if not TYPE_CHECKING:
    __getattr__ = refuse_unknown(__name__)

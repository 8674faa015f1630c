"""Distributions of a location and a scale, with heavier tails than the normal's."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import ops
from .._tensor import Tensor
from ..ops._random.rejection import log_gamma_draws
from . import constraints
from .distribution import formula
from .normal import LocationScale
from .utils import _floats, _open_uniform, euler_constant


class _ByQuantile(LocationScale):
    """One that is drawn through `_quantile`, the inverse cdf at location 0 and scale 1."""

    def _quantile(self, share: Tensor) -> Tensor:
        raise NotImplementedError

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._quantile(value)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = self._quantile(_open_uniform(self._extended_shape(sample_shape), self.loc))
        return self.loc + self.scale * noise.to(self.loc.dtype)


class Laplace(_ByQuantile):
    """A density that falls as `exp(-|x - loc| / scale)`."""

    mean = formula(lambda self: self.loc)
    variance = formula(lambda self: 2 * self.scale.square())

    def _quantile(self, share: Tensor) -> Tensor:
        return (2 * share.clamp(max=0.5)).log().where(share < 0.5, -(2 - 2 * share.clamp(min=0.5)).log())

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardised(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standardised(value)
        return (z.clamp(max=0).exp() / 2).where(z < 0, 1 - (-z.clamp(min=0)).exp() / 2)

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()


class Cauchy(_ByQuantile):
    """A density that falls as `1 / (1 + ((x - loc) / scale) ** 2)`, too slowly to have a mean."""

    mean = formula(lambda self: ops.full_like(self.loc, math.nan))
    variance = formula(lambda self: ops.full_like(self.loc, math.inf))

    def _quantile(self, share: Tensor) -> Tensor:
        return ((share - 0.5) * math.pi).tan()

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardised(value).square().log1p() - (math.pi * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._standardised(value).atan() / math.pi + 0.5

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()


class Gumbel(_ByQuantile):
    """The distribution of a maximum, whose cdf is `exp(-exp((loc - x) / scale))`."""

    mean = formula(lambda self: self.loc + self.scale * euler_constant)
    variance = formula(lambda self: self.scale.square() * (math.pi**2 / 6))

    def _quantile(self, share: Tensor) -> Tensor:
        return -(-share.log()).log()

    def log_prob(self, value: Tensor) -> Tensor:
        z = -self._standardised(value)
        return z - z.exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return (-(-self._standardised(value)).exp()).exp()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + euler_constant)


class StudentT(LocationScale):
    """Student's t distribution with `df` degrees of freedom."""

    arg_constraints = {"df": constraints.positive, **LocationScale.arg_constraints}
    mean = formula(lambda self: self.loc.where(self.df > 1, math.nan))

    def __init__(
        self, df: Tensor | float, loc: Tensor | float = 0.0, scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        self.df, loc, scale = _floats(df, loc, scale)
        super().__init__(loc, scale, validate_args)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / (self.df - 2).where(self.df > 2, 1)
        return finite.where(self.df > 2, math.inf).where(self.df > 1, math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        half = (self.df / 2).expand(self._extended_shape(sample_shape))
        spread = ((half.log() - log_gamma_draws(half)) / 2).exp().to(half.dtype)
        return self.loc + self.scale * spread * ops.randn_like(half)

    def _log_normaliser(self) -> Tensor:
        return self.scale.log() + (self.df * math.pi).log() / 2 + (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()

    def log_prob(self, value: Tensor) -> Tensor:
        return (self._standardised(value).square() / self.df).log1p() * (self.df + 1) / -2 - self._log_normaliser()

    def entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return self._log_normaliser() + half * (half.digamma() - (self.df / 2).digamma())

"""The gamma distribution, and those that are made from it. Their `rsample` has implicit gradients, of first order."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import ops
from .._base import dtypes
from .._base.errors import ShapeError
from .._tensor import Tensor
from ..ops._random.rejection import log_gamma_draws
from . import constraints
from .distribution import Distribution, formula
from .utils import _floats, _open_uniform


def _bounded(draws: Tensor, dtype: dtypes.dtype, low: float, high: float | None = None) -> Tensor:
    """Draws kept from the edges, where a density may be infinite. Their gradient stays as it is."""
    draws = draws.to(dtype)
    return draws.detach().clamp(low, high) + (draws - draws.detach())


def log_beta(concentration: Tensor) -> Tensor:
    """The logarithm of the beta function of the last axis."""
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


def _incomplete_gamma(a: Tensor, x: Tensor) -> Tensor:
    """The regularised lower one, for finite x above 0: a power series up to a + 4, and then a continued fraction."""
    is_near, terms = x < a + 4, 40 + int(9 * math.sqrt(a.max().item() if a.numel() else 0))
    near, far = x.where(is_near, 0), x.where(~is_near, a + 4)
    series, fraction = ops.ones_like(near), far - a + (2 * terms + 1)
    for k in range(terms, 0, -1):
        series = series * near / (a + k) + 1
        fraction = far - a + (2 * k - 1) + (a - k) * k / fraction
    front = (a * x.log() - x - a.lgamma()).exp()
    return (front * series / a).where(is_near, 1 - front / fraction)


class Exponential(Distribution):
    """The wait for an event that comes at this `rate`."""

    has_rsample, support = True, constraints.nonnegative
    arg_constraints = {"rate": constraints.positive}
    mean = stddev = formula(lambda self: 1 / self.rate)
    mode = formula(lambda self: ops.zeros_like(self.rate))
    variance = formula(lambda self: 1 / self.rate.square())

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = _floats(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return -_open_uniform(self._extended_shape(sample_shape), self.rate).log().to(self.rate.dtype) / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class Gamma(Distribution):
    """A density in proportion to `x ** (concentration - 1) * exp(-rate * x)`."""

    has_rsample, support = True, constraints.nonnegative
    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    mean = formula(lambda self: self.concentration / self.rate)
    mode = formula(lambda self: ((self.concentration - 1) / self.rate).clamp(min=0))
    variance = formula(lambda self: self.concentration / self.rate.square())

    def __init__(self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = _floats(concentration, rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = log_gamma_draws(self.concentration.expand(self._extended_shape(sample_shape))).exp() / self.rate
        dtype = dtypes.promote_types(self.concentration.dtype, self.rate.dtype)
        return _bounded(draws, dtype, dtypes.finfo(dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        shape, value = self.concentration, self._checked(value)
        return shape * self.rate.log() + ops.xlogy(shape - 1, value) - self.rate * value - shape.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        x = self.rate * self._checked(value)
        at_end = (x <= 0) | x.isinf()
        share = _incomplete_gamma(self.concentration.double(), x.masked_fill(at_end, 1).double())
        return share.to(x.dtype).where(~at_end, x > 0)

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape - self.rate.log() + shape.lgamma() + (1 - shape) * shape.digamma()


class Chi2(Gamma):
    """The sum of the squares of `df` standard normals."""

    arg_constraints = {"df": constraints.positive}
    df = formula(lambda self: self.concentration * 2)

    def __init__(self, df: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)


class Dirichlet(Distribution):
    """Shares along the last axis, with a density in proportion to the product of `x ** (concentration - 1)`."""

    has_rsample, support = True, constraints.simplex
    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    mean = formula(lambda self: self.concentration / self.concentration.sum(-1, keepdim=True))
    variance = formula(lambda self: self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1))

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        (self.concentration,) = _floats(concentration)
        if not (shape := self.concentration.shape):
            raise ShapeError("Dirichlet: concentration needs a last axis, with an element for each share")
        super().__init__(shape[:-1], shape[-1:], validate_args)

    @property
    def mode(self) -> Tensor:
        """Where every concentration is below 1, each corner is one, and this is the first."""
        excess = (self.concentration - 1).clamp(min=0)
        corner = ops.arange(self.event_shape[0], device=excess.device) == 0
        excess = excess + (corner & (self.concentration < 1).all(-1, keepdim=True))
        return excess / excess.sum(-1, keepdim=True)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shares = log_gamma_draws(self.concentration.expand(self._extended_shape(sample_shape))).softmax(-1)
        info = dtypes.finfo(self.concentration.dtype)
        return _bounded(shares, self.concentration.dtype, info.tiny, 1 - info.eps / 2)

    def log_prob(self, value: Tensor) -> Tensor:
        return ops.xlogy(self.concentration - 1, self._checked(value)).sum(-1) - log_beta(self.concentration)

    def entropy(self) -> Tensor:
        mean_logs = self.concentration.digamma() - self.concentration.sum(-1, keepdim=True).digamma()
        return log_beta(self.concentration) - ((self.concentration - 1) * mean_logs).sum(-1)


class Beta(Distribution):
    """A share, with a density in proportion to `x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)`."""

    has_rsample, support = True, constraints.unit_interval
    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    mean = formula(lambda self: self._dirichlet.mean[..., 0])
    mode = formula(lambda self: self._dirichlet.mode[..., 0])
    variance = formula(lambda self: self._dirichlet.variance[..., 0])

    def __init__(
        self, concentration1: Tensor | float, concentration0: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = pair = _floats(concentration1, concentration0)
        self._dirichlet = Dirichlet(ops.stack(pair, -1), validate_args=False)
        super().__init__(pair[0].shape, validate_args=validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(ops.stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()

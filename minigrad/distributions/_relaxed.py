"""Continuous stand-ins for discrete distributions, whose draws have gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._tensor import Tensor
from . import constraints
from ._counts import OverCategories
from ._transformed import TransformedDistribution
from .bernoulli import Trials
from .distribution import Distribution, formula
from .transforms import ExpTransform, SigmoidTransform
from .utils import _open_uniform, _softplus


class _Tempered(Distribution):
    """Gives a temperature to the next base class, which takes `probs` or `logits`."""

    has_rsample, _unbatched = True, ("temperature",)
    logits: Any

    def __init__(
        self, temperature: Tensor | float, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = temperature if isinstance(temperature, Tensor) else self.logits.new_full((), temperature)
        if self._validate_args:
            self._require(self.temperature > 0, "temperature must be above 0")


class LogitRelaxedBernoulli(_Tempered, Trials):
    """The logit of a `RelaxedBernoulli`."""

    support = constraints.real

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = _open_uniform(self._extended_shape(sample_shape), self.logits).logit()
        return (self.logits + noise.to(self.logits.dtype)) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        gap = self.logits - self._checked(value) * self.temperature
        return self.temperature.log() + gap - 2 * _softplus(gap)


class ExpRelaxedCategorical(_Tempered, OverCategories):
    """The logarithm of a `RelaxedOneHotCategorical`."""

    support = constraints.real_vector

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = (-_open_uniform(self._extended_shape(sample_shape), self.logits).log()).log()
        return ((self.logits - noise.to(self.logits.dtype)) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        count, scores = self.event_shape[0], self.logits - self._checked(value) * self.temperature
        return scores.log_softmax(-1).sum(-1) + self.temperature.log() * (count - 1) + math.lgamma(count)


class _Relaxed(TransformedDistribution):
    """Draws near those of a discrete distribution, the nearer the lower the `temperature`, and with gradients."""

    temperature = formula(lambda self: self.base_dist.temperature)
    probs, logits = formula(lambda self: self.base_dist.probs), formula(lambda self: self.base_dist.logits)
    _base: Any
    _squash: Any

    def __init__(
        self, temperature: Tensor | float, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(self._base(temperature, probs, logits, validate_args), self._squash(), validate_args)


class RelaxedBernoulli(_Relaxed):
    """A `Bernoulli` whose draws lie between 0 and 1, and have gradients."""

    support, _base, _squash = constraints.unit_interval, LogitRelaxedBernoulli, SigmoidTransform


class RelaxedOneHotCategorical(_Relaxed):
    """A `OneHotCategorical` whose draws are shares, and have gradients: the Gumbel-softmax."""

    support, _base, _squash = constraints.simplex, ExpRelaxedCategorical, ExpTransform

"""The Bernoulli distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import ops
from .._base import dtypes
from .._tensor import Tensor
from . import constraints
from .distribution import Distribution, formula
from .utils import _softplus, lazy_property, probs_to_logits

__all__ = ["Bernoulli"]


class Trials(Distribution):
    """A distribution made of trials that succeed with probability `probs`, or with log-odds `logits`."""

    arg_constraints: Any = {"probs": constraints.unit_interval, "logits": constraints.real}
    probs = lazy_property(lambda self: self.logits.sigmoid())
    logits = lazy_property(lambda self: probs_to_logits(self.probs, is_binary=True))

    def __init__(
        self, probs: Tensor | float | None = None, logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        name, given = self._one_of(probs, logits)
        vars(self)[name] = given
        super().__init__(given.shape, validate_args=validate_args)

    def _surprise(self, successes: Any, failures: Any) -> Tensor:
        """Minus the logarithm of the probability of one such run of trials."""
        largest = dtypes.finfo(self.logits.dtype).max  # times a count of 0 it is 0, where inf would give NaN
        logits = self.logits.clamp(-largest, largest)
        return _softplus(-logits) * successes + _softplus(logits) * failures


class Bernoulli(Trials):
    """1 with probability `probs`, or with log-odds `logits`, and otherwise 0."""

    has_enumerate_support, support = True, constraints.boolean
    mean = formula(lambda self: self.probs)
    mode = formula(lambda self: (self.probs > 0.5).to(self.probs.dtype).where(self.probs != 0.5, math.nan))
    variance = formula(lambda self: self.probs * (1 - self.probs))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        chance = ops.rand(self._extended_shape(sample_shape), dtype=dtypes.float64, device=self.probs.device)
        return (chance < self.probs).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        ones = self._checked(value).to(self.logits.dtype)
        return -self._surprise(ones, 1 - ones)

    def entropy(self) -> Tensor:
        return self._surprise(self.probs, 1 - self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(ops.arange(2, dtype=self.probs.dtype, device=self.probs.device), expand)

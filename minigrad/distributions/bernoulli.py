"""The Bernoulli distribution."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from .. import ops
from .._base import dtypes
from .._core import grad_mode
from .._tensor import Tensor
from .distribution import Distribution, _inside, _one_of

__all__ = ["Bernoulli"]


class Bernoulli(Distribution):
    """1 with probability `probs`, or with log-odds `logits`, and otherwise 0."""

    def __init__(
        self, probs: Tensor | float | None = None, logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        name, given = _one_of("Bernoulli", probs, logits)
        self._parameters, vars(self)[name] = (name,), given
        super().__init__(given.shape, validate_args=validate_args)
        if name == "probs":
            self._check("probs must be between 0 and 1", lambda: (given >= 0) & (given <= 1))
        else:
            self._check("logits cannot be NaN", lambda: ~given.isnan())

    @functools.cached_property
    def probs(self) -> Tensor:
        """The probability of a 1."""
        with grad_mode(True):  # it is kept, and may first be asked for under no_grad
            return self.logits.sigmoid()

    @functools.cached_property
    def logits(self) -> Tensor:
        """The log-odds of a 1."""
        with grad_mode(True):
            return ops.logit(_inside(self.probs))

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).where(self.probs != 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        chance = ops.rand(self._extended_shape(sample_shape), dtype=dtypes.float64, device=self.probs.device)
        return (chance < self.probs).to(self.probs.dtype)

    def _cross_entropy(self, ones: Tensor) -> Tensor:
        """The expected surprise at draws of which this share are 1."""
        largest = dtypes.finfo(self.logits.dtype).max  # times a share of 0 it is 0, where inf would give NaN
        logits, zero = self.logits.clamp(-largest, largest), self.logits.new_zeros(())
        return ones * ops.logaddexp(-logits, zero) + (1 - ones) * ops.logaddexp(logits, zero)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value, "0 or 1", lambda: (value == 0) | (value == 1))
        return -self._cross_entropy(value.to(self.logits.dtype))

    def entropy(self) -> Tensor:
        return self._cross_entropy(self.probs)

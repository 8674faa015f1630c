"""The uniform distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import ops
from .._tensor import Tensor
from . import constraints
from .distribution import Distribution, formula
from .utils import _floats

__all__ = ["Uniform"]


class Uniform(Distribution):
    """Equal density on [low, high)."""

    has_rsample = True
    arg_constraints = {"low": constraints.dependent, "high": constraints.dependent}
    support = constraints.dependent_property(lambda self: constraints.interval(self.low, self.high))
    mean = formula(lambda self: (self.low + self.high) / 2)
    mode = formula(lambda self: self.low * math.nan)
    variance = formula(lambda self: (self.high - self.low).square() / 12)

    def __init__(self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None) -> None:
        self.low, self.high = _floats(low, high)
        super().__init__(self.low.shape, validate_args=validate_args)
        if self._validate_args:
            self._require(self.low < self.high, "low must be below high")

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        share = ops.rand(self._extended_shape(sample_shape), dtype=self.low.dtype, device=self.low.device)
        draw = self.icdf(share)
        return draw.where(draw < self.high, self.low)  # rounding can reach `high`, which has no density

    def log_prob(self, value: Tensor) -> Tensor:
        self._checked(value)
        return (-self.entropy()).where((self.low <= value) & (value < self.high), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

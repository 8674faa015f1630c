"""The uniform distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import ops
from .._tensor import Tensor
from .distribution import Distribution, _broadcast

__all__ = ["Uniform"]


class Uniform(Distribution):
    """Equal density on [low, high)."""

    has_rsample = True
    _parameters = ("low", "high")

    def __init__(self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None) -> None:
        self.low, self.high = _broadcast(low, high)
        super().__init__(self.low.shape, validate_args=validate_args)
        self._check("low must be below high", lambda: self.low < self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self.low * math.nan

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        share = ops.rand(self._extended_shape(sample_shape), dtype=self.low.dtype, device=self.low.device)
        draw = self.icdf(share)
        return draw.where(draw < self.high, self.low)  # rounding can reach `high`, which has no density

    def _check_inside(self, value: Tensor) -> None:
        self._check_value(value, "between low and high", lambda: (self.low <= value) & (value <= self.high))

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_inside(value)
        return (-self.entropy()).where((self.low <= value) & (value < self.high), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        self._check_inside(value)
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

"""The normal distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .._tensor import Tensor
from ..ops._declare import tensor_op
from ..ops._pointwise.special import ndtr, ndtri
from ..ops._random.draw import NormalDraw, draw
from . import constraints
from .distribution import Distribution, formula
from .utils import _floats

__all__ = ["Normal"]

LOG_ROOT_TAU = math.log(math.tau) / 2


class LocationScale(Distribution):
    """`loc + scale * x`, where x has a fixed distribution with its peak at 0."""

    has_rsample, support = True, constraints.real
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    mode = formula(lambda self: self.loc)

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = _floats(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    def _standardised(self, value: Tensor) -> Tensor:
        return (self._checked(value) - self.loc) / self.scale


@tensor_op(planned=True)
def _log_density(value: Tensor, loc: Tensor, scale: Tensor) -> Tensor:
    return ((value - loc) / scale).square() * -0.5 - scale.log() - LOG_ROOT_TAU


class Normal(LocationScale):
    """The bell curve with mean `loc` and standard deviation `scale`."""

    mean = formula(lambda self: self.loc)
    stddev = formula(lambda self: self.scale)
    variance = formula(lambda self: self.scale.square())

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = draw(self._extended_shape(sample_shape), self.loc.dtype, self.loc._backend, None, NormalDraw)
        return self.loc + noise * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return _log_density(self._checked(value), self.loc, self.scale)

    def cdf(self, value: Tensor) -> Tensor:
        return ndtr(self._standardised(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * ndtri(value)

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + LOG_ROOT_TAU)

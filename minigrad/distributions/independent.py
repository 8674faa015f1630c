"""A batch of distributions, seen as one distribution over vectors or images."""

from __future__ import annotations

from collections.abc import Sequence

from .._base.errors import ShapeError
from .._tensor import Tensor
from . import constraints
from .distribution import Distribution, formula
from .utils import _sum_rightmost

__all__ = ["Independent"]


class Independent(Distribution):
    """Makes a distribution's last batch axes part of its event, so that `log_prob` and `entropy` sum over them."""

    support = formula(lambda self: constraints.independent(self.base_dist.support, self.reinterpreted_batch_ndims))
    mean = formula(lambda self: self.base_dist.mean)
    mode = formula(lambda self: self.base_dist.mode)
    variance = formula(lambda self: self.base_dist.variance)

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        batch = base_distribution.batch_shape
        if not 0 <= reinterpreted_batch_ndims <= len(batch):
            raise ShapeError(f"Independent: a batch of shape {batch} has no last {reinterpreted_batch_ndims} axes")
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        self.has_rsample = base_distribution.has_rsample
        kept = len(batch) - reinterpreted_batch_ndims
        super().__init__(batch[:kept], batch[kept:] + base_distribution.event_shape, validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"Independent({self.base_dist}, {self.reinterpreted_batch_ndims})"

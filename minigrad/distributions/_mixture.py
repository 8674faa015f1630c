"""Mixtures."""

from __future__ import annotations

from collections.abc import Sequence

from .. import ops
from .._base.errors import ShapeError
from .._core import grad_mode
from .._tensor import Tensor
from .categorical import Categorical
from .distribution import Distribution, formula


class MixtureSameFamily(Distribution):
    """One of the distributions along the last batch axis of `component_distribution`, as a `Categorical` chooses."""

    support = formula(lambda self: self.component_distribution.support)
    mean = formula(lambda self: self._weighted(self.component_distribution.mean))

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        if not (isinstance(mixture_distribution, Categorical) and isinstance(component_distribution, Distribution)):
            raise ValueError("MixtureSameFamily: expected a Categorical, and a Distribution of the components")
        weights, shape = mixture_distribution.param_shape, component_distribution.batch_shape
        if weights[-1:] != shape[-1:]:
            raise ShapeError(f"MixtureSameFamily: weights of shape {weights} do not fit components of {shape}")
        both = ops.broadcast_shapes(weights, shape)
        self.mixture_distribution = mixture_distribution
        self.component_distribution = component_distribution if both == shape else component_distribution.expand(both)
        super().__init__(both[:-1], component_distribution.event_shape, validate_args)
        self._axis = -1 - len(self.event_shape)  # of the components

    def _weighted(self, x: Tensor) -> Tensor:
        probs = self.mixture_distribution.probs
        return (probs.reshape(probs.shape + (1,) * len(self.event_shape)) * x).sum(self._axis)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._weighted(parts.variance + (parts.mean - self.mean.unsqueeze(self._axis)).square())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with grad_mode(False):
            picks = self.mixture_distribution.expand(self.batch_shape).sample(sample_shape)
            draws = self.component_distribution.sample(sample_shape)
            return draws.take_along_dim(picks.reshape(picks.shape + (1,) * -self._axis), self._axis).squeeze(self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(value.unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._weighted(self.component_distribution.cdf(value.unsqueeze(self._axis)))

    def __repr__(self) -> str:
        return f"MixtureSameFamily({self.mixture_distribution}, {self.component_distribution})"

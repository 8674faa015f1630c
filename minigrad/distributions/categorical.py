"""The categorical distribution."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from .. import ops
from .._base.errors import ShapeError
from .._core import grad_mode
from .._tensor import Tensor
from .distribution import Distribution, _inside, _one_of

__all__ = ["Categorical"]


class Categorical(Distribution):
    """An index along the last axis of `probs` or of `logits`. Neither needs to be normalised."""

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        name, given = _one_of("Categorical", probs, logits)
        if not given.ndim or not given.shape[-1]:
            raise ShapeError(f"Categorical: {name} needs a last axis with an element a category, got {given.shape}")
        normalised = given / given.sum(-1, keepdim=True) if name == "probs" else given.log_softmax(-1)
        self._parameters, vars(self)[name] = (name,), normalised
        super().__init__(given.shape[:-1], validate_args=validate_args)
        if name == "probs":
            rule = "probs must be finite and not negative, with one above 0 in each row; else pass them as logits"
            self._check(rule, lambda: (given >= 0) & ~normalised.isnan())
        else:
            self._check("logits cannot be NaN or inf, or all -inf in a row", lambda: ~normalised.isnan())

    @functools.cached_property
    def probs(self) -> Tensor:
        """The probabilities, which sum to 1 along the last axis."""
        with grad_mode(True):  # it is kept, and may first be asked for under no_grad
            return self.logits.exp()

    @functools.cached_property
    def logits(self) -> Tensor:
        """The logarithms of the probabilities."""
        with grad_mode(True):
            return _inside(self.probs).log()

    @property
    def mean(self) -> Tensor:
        """NaN, because categories have no order."""
        return self.probs.new_full(self.batch_shape, math.nan)

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, rows = self._extended_shape(sample_shape), self.probs.detach().reshape(-1, self.probs.shape[-1])
        if not shape.numel():
            return rows.new_zeros(shape).long()
        return ops.multinomial(rows, math.prod(sample_shape), replacement=True).T.reshape(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        count = self.logits.shape[-1]
        self._check_value(
            value, f"a whole number from 0 to {count - 1}",
            lambda: (value.long() == value) & (value.long() >= 0) & (value.long() < count),
        )  # fmt: skip
        shape = ops.broadcast_shapes(value.shape, self.batch_shape)
        return self.logits.expand((*shape, count)).gather(-1, value.long().expand(shape)[..., None])[..., 0]

    def entropy(self) -> Tensor:
        return -(self.probs * self.logits.where(self.logits > -math.inf, 0)).sum(-1)

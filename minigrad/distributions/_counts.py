"""Distributions of counts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import ops
from .._base import dtypes
from .._tensor import Tensor
from ..ops._random.rejection import binomial, poisson
from . import constraints
from .bernoulli import Trials
from .categorical import Categorical
from .distribution import Distribution, formula
from .utils import _floats, _open_uniform


def _log_factorial(x: Tensor) -> Tensor:
    return (x + 1).lgamma()


class Poisson(Distribution):
    """The number of events in a time in which `rate` are expected."""

    support = constraints.nonnegative_integer
    arg_constraints = {"rate": constraints.nonnegative}
    mean = variance = formula(lambda self: self.rate)
    mode = formula(lambda self: self.rate.floor())

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = _floats(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value).to(ops.result_type(value, self.rate))
        return ops.xlogy(value, self.rate) - self.rate - _log_factorial(value)


class Geometric(Trials):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer
    mean = formula(lambda self: (1 - self.probs) / self.probs)
    mode = formula(lambda self: ops.zeros_like(self.probs))
    variance = formula(lambda self: self.mean / self.probs)

    def __init__(
        self, probs: Tensor | float | None = None, logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        super().__init__(probs, logits, validate_args)
        if self._validate_args and probs is not None:
            self._require(self.probs > 0, "probs must be above 0")

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        chance = _open_uniform(self._extended_shape(sample_shape), self.probs)
        return (chance.log() / (-self.probs.detach()).log1p()).floor().to(self.probs.dtype)

    def _surprise(self, successes: Any, failures: Any) -> Tensor:
        if self._parameters == ("logits",):
            return super()._surprise(successes, failures)
        # Not by way of the logits, which take a rare success for one of probability eps.
        return -(successes * self.probs.log() + failures * (-self.probs.where(failures != 0, 0)).log1p())

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._surprise(1, self._checked(value))

    def entropy(self) -> Tensor:
        return self._surprise(1, self.mean)


class Binomial(Trials):
    """The number of successes in `total_count` trials."""

    has_enumerate_support = True
    arg_constraints = {"total_count": constraints.nonnegative_integer, **Trials.arg_constraints}
    support = constraints.dependent_property(lambda self: constraints.integer_interval(0, self.total_count))
    mean = formula(lambda self: self.total_count * self.probs)
    mode = formula(lambda self: ((self.total_count + 1) * self.probs).floor().minimum(self.total_count))
    variance = formula(lambda self: self.mean * (1 - self.probs))

    def __init__(
        self, total_count: Tensor | int = 1, probs: Tensor | float | None = None, logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        name, given, count = self._one_of(probs, logits, total_count)
        self.total_count = count.to(given.dtype)
        super().__init__(**{name: given}, validate_args=validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return binomial(self.total_count.expand(self._extended_shape(sample_shape)), self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value).to(ops.result_type(value, self.total_count))
        failures = self.total_count - value
        orders = _log_factorial(self.total_count) - _log_factorial(value) - _log_factorial(failures)
        return orders - self._surprise(value, failures)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        count = self.total_count
        if count.min() != count.max():
            raise NotImplementedError("Binomial: the support can be listed only if every total_count is the same")
        return self._enumerated(ops.arange(int(count.max()) + 1, dtype=count.dtype, device=count.device), expand)

    def entropy(self) -> Tensor:
        log_probs = self.log_prob(self.enumerate_support(False))
        return -(log_probs.exp() * log_probs).sum(0)


class OverCategories(Distribution):
    """A distribution of vectors with an element for each category of `probs` or `logits`."""

    arg_constraints = dict.fromkeys(["probs", "logits"], constraints.dependent)  # the Categorical checks them
    probs = formula(lambda self: self._categorical.probs)
    logits = formula(lambda self: self._categorical.logits)
    param_shape = formula(lambda self: self._categorical.param_shape)

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._categorical = Categorical(probs, logits, validate_args)
        super().__init__(self.param_shape[:-1], self.param_shape[-1:], validate_args)

    def _has(self, name: str) -> bool:
        return self._categorical._has(name)


class OneHotCategorical(OverCategories):
    """`Categorical`, with each index as zeros and a single 1."""

    has_enumerate_support, support = True, constraints.one_hot
    mean = formula(lambda self: self.probs)
    mode = formula(lambda self: self._one_hot(self._categorical.mode))
    variance = formula(lambda self: self.probs * (1 - self.probs))

    def _one_hot(self, picks: Tensor) -> Tensor:
        return (picks[..., None] == ops.arange(self.event_shape[0], device=picks.device)).to(self.probs.dtype)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._one_hot(self._categorical.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._categorical.log_prob(self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self._one_hot(self._categorical.enumerate_support(False).flatten()), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """`OneHotCategorical` whose `rsample` has the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(OverCategories):
    """How many of `total_count` draws fall in each category. `log_prob` takes any smaller total too."""

    support = constraints.dependent_property(lambda self: constraints.multinomial(self.total_count))
    mean = formula(lambda self: self.probs * self.total_count)
    variance = formula(lambda self: self.mean * (1 - self.probs))

    def __init__(
        self, total_count: int = 1, probs: Tensor | None = None, logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        if not isinstance(total_count, int) or total_count < 0:
            raise ValueError(f"Multinomial: total_count must be one int, at least 0, got {total_count!r}")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        probs = self.probs.detach()
        counts = probs.new_zeros(self._extended_shape(sample_shape), dtype=dtypes.int64)
        picks = self._categorical.sample((self.total_count, *sample_shape)).movedim(0, -1)
        return counts.scatter_add(-1, picks, ops.ones_like(picks)).to(probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value).to(ops.result_type(value, self.logits))
        logits = self.logits.where((value != 0) | (self.logits > -math.inf), 0)
        return _log_factorial(value.sum(-1)) + (logits * value - _log_factorial(value)).sum(-1)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(False)
        factorials = (each.log_prob(counts).exp() * _log_factorial(counts)).sum((0, -1))
        return self.total_count * self._categorical.entropy() + factorials - math.lgamma(self.total_count + 1)

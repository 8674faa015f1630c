"""The base class of distributions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from .._base.errors import ShapeError
from .._core import grad_mode
from .._tensor import Size, Tensor
from ..ops._indexing.scatter import require
from .constraints import is_dependent
from .utils import _floats, lazy_property

__all__ = ["Distribution"]

formula: Any = property  # for a property in one line, such as `mean = formula(lambda self: 1 / self.rate)`


class Distribution:
    """A batch of distributions. A sample's shape is `sample_shape + batch_shape + event_shape`.

    Parameters and values outside their range are a ValueError, unless `validate_args` is False.
    """

    has_rsample = has_enumerate_support = False
    arg_constraints: Any = {}  # the constraint on each parameter, by the name of its attribute
    support: Any = None  # the constraint on values
    _validate_args = True
    _unbatched: tuple[str, ...] = ()  # tensors that `expand` leaves as they are

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in self.arg_constraints.items() if self._validate_args else ():
            if not is_dependent(constraint) and self._has(name):
                self._require(constraint.check(getattr(self, name)), f"{name} must be {constraint}")
        super().__init__()

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turn the checks on or off for distributions that are made without `validate_args`."""
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        """The shape of the batch of distributions."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one draw from one of them."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The likeliest value, or NaN where there is no single one."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Random draws, with no gradient."""
        with grad_mode(False):
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Random draws through which gradients reach the parameters."""
        raise self._lacks("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or the probability at `value`."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw at or below `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value along a new first axis. Without `expand`, the batch axes have size 1."""
        raise self._lacks("enumerate_support")

    def entropy(self) -> Tensor:
        """The entropy in nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """`entropy().exp()`."""
        return self.entropy().exp()

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        """The same distributions, broadcast to a larger batch."""
        if not any(cls.__module__.startswith(__package__) for cls in type(self).__mro__ if cls is not Distribution):
            raise self._lacks("expand")
        new, kept = self._get_checked_instance(type(self), _instance), len(self.batch_shape)
        for name, value in {**vars(self), "_batch_shape": Size(batch_shape)}.items():
            if isinstance(value, Distribution):
                value = value.expand((*batch_shape, *value.batch_shape[kept:]))
            elif isinstance(value, Tensor) and name not in self._unbatched:
                value = value.expand((*batch_shape, *value.shape[kept:]))
            vars(new).setdefault(name, value)
        return new

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        return object.__new__(type(self)) if _instance is None else _instance

    def _has(self, name: str) -> bool:
        """Whether a parameter can be read without working it out from another."""
        return name in vars(self) or not isinstance(getattr(type(self), name, None), lazy_property)

    def __repr__(self) -> str:
        values = {name: getattr(self, name) for name in self.arg_constraints if self._has(name)}
        parts = [f"{name}: {x.item() if x.numel() == 1 else x.shape}" for name, x in values.items()]
        return f"{type(self).__name__}({', '.join(parts)})"

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        if not isinstance(sample_shape, tuple | Sequence):
            raise TypeError(f"{type(self).__name__}: sample_shape must be a tuple such as (3,), got {sample_shape!r}")
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _require(self, holds: Tensor, rule: str) -> None:
        require(holds, ValueError(f"{type(self).__name__}: {rule}"))

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise TypeError(f"{type(self).__name__}: the value must be a Tensor, got {type(value).__name__}")
        if (event := self._event_shape) and value.shape[-len(event) :] != event:
            raise ShapeError(f"{type(self).__name__}: the value's shape {value.shape} must end with {event}")
        if (support := self.support) is not None:
            self._require(support.check(value), f"the value must be {support}")

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        """What `enumerate_support` gives for these values."""
        values = values.view(len(values), *[1] * len(self.batch_shape), *self.event_shape)
        return values.expand(self._extended_shape((len(values),))) if expand else values

    def _one_of(self, probs: Any, logits: Any, *others: Any) -> tuple[Any, ...]:
        """The name of the one that is given, and it and the others as floats of one shape."""
        if (probs is None) == (logits is None):
            raise ValueError(f"{type(self).__name__}: give either probs or logits, but not both")
        self._parameters = ("logits",) if probs is None else ("probs",)
        return *self._parameters, *_floats(logits if probs is None else probs, *others)

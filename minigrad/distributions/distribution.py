"""The base class of distributions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

from .. import ops
from .._base import dtypes
from .._core import grad_mode
from .._tensor import Size, Tensor
from ..ops._indexing.scatter import require

__all__ = ["Distribution"]


class Distribution:
    """A batch of distributions. A sample's shape is `sample_shape + batch_shape + event_shape`.

    Parameters and values outside their range are a ValueError, unless `validate_args` is False.
    """

    has_rsample = False
    _validate_args = True
    _parameters: tuple[str, ...] = ()  # the attributes that define it, in the order of the constructor's arguments

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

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

    def entropy(self) -> Tensor:
        """The entropy in nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """`entropy().exp()`."""
        return self.entropy().exp()

    def expand(self, batch_shape: Sequence[int]) -> Self:
        """The same distributions, broadcast to a larger batch."""
        if not self._parameters:
            raise self._lacks("expand")
        new = object.__new__(type(self))
        vars(new).update(vars(self), _batch_shape=Size(batch_shape))
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(new, name, value.expand((*batch_shape, *value.shape[len(self.batch_shape) :])))
        return new

    def __repr__(self) -> str:
        values = {name: getattr(self, name) for name in self._parameters}
        parts = [f"{name}: {x.item() if x.numel() == 1 else x.shape}" for name, x in values.items()]
        return f"{type(self).__name__}({', '.join(parts)})"

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        if not isinstance(sample_shape, Sequence):
            raise TypeError(f"{type(self).__name__}: sample_shape must be a tuple such as (3,), got {sample_shape!r}")
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _check(self, rule: str, holds: Callable[[], Tensor]) -> None:
        if self._validate_args:
            with grad_mode(False):
                require(holds(), ValueError(f"{type(self).__name__}: {rule}"))

    def _check_value(self, value: Tensor, rule: str, holds: Callable[[], Tensor]) -> None:
        if not isinstance(value, Tensor):
            raise TypeError(f"{type(self).__name__}: the value must be a Tensor, got {type(value).__name__}")
        self._check(f"the value must be {rule}", holds)


def _broadcast(*values: Any) -> tuple[Tensor, ...]:
    """Tensors and numbers as floating-point tensors of one shape. Numbers take the dtype and device of the tensors."""
    like = next((x for x in values if isinstance(x, Tensor)), None)
    dtype = like.dtype if like is not None and like.dtype.is_floating_point else dtypes.get_default_dtype()
    device = None if like is None else like.device
    tensors = [
        (x if x.dtype.is_floating_point else x.to(dtype)) if isinstance(x, Tensor)
        else ops.tensor(x, dtype=dtype, device=device)
        for x in values
    ]  # fmt: skip
    return tuple(tensors) if len({x.shape for x in tensors}) == 1 else ops.broadcast_tensors(*tensors)


def _one_of(name: str, probs: Any, logits: Any) -> tuple[str, Tensor]:
    if (probs is None) == (logits is None):
        raise ValueError(f"{name}: give either probs or logits, but not both")
    return ("logits", _broadcast(logits)[0]) if probs is None else ("probs", _broadcast(probs)[0])


def _inside(probs: Tensor) -> Tensor:
    """Probabilities kept from 0 and 1, so that their logarithms and gradients are finite."""
    eps = dtypes.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)

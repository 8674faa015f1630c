"""The categorical distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import ops
from .._base import dtypes
from .._base.errors import ShapeError
from .._core import dispatch
from .._tensor import Tensor
from ..ops._declare import tensor_op
from ..ops._loss import NegativeLikelihood
from ..ops._random.draw import draw
from . import constraints
from .distribution import Distribution, formula
from .utils import lazy_property, probs_to_logits

__all__ = ["Categorical"]

_PICK = NegativeLikelihood(-(1 << 63), False)  # it ignores no label, and is much quicker than `gather`
_NIL = -800.0  # a log-probability whose probability is 0 in every dtype, but not -inf, which times 0 is NaN


@tensor_op(planned=True)
def _entropy(logits: Tensor, probs: Tensor) -> Tensor:
    return -(probs * logits.clamp(min=_NIL)).sum(-1)


@tensor_op(planned=True)
def _quantile(probs: Tensor, share: Tensor) -> Tensor:
    """What `multinomial` picks for a draw, without its checks."""
    running = probs.double().cumsum(-1)
    return (running / running[..., -1:] <= share).sum(-1)


class Categorical(Distribution):
    """An index along the last axis of `probs` or of `logits`. Neither needs to be normalised."""

    has_enumerate_support = True
    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    support = constraints.dependent_property(lambda self: constraints.integer_interval(0, self._num_events - 1))
    probs = lazy_property(lambda self: self.logits.exp())
    logits = lazy_property(lambda self: probs_to_logits(self.probs))
    param_shape = formula(lambda self: self._param.shape)
    _param = lazy_property(lambda self: vars(self)[self._parameters[0]])  # subclasses read these two
    _num_events = lazy_property(lambda self: self.param_shape[-1])
    mean = variance = formula(lambda self: self.probs.new_full(self.batch_shape, math.nan))  # categories have no order
    mode = formula(lambda self: self.probs.argmax(-1))

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        name, given = self._one_of(probs, logits)
        if not (shape := given._array.shape) or not shape[-1]:
            raise ShapeError(f"Categorical: {name} needs a last axis with an element a category, got {shape}")
        super().__init__(shape[:-1], validate_args=validate_args)
        normalised = given / given.sum(-1, keepdim=True) if name == "probs" else given.log_softmax(-1)
        vars(self)[name], self._num_events = normalised, shape[-1]
        if self._validate_args:
            self._check(given, normalised)

    def _check(self, given: Tensor, normalised: Tensor) -> None:
        if self._parameters == ("probs",):
            rule = "probs must be finite and not negative, with one above 0 in each row; else pass them as logits"
            self._require((given >= 0) & (normalised >= 0), rule)
        else:
            self._require(normalised == normalised, "logits cannot be NaN or inf, or all -inf in a row")

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, probs = self._extended_shape(sample_shape), self.probs.detach()
        if not math.prod(shape):
            return probs.new_zeros(shape).long()
        if sample_shape:
            rows = probs.reshape(-1, probs.shape[-1])
            return ops.multinomial(rows, math.prod(sample_shape), replacement=True).T.reshape(shape)
        if not self._validate_args:  # a NaN would pick the first category
            self._check(probs, probs)
        return _quantile(probs, draw((*shape, 1), dtypes.float64, probs._backend, None))

    def log_prob(self, value: Tensor) -> Tensor:
        picks, logits = self._checked(value).long(), self.logits
        if (shape := picks._array.shape) != self._batch_shape:
            # By place in the flat logits, so that the gradient is no larger than they are.
            rows = ops.arange(0, logits.numel(), logits.shape[-1], device=logits.device).view(self._batch_shape)
            inside = picks.where((picks >= 0) & (picks < logits.shape[-1]), logits.numel())
            return logits.take(rows + inside)
        if len(shape) == 1:
            return -dispatch(_PICK, logits, picks.contiguous())
        return -dispatch(_PICK, logits.reshape(-1, logits.shape[-1]), picks.reshape(-1).contiguous()).view(shape)

    def entropy(self) -> Tensor:
        return _entropy(self.logits, self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(ops.arange(self.param_shape[-1], device=self.probs.device), expand)

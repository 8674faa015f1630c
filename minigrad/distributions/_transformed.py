"""Distributions of a function of another's draws."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from .. import ops
from .._base.errors import ShapeError
from .._core import grad_mode
from .._tensor import Tensor
from . import constraints
from ._gamma import Exponential
from ._location_scale import Cauchy
from .distribution import Distribution, formula
from .independent import Independent
from .normal import LocationScale, Normal
from .transforms import AbsTransform, AffineTransform, ComposeTransform, ExpTransform, Transform
from .utils import _floats, _sum_rightmost


class TransformedDistribution(Distribution):
    """The draws of `base_distribution`, passed through one transform or a list of them."""

    has_rsample = formula(lambda self: self.base_dist.has_rsample)

    def __init__(
        self, base_distribution: Distribution, transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        if not all(isinstance(part, Transform) for part in self.transforms):
            raise ValueError("TransformedDistribution: transforms must be a Transform or a list of them")
        base, whole = base_distribution, ComposeTransform(self.transforms)
        shape, axes, needed = base.batch_shape + base.event_shape, len(base.event_shape), whole.domain.event_dim
        if len(shape) < needed:
            raise ShapeError(f"TransformedDistribution: the transforms need {needed} axes, but got shape {shape}")
        image = whole.forward_shape(shape)
        if (source := whole.inverse_shape(image)) != shape:  # a transform's parameters have a larger batch
            base = base.expand(source[: len(source) - axes])
        self.base_dist = Independent(base, needed - axes) if needed > axes else base
        kept = len(self.base_dist.batch_shape)
        super().__init__(image[:kept], image[kept:], validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        last = self.transforms[-1].codomain if self.transforms else self.base_dist.support
        extra = len(self.event_shape) - last.event_dim
        return constraints.independent(last, extra) if extra else last

    def _image(self, x: Tensor) -> Tensor:
        for part in self.transforms:
            x = part(x)
        return x

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with grad_mode(False):
            return self._image(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._image(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, axes, terms = self._checked(value), len(self.event_shape), []
        for part in reversed(self.transforms):
            x, extra = part.inv(y), axes - part.codomain.event_dim
            terms.append(_sum_rightmost(part.log_abs_det_jacobian(x, y), extra))
            y, axes = x, extra + part.domain.event_dim
        return functools.reduce(ops.sub, terms, self.base_dist.log_prob(y))

    def _oriented(self, share: Tensor) -> Tensor:
        """A share of this distribution as one of the base's, or the other way round."""
        sign = math.prod([part.sign for part in self.transforms])
        return share * sign + (1 - sign) / 2

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(ComposeTransform(self.transforms).inv(self._checked(value))))

    def icdf(self, value: Tensor) -> Tensor:
        return self._image(self.base_dist.icdf(self._oriented(value)))


class LogNormal(TransformedDistribution):
    """The exponential of a `Normal(loc, scale)`."""

    support = constraints.positive
    arg_constraints = Normal.arg_constraints
    loc, scale = formula(lambda self: self.base_dist.loc), formula(lambda self: self.base_dist.scale)
    mean = formula(lambda self: (self.loc + self.scale.square() / 2).exp())
    mode = formula(lambda self: (self.loc - self.scale.square()).exp())
    variance = formula(lambda self: self.scale.square().expm1() * self.mean.square())

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args=False), ExpTransform(), validate_args)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class Pareto(TransformedDistribution):
    """Numbers from `scale` up, which exceed x with probability `(scale / x) ** alpha`."""

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}
    support = constraints.dependent_property(lambda self: constraints.greater_than_eq(self.scale))
    mean = formula(lambda self: self.scale * self.alpha / (self.alpha - 1).clamp(min=0))
    mode = formula(lambda self: self.scale)
    variance = formula(lambda self: self.mean.square() / (self.alpha * (self.alpha - 2).clamp(min=0)))

    def __init__(self, scale: Tensor | float, alpha: Tensor | float, validate_args: bool | None = None) -> None:
        self.scale, self.alpha = _floats(scale, alpha)
        parts = [ExpTransform(), AffineTransform(0, self.scale)]
        super().__init__(Exponential(self.alpha, validate_args=False), parts, validate_args)

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 / self.alpha + 1


class Folded(TransformedDistribution):
    """The absolute value of a draw from `_whole`, which is symmetric about 0."""

    support = constraints.nonnegative
    arg_constraints = {"scale": constraints.positive}
    scale = formula(lambda self: self.base_dist.scale)
    mode = formula(lambda self: ops.zeros_like(self.scale))
    _whole: type[LocationScale]

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(self._whole(0, scale, validate_args=False), AbsTransform(), validate_args)

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.base_dist.log_prob(self._checked(value)) + math.log(2)).where(value >= 0, -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return (2 * self.base_dist.cdf(self._checked(value)) - 1).clamp(min=0)

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((value + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(Folded):
    """The absolute value of a `Normal(0, scale)`."""

    _whole = Normal
    mean = formula(lambda self: self.scale * math.sqrt(2 / math.pi))
    variance = formula(lambda self: self.scale.square() * (1 - 2 / math.pi))


class HalfCauchy(Folded):
    """The absolute value of a `Cauchy(0, scale)`."""

    _whole = Cauchy
    mean = variance = formula(lambda self: self.base_dist.variance)  # both are infinite

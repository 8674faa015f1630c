"""Maps between random variables, with their inverses and the logarithms of their Jacobians' determinants."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any

from .. import linalg, ops
from .._base import dtypes
from .._base.errors import ShapeError
from .._tensor import Size, Tensor
from . import constraints
from .constraints import Constraint
from .utils import _softplus, _sum_rightmost

__all__ = [
    "AbsTransform", "AffineTransform", "ComposeTransform", "ExpTransform", "IndependentTransform",
    "LowerCholeskyTransform", "PositiveDefiniteTransform", "PowerTransform", "ReshapeTransform", "SigmoidTransform",
    "SoftmaxTransform", "SoftplusTransform", "StickBreakingTransform", "TanhTransform", "Transform",
    "identity_transform",
]  # fmt: skip


class Transform:
    """Subclass this: set `domain`, `codomain` and `bijective`, and define `_call`, `_inverse` and the Jacobian.

    With `cache_size=1` it remembers its last pair, so that inverting a result gives the very argument.
    """

    bijective = False
    domain: Constraint
    codomain: Constraint
    sign: Any  # of the slope, if it maps single numbers and is monotonic

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size must be 0 or 1, got {cache_size}")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = None, None
        super().__init__()  # a flow's layers are Modules too

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        if x is not self._cached_x_y[0]:
            self._cached_x_y = x, self._call(x)
        return self._cached_x_y[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        if y is not self._cached_x_y[1]:
            self._cached_x_y = self._inverse(y), y
        return self._cached_x_y[0]

    def _call(self, x: Tensor, /) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _call(self, x)")

    def _inverse(self, y: Tensor, /) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """`log |det dy/dx|` for each event, where `y` is the image of `x`."""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian")

    @property
    def inv(self) -> Transform:
        """The inverse map."""
        return _InverseTransform(self)

    @property
    def event_dim(self) -> int:
        """How many of the last axes it maps together."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError(f"{type(self).__name__}: its domain and codomain each have their own event_dim")
        return self.domain.event_dim

    def with_cache(self, cache_size: int = 1) -> Transform:
        """The same map with this `cache_size`."""
        if cache_size == self._cache_size:
            return self
        new = copy.copy(self)
        new._cache_size, new._cached_x_y = cache_size, (None, None)
        return new

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape of the result for an argument of this shape."""
        return shape

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """The same for the inverse."""
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _same(a: Any, b: Any) -> bool:
    if a is b or not (isinstance(a, Tensor) or isinstance(b, Tensor)):
        return a is b or a == b
    return bool((a == b).all())


class _ByValue(Transform):
    """One that equals another of its class with the same `_fields`. Most are rising maps of real numbers."""

    bijective = True
    sign: Any = 1
    domain: Constraint = constraints.real
    codomain: Constraint = constraints.real
    _fields: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(_same(getattr(self, x), getattr(other, x)) for x in self._fields)

    def __hash__(self) -> int:
        return hash(type(self))

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return ops.broadcast_shapes(shape, *[getattr(getattr(self, name), "shape", ()) for name in self._fields])

    inverse_shape = forward_shape


class _InverseTransform(_ByValue):
    _fields = ("_inv",)

    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self._inv, self.bijective = transform, transform.bijective
        self.domain, self.codomain = transform.codomain, transform.domain

    @property
    def sign(self) -> Any:
        return self._inv.sign

    @property
    def inv(self) -> Transform:
        return self._inv

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._inv.with_cache(cache_size).inv

    def _call(self, x: Tensor) -> Tensor:
        return self._inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._inv.forward_shape(shape)


def _widened(constraint: Constraint, axes: int) -> Constraint:
    return constraints.independent(constraint, axes) if axes else constraint


class ComposeTransform(_ByValue):
    """Several maps, one after another."""

    _fields = ("parts",)

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__()
        self.parts = [part.with_cache(cache_size) if cache_size else part for part in parts]
        self.bijective = all(part.bijective for part in parts)
        needed = change = 0  # the axes that an event needs at first, and how many the parts so far have added
        for part in parts:
            needed = max(needed, part.domain.event_dim - change)
            change += part.codomain.event_dim - part.domain.event_dim
        if parts:
            self.domain = _widened(parts[0].domain, needed - parts[0].domain.event_dim)
            self.codomain = _widened(parts[-1].codomain, needed + change - parts[-1].codomain.event_dim)

    @property
    def sign(self) -> Any:
        return math.prod([part.sign for part in self.parts])

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform([part.with_cache(cache_size) for part in self.parts])

    def _call(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda x, part: part(x), self.parts, x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms, axes = [], self.domain.event_dim
        for place, part in enumerate(self.parts, 1):
            image = y if place == len(self.parts) else part(x)
            terms.append(_sum_rightmost(part.log_abs_det_jacobian(x, image), axes - part.domain.event_dim))
            x, axes = image, axes + part.codomain.event_dim - part.domain.event_dim
        return sum(terms[1:], terms[0]) if terms else ops.zeros_like(x)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return functools.reduce(lambda shape, part: part.forward_shape(shape), self.parts, shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return functools.reduce(lambda shape, part: part.inverse_shape(shape), reversed(self.parts), shape)


identity_transform = ComposeTransform([])


class IndependentTransform(ComposeTransform):
    """Makes the last batch axes of another map part of its event, so that the Jacobian sums over them."""

    _fields = ("parts", "reinterpreted_batch_ndims")  # type: ignore[assignment]

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__([base_transform], cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = self.parts[0], reinterpreted_batch_ndims
        self.domain, self.codomain = (_widened(x, reinterpreted_batch_ndims) for x in (self.domain, self.codomain))

    @property
    def inv(self) -> Transform:
        return IndependentTransform(self.base_transform.inv, self.reinterpreted_batch_ndims)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return IndependentTransform(self.base_transform.with_cache(cache_size), self.reinterpreted_batch_ndims)


class ReshapeTransform(_ByValue):
    """Gives the last axes, of `in_shape`, the shape `out_shape`."""

    _fields = ("in_shape", "out_shape")

    def __init__(self, in_shape: Sequence[int], out_shape: Sequence[int], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if self.in_shape.numel() != self.out_shape.numel():
            raise ShapeError(f"ReshapeTransform: shapes {self.in_shape} and {self.out_shape} differ in size")
        self.domain, self.codomain = (_widened(constraints.real, len(shape)) for shape in (in_shape, out_shape))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(x.shape[: x.ndim - len(self.in_shape)])

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return _replace_end(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return _replace_end(shape, self.out_shape, self.in_shape)


def _replace_end(shape: Sequence[int], old: Size, new: Size) -> Size:
    if tuple(shape[(kept := len(shape) - len(old)) :]) != old:
        raise ShapeError(f"ReshapeTransform: shape {tuple(shape)} does not end with {old}")
    return Size(shape[:kept]) + new


class AffineTransform(_ByValue):
    """`loc + scale * x`."""

    _fields = ("loc", "scale")

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = _widened(constraints.real, event_dim)

    @property
    def sign(self) -> Any:
        return self.scale.sign() if isinstance(self.scale, Tensor) else (self.scale > 0) - (self.scale < 0)

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        scale = self.scale if isinstance(self.scale, Tensor) else x.new_full((), self.scale)
        return _sum_rightmost(scale.abs().log().expand(self.forward_shape(x.shape)), self.event_dim)


class ExpTransform(_ByValue):
    """`exp(x)`."""

    codomain = constraints.positive
    _call, _inverse = staticmethod(ops.exp), staticmethod(ops.log)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class PowerTransform(_ByValue):
    """`x ** exponent`, for x above 0."""

    domain = codomain = constraints.positive
    _fields = ("exponent",)

    def __init__(self, exponent: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.exponent = exponent
        self.sign = exponent.sign() if isinstance(exponent, Tensor) else (exponent > 0) - (exponent < 0)

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y / x * self.exponent).abs().log()


def _inside_unit(x: Tensor) -> Tensor:
    info = dtypes.finfo(x.dtype)
    return x.clamp(info.tiny, 1 - info.eps)


class SigmoidTransform(_ByValue):
    """`sigmoid(x)`, which never quite reaches 0 or 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside_unit(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -(_softplus(x) + _softplus(-x))


class SoftplusTransform(_ByValue):
    """`log(1 + exp(x))`."""

    codomain = constraints.positive
    _call = staticmethod(_softplus)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -_softplus(-x)


class TanhTransform(_ByValue):
    """`tanh(x)`. Give it `cache_size=1`, since a result that has rounded to 1 has no finite inverse."""

    codomain = constraints.interval(-1, 1)
    _call, _inverse = staticmethod(ops.tanh), staticmethod(ops.atanh)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (math.log(2) - ops.logaddexp(x, -x)) * 2


class AbsTransform(_ByValue):
    """`abs(x)`."""

    bijective, codomain = False, constraints.positive
    _call = staticmethod(ops.abs)

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class SoftmaxTransform(_ByValue):
    """Softmax along the last axis."""

    bijective, domain, codomain = False, constraints.real_vector, constraints.simplex
    _inverse = staticmethod(ops.log)

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)


class StickBreakingTransform(_ByValue):
    """From n numbers to n + 1 shares: each says how much to take of what is left. Zeros give equal shares."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _offsets(self, x: Tensor) -> Tensor:
        return ops.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()

    def _call(self, x: Tensor) -> Tensor:
        x, none = x - self._offsets(x), x.new_zeros((*x.shape[:-1], 1))
        taken, left = ops.cat([_softplus(-x), none], -1), ops.cat([none, _softplus(x).cumsum(-1)], -1)
        return (-(taken + left)).exp()

    def _inverse(self, y: Tensor) -> Tensor:
        left = y.flip(-1).cumsum(-1).flip(-1)[..., 1:].clamp(min=dtypes.finfo(y.dtype).tiny)
        return y[..., :-1].log() - left.log() + self._offsets(left)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y[..., :-1].log() - _softplus(x - self._offsets(x))).sum(-1)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size((*shape[:-1], shape[-1] - 1))


class LowerCholeskyTransform(_ByValue):
    """The lower triangle of a matrix, with its diagonal exponentiated."""

    bijective, domain, codomain = False, constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(LowerCholeskyTransform):
    """The matrix whose Cholesky factor `LowerCholeskyTransform` gives."""

    codomain = constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        return (factor := super()._call(x)) @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return super()._inverse(linalg.cholesky(y))

"""The ranges of parameters and of values. They are checked, and `transform_to` maps all numbers into them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import linalg
from .._base import dtypes
from .._tensor import Tensor

__all__ = [
    "Constraint", "boolean", "dependent", "dependent_property", "greater_than", "greater_than_eq", "half_open_interval",
    "independent", "integer_interval", "interval", "is_dependent", "less_than", "lower_cholesky", "lower_triangular",
    "multinomial", "nonnegative", "nonnegative_integer", "one_hot", "positive", "positive_definite", "positive_integer",
    "positive_semidefinite", "real", "real_vector", "simplex", "square", "symmetric", "unit_interval",
]  # fmt: skip


class Constraint:
    """A set of events, each of which takes up the last `event_dim` axes. Subclass it and define `check`."""

    is_discrete = False
    event_dim = 0
    _words = ""  # what a value "must be"

    def check(self, value: Tensor) -> Tensor:
        """Whether each event is in the set."""
        raise NotImplementedError(f"{type(self).__name__} has no check")

    def __repr__(self) -> str:
        return self._words or f"{type(self).__name__}()"


def _shown(bound: Any, name: str) -> Any:
    return name if isinstance(bound, Tensor) else bound  # printing it would wait for a GPU


class _Fixed(Constraint):
    """One with no bounds to choose. It is copied and pickled as its name."""

    def __init__(self, name: str, words: str, check: Callable[[Tensor], Tensor], event_dim: int = 0) -> None:
        self._name, self._words, self._check, self.event_dim = name, words, check, event_dim
        self.is_discrete = name in ("boolean", "one_hot", "nonnegative_integer", "positive_integer")

    def check(self, value: Tensor) -> Tensor:
        return self._check(value)

    def __reduce__(self) -> str:
        return self._name


class _Dependent(Constraint):
    """Stands for a range that depends on other parameters."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, **options: Any) -> _Dependent:
        return _Dependent(**options)


class dependent_property(property, _Dependent):
    """A property that gives a constraint. Read from the class, it is `dependent`."""

    def __init__(self, fn: Any = None, **options: Any) -> None:
        super().__init__(fn)
        _Dependent.__init__(self, **options)

    def __call__(self, fn: Any) -> dependent_property:  # type: ignore[override]
        return dependent_property(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: Constraint) -> bool:
    """Whether it is `dependent`, and so cannot be checked."""
    return isinstance(constraint, _Dependent)


class independent(Constraint):
    """Makes the last batch axes of another constraint part of its event."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims
        self.is_discrete, self._words = base_constraint.is_discrete, repr(base_constraint)
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        holds, axes = self.base_constraint.check(value), self.reinterpreted_batch_ndims
        return holds.flatten(-axes).all(-1) if axes else holds


class greater_than(Constraint):
    """Numbers above a bound."""

    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound, self._words = lower_bound, f"above {_shown(lower_bound, 'its bound')}"

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class greater_than_eq(Constraint):
    """Numbers at or above a bound."""

    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound, self._words = lower_bound, f"at least {_shown(lower_bound, 'its bound')}"

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class less_than(Constraint):
    """Numbers below a bound."""

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound, self._words = upper_bound, f"below {_shown(upper_bound, 'its bound')}"

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class _Between(Constraint):
    _template = "between {} and {}"

    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound
        self._words = self._template.format(_shown(lower_bound, "low"), _shown(upper_bound, "high"))

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class interval(_Between):
    """Numbers between two bounds, with both."""


class half_open_interval(_Between):
    """Numbers between two bounds, without the upper one."""

    _template = "at least {} and below {}"

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class integer_interval(_Between):
    """Whole numbers between two bounds, with both."""

    is_discrete, _template = True, "a whole number from {} to {}"

    def check(self, value: Tensor) -> Tensor:
        if value.dtype is dtypes.int64 and type(self.upper_bound) is type(self.lower_bound) is int:
            return value.clamp(self.lower_bound, self.upper_bound) == value  # the usual case, in fewer ops
        return super().check(value) & (value.long() == value)


class multinomial(Constraint):
    """Vectors of counts, which sum to at most a bound."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: int) -> None:
        self.upper_bound, self._words = upper_bound, f"counts that sum to at most {upper_bound}"

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


def _is_simplex(x: Tensor) -> Tensor:
    slack = max(1e-6, 8 * dtypes.finfo(x.dtype).eps) if x.dtype.is_floating_point else 0
    return (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() <= slack)


def _is_square(x: Tensor) -> Tensor:
    return x.new_full(x.shape[:-2], x.shape[-2] == x.shape[-1], dtype=dtypes.bool)


def _is_symmetric(x: Tensor) -> Tensor:
    return x.isclose(x.mT, atol=1e-6).flatten(-2).all(-1) if x.shape[-2] == x.shape[-1] else _is_square(x)


def _is_lower(x: Tensor) -> Tensor:
    return (x.tril() == x).flatten(-2).all(-1)


dependent = _Dependent()
positive, nonnegative, unit_interval = greater_than(0), greater_than_eq(0), interval(0, 1)
real = _Fixed("real", "a number, not NaN", lambda x: x == x)
real_vector = independent(real, 1)
boolean = _Fixed("boolean", "0 or 1", lambda x: (x == 0) | (x == 1))
one_hot = _Fixed("one_hot", "zeros with a single 1", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), 1)
nonnegative_integer = _Fixed("nonnegative_integer", "a whole number from 0", lambda x: (x >= 0) & (x.long() == x))
positive_integer = _Fixed("positive_integer", "a whole number from 1", lambda x: (x > 0) & (x.long() == x))
simplex = _Fixed("simplex", "shares that sum to 1", _is_simplex, 1)
square = _Fixed("square", "a square matrix", _is_square, 2)
symmetric = _Fixed("symmetric", "a symmetric matrix", _is_symmetric, 2)
lower_triangular = _Fixed("lower_triangular", "lower triangular", _is_lower, 2)
lower_cholesky = _Fixed(
    "lower_cholesky", "lower triangular, with a positive diagonal",
    lambda x: _is_lower(x) & (x.diagonal(0, -2, -1) > 0).all(-1), 2,
)  # fmt: skip
positive_definite = _Fixed(
    "positive_definite", "symmetric and positive definite",
    lambda x: _is_symmetric(x) & (linalg.cholesky_ex(x.detach())[1] == 0), 2,
)  # fmt: skip
positive_semidefinite = _Fixed(
    "positive_semidefinite", "symmetric, with no negative eigenvalue",
    lambda x: _is_symmetric(x) & (linalg.eigvalsh(x.detach()) >= 0).all(-1), 2,
)  # fmt: skip

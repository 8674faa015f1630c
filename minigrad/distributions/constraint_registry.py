"""Finds a map from all numbers onto a constraint, so that a constrained parameter can be optimized freely."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._core import assume
from . import constraints, transforms
from .constraints import Constraint
from .transforms import AffineTransform, ComposeTransform, ExpTransform, Transform

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]


class ConstraintRegistry:
    """Call it with a constraint to get a transform."""

    def __init__(self) -> None:
        self._registry: dict[Any, Callable[[Any], Transform]] = {}

    def register(self, constraint: Any, factory: Any = None) -> Any:
        """Have `factory(constraint)` give the transform for a class of constraints. It can be a decorator."""
        if factory is None:
            return functools.partial(self.register, constraint)
        self._registry[constraint if isinstance(constraint, type | constraints._Fixed) else type(constraint)] = factory
        return factory

    def __call__(self, constraint: Constraint) -> Transform:
        assume("the transforms for constraints", self._registry.copy)
        factory = self._registry.get(constraint if isinstance(constraint, constraints._Fixed) else type(constraint))
        if factory is None:
            raise NotImplementedError(f"there is no transform onto what is {constraint}; add one with register")
        return factory(constraint)


def _stretched(first: Transform, loc: Any, scale: Any) -> Transform:
    is_plain = isinstance(loc, int | float) and isinstance(scale, int | float) and (loc, scale) == (0, 1)
    return first if is_plain else ComposeTransform([first, AffineTransform(loc, scale)])


def _independent(registry: ConstraintRegistry, constraint: constraints.independent) -> Transform:
    return transforms.IndependentTransform(registry(constraint.base_constraint), constraint.reinterpreted_batch_ndims)


def _between(constraint: Any) -> Transform:
    low = constraint.lower_bound
    return _stretched(transforms.SigmoidTransform(), low, constraint.upper_bound - low)


biject_to = ConstraintRegistry()  # its maps are one to one, and have Jacobians
transform_to = ConstraintRegistry()  # its maps may be simpler, and take more numbers than they need
for _registry in biject_to, transform_to:
    _registry._registry |= {
        constraints.real: lambda _: transforms.identity_transform,
        constraints.independent: functools.partial(_independent, _registry),
        constraints.greater_than: lambda c: _stretched(ExpTransform(), c.lower_bound, 1),
        constraints.greater_than_eq: lambda c: _stretched(ExpTransform(), c.lower_bound, 1),
        constraints.less_than: lambda c: _stretched(ExpTransform(), c.upper_bound, -1),
        constraints.interval: _between,
        constraints.half_open_interval: _between,
    }
biject_to.register(constraints.simplex, lambda _: transforms.StickBreakingTransform())
transform_to.register(constraints.simplex, lambda _: transforms.SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda _: transforms.LowerCholeskyTransform())
transform_to.register(constraints.positive_definite, lambda _: transforms.PositiveDefiniteTransform())
transform_to.register(constraints.positive_semidefinite, lambda _: transforms.PositiveDefiniteTransform())

"""The multivariate normal distribution."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from .. import linalg, ops
from .._base.errors import ShapeError
from .._tensor import Tensor
from . import constraints
from .distribution import Distribution, formula
from .normal import LOG_ROOT_TAU
from .utils import _floats, lazy_property


def _inverse_of_lower(factor: Tensor) -> Tensor:
    identity = ops.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
    return linalg.solve_triangular(factor, identity, upper=False)


class MultivariateNormal(Distribution):
    """Normal vectors, given by one of their covariance, its inverse, and its lower Cholesky factor."""

    has_rsample, support = True, constraints.real_vector
    arg_constraints = {
        "loc": constraints.real_vector, "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite, "scale_tril": constraints.lower_cholesky,
    }  # fmt: skip
    _unbatched = ("_factor",)
    mean = mode = formula(lambda self: self.loc)
    variance = formula(lambda self: self._factor.square().sum(-1).expand(self.loc.shape))
    scale_tril = lazy_property(lambda self: self._for_each(self._factor))
    covariance_matrix = lazy_property(lambda self: self._for_each(self._factor @ self._factor.mT))
    precision_matrix = lazy_property(lambda self: self._for_each((x := _inverse_of_lower(self._factor)).mT @ x))

    def __init__(
        self, loc: Tensor, covariance_matrix: Tensor | None = None, precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None, validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        forms = {"covariance_matrix": covariance_matrix, "precision_matrix": precision_matrix, "scale_tril": scale_tril}
        given = [(name, _floats(matrix)[0]) for name, matrix in forms.items() if matrix is not None]
        if len(given) != 1:
            raise ValueError(f"MultivariateNormal: give exactly one of {', '.join(forms)}")
        (name, matrix), (loc,) = given[0], _floats(loc)
        if not loc.ndim or matrix.shape[-2:] != loc.shape[-1:] * 2:
            raise ShapeError(f"MultivariateNormal: {name} of shape {matrix.shape} does not fit loc of {loc.shape}")
        batch = ops.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc, vars(self)[name] = loc.expand((*batch, -1)), matrix  # a shared matrix is checked and factored once
        super().__init__(batch, loc.shape[-1:], validate_args)
        vars(self)[name] = self._for_each(matrix)
        if name == "precision_matrix":  # reversed, its factor is upper triangular, and so the inverse's is lower
            self._factor = _inverse_of_lower(linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT)
        else:
            self._factor = matrix if name == "scale_tril" else linalg.cholesky(matrix)

    def _for_each(self, matrix: Tensor) -> Tensor:
        return matrix.expand(self.batch_shape + self.event_shape * 2)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = ops.randn(self._extended_shape(sample_shape), dtype=self._factor.dtype, device=self.loc.device)
        return self.loc + self._mapped(ops.matmul, noise)

    def _mapped(self, function: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
        """`function(factor, columns)` for vectors. Those that share a factor go together, so it is never repeated."""
        batch = (1,) * (x.ndim + 1 - self._factor.ndim) + self._factor.shape[:-2]
        own = [axis for axis, size in enumerate(batch) if size != 1]
        moved = x.movedim((*own, -1), tuple(range(len(own) + 1)))
        leading = moved.shape[: len(own) + 1]
        columns = moved.reshape(*leading, moved.shape[len(leading) :].numel())
        out = function(self._factor.reshape(*leading, leading[-1]).to(x.dtype), columns)
        return out.reshape(moved.shape).movedim(tuple(range(len(own) + 1)), (*own, -1))

    def _squared_distance(self, value: Tensor) -> Tensor:
        offset = value - self.loc
        offset = offset.to(ops.result_type(offset, self._factor))
        return self._mapped(functools.partial(linalg.solve_triangular, upper=False), offset).square().sum(-1)

    def _log_volume(self) -> Tensor:
        return self._factor.diagonal(0, -2, -1).log().sum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._squared_distance(self._checked(value)) / -2 - self._log_volume() - self.loc.size(-1) * LOG_ROOT_TAU

    def entropy(self) -> Tensor:
        return (self._log_volume() + self.loc.size(-1) * (0.5 + LOG_ROOT_TAU)).expand(self.batch_shape)

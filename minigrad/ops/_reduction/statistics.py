"""Covariances, integrals and slopes of samples, and other composites of the reductions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._base import dtypes
from ..._base.errors import DTypeError, ShapeError
from ..._core import is_tensor
from .._arguments import Dims, axes_of, axis_of, broadcast, integers, sizes
from .._conversion import cast, check_differentiable, widened
from .._declare import tensor_op
from .._indexing.scatter import check_index, require
from .._pointwise.elementwise import Operand, common_dtype
from .._shape.join import cat
from .reduce import accumulator, sum_to_shape

if TYPE_CHECKING:
    from ..._tensor import Tensor


class MinAndMax(NamedTuple):
    """The smallest and the largest elements."""

    min: Tensor
    max: Tensor


@tensor_op()
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> MinAndMax:
    """`amin` and `amax` together."""
    return MinAndMax(input.amin(dim, keepdim), input.amax(dim, keepdim))


def sum_to_size(input: Tensor, *shape: Any, size: Sequence[int] | None = None) -> Tensor:
    """Undo broadcasting: the sum over the axes that a shape lacks or has as 1."""
    wanted = sizes("sum_to_size", shape if size is None else [size])
    if broadcast("sum_to_size", wanted, input.shape) != input.shape:
        raise ShapeError(f"sum_to_size: {wanted} must broadcast to shape {input.shape}")
    return input if wanted == input.shape else sum_to_shape(accumulator(input, None), wanted)


@tensor_op()
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Each slice along `dim`, scaled down if need be so that its p-norm is at most `maxnorm`."""
    check_differentiable("renorm", input)
    if input.ndim < 2:
        raise ShapeError(f"renorm: expected at least two axes, got shape {input.shape}")
    if not (p > 0 and maxnorm >= 0):
        raise ValueError(f"renorm: p must be positive and maxnorm cannot be negative, got {p} and {maxnorm}")
    x, axis = widened(input), axis_of("renorm", dim, input.shape)
    norms = x.movedim(axis, 0).flatten(1).norm(p, 1).reshape(x.shape[axis], *[1] * (x.ndim - 1 - axis))
    return cast(x * (maxnorm / (norms + 1e-7)).where(norms > maxnorm, 1), input.dtype)


@tensor_op()
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariances of variables, each a row of observations. `fweights` count these, and `aweights` weigh them."""
    if input.ndim > 2:
        raise ShapeError(f"cov: expected a row of observations for each variable, got shape {input.shape}")
    if input.dtype is dtypes.bool:
        raise DTypeError("cov: not defined for bool tensors; convert with .float()")
    x = widened(input if input.ndim == 2 else input.reshape(1, -1)) * 1.0
    weights = x.real.new_ones(x.shape[1])
    if fweights is not None:
        check_index("cov", fweights)
    for given in fweights, aweights:
        if given is not None:
            if given.ndim > 1 or given.numel() != x.shape[1]:
                raise ShapeError(f"cov: expected a weight for each of {x.shape[1]} observations, got {given.shape}")
            require(given >= 0, ValueError("cov: weights cannot be negative"))
            weights = weights * cast(given, weights.dtype)
    total = weights.sum()
    centred = x - (x * weights).sum(1, True) / total
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    out = (centred * weights) @ centred.T.conj() / (total - lost).clamp(min=0)
    return cast(out.squeeze(), common_dtype(input, 1.0))


@tensor_op()
def corrcoef(input: Tensor) -> Tensor:
    """The correlations of variables, each a row of observations."""
    c = cov(widened(input))
    spread = (c.diagonal() if c.ndim else c).real.sqrt()
    out = c / (spread[:, None] if c.ndim else spread) / spread
    return cast(out if out.is_complex() else out.clamp(-1, 1), common_dtype(input, 1.0))


def _trapezoids(name: str, y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> Tensor:
    """The area under each stretch between two samples."""
    if x is not None and dx is not None:
        raise TypeError(f"{name}: give x or dx, not both")
    if y.dtype is dtypes.bool:
        raise DTypeError(f"{name}: not defined for bool tensors; convert with .float()")
    axis = axis_of(name, dim, y.shape)
    if not y.ndim or (x is not None and x.ndim == 1 and len(x) != y.shape[axis]):
        raise ShapeError(f"{name}: expected a place in x for each sample along dim {dim} of shape {y.shape}")
    before, half = (slice(None),) * axis, y * 0.5
    heights = half[*before, 1:] + half[*before, :-1]
    if x is None:
        return heights if dx is None else heights * dx
    x = x.reshape(len(x), *[1] * (y.ndim - 1 - axis)) if x.ndim == 1 else x
    return heights * x[(None,) * (y.ndim - x.ndim)].diff(dim=axis - y.ndim)


@tensor_op()
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """The integral of samples along `dim`, by the trapezoid rule. They lie at `x`, or `dx` apart, or 1 apart."""
    return _trapezoids("trapezoid", y, x, dx, dim).sum(dim % y.ndim - y.ndim)


@tensor_op()
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """`trapezoid` up to each sample but the first."""
    return _trapezoids("cumulative_trapezoid", y, x, dx, dim).cumsum(dim % y.ndim - y.ndim)


def _slopes(y: Tensor, spacing: Operand, edge_order: int) -> Tensor:
    """Along the last axis: the slope, at each sample, of the parabola through it and its two nearest neighbours."""
    gaps = spacing.diff() if is_tensor(spacing) else y.real.new_full((y.shape[-1] - 1,), spacing)
    chords = y.diff() / gaps
    bends = chords.diff() / (gaps[1:] + gaps[:-1])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * gaps[:1], last + bends[..., -1:] * gaps[-1:]
    return cat([first, chords[..., :-1] + bends * gaps[:-1], last], -1)


@tensor_op()
def gradient(input: Tensor, *, spacing: Any = 1, dim: Dims = None, edge_order: int = 1) -> tuple[Tensor, ...]:
    """The derivative of samples along each of `dim`, by central differences.

    `spacing` is one number, or for each dim a number or a vector of coordinates.
    """
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order must be 1 or 2, got {edge_order}")
    axes_of("gradient", dim, input.shape)
    dims = range(input.ndim) if dim is None else integers("gradient", [dim])
    spacings = spacing if isinstance(spacing, Sequence) else [spacing] * len(dims)
    if len(spacings) != len(dims):
        raise ShapeError(f"gradient: expected a spacing for each of {len(dims)} dims, got {len(spacings)}")
    found = []
    for axis, places in zip(dims, spacings):
        places = places.item() if is_tensor(places) and not places.ndim else places
        if not input.ndim or input.shape[axis] <= edge_order:
            raise ShapeError(f"gradient: dim {axis} of shape {input.shape} needs more than {edge_order} samples")
        if is_tensor(places) and places.shape != (input.shape[axis],):
            raise ShapeError(f"gradient: coordinates of shape {places.shape} do not fit dim {axis} of {input.shape}")
        slopes = _slopes((widened(input) * 1.0).movedim(axis, -1), places, edge_order)
        found.append(cast(slopes.movedim(-1, axis), common_dtype(input, places, 1.0)))
    return tuple(found)

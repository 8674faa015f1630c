"""Draws from other distributions, as composites of the uniform and normal ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from ..._base import dtypes
from ..._base.errors import ShapeError
from ..._core import is_tensor, modes
from ..._core.op import leading_devices
from .._arguments import broadcast
from .._conversion import check_floating
from .._creation import TensorOptions, finished, like
from .._declare import tensor_op
from .._indexing.scatter import require
from .._pointwise.elementwise import common_dtype
from .._sort import searchsorted
from .draw import Generator, NormalDraw, default_generator, draw, fill_in_parts_, randint, randn

if TYPE_CHECKING:
    from ..._tensor import Tensor


def get_rng_state() -> Tensor:
    """The state of the default generator, which serves all devices."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Go on from a `get_rng_state`."""
    default_generator.set_state(new_state)


def initial_seed() -> int:
    """The seed of the default generator."""
    return default_generator.initial_seed()


def seed() -> int:
    """Seed the default generator unpredictably, and return the seed."""
    return default_generator.seed()


def _uniform(x: Tensor, generator: Generator | None) -> Tensor:
    return draw(x.shape, dtypes.float64, x._backend, generator)


def drawn_with(out: Tensor, *parameters: Any) -> Tensor:
    """A draw that, as in PyTorch, requires grad if a parameter does, and gives it a gradient of zero."""
    for x in parameters:
        if modes.grad_enabled and is_tensor(x) and x.requires_grad and out.dtype.is_floating_point:
            out = out.where(out.new_ones((), dtype=dtypes.bool), x.to(out))
    return out


@tensor_op()
def randint_like(
    input: Tensor,
    low: Any = None,
    high: Any = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[TensorOptions],
) -> Tensor:
    """`randint` with the shape, dtype and device of `input`."""
    return randint(low, high, input.shape, generator=generator, **like(input, options))


def random_(
    input: Tensor, low: int | None = None, to: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Fill with uniform integers in [low, to), or [0, to). With no bound, from all that the dtype holds above 0."""
    if low is None and to is None:
        if input.dtype.is_floating_point:
            to = int(2 / dtypes.finfo(input.dtype).eps) + 1
        else:
            to = 2 if input.dtype is dtypes.bool else min(dtypes.iinfo(input.dtype).max + 1, (1 << 63) - 1)
    return input.copy_(randint_like(input, low, to, generator=generator))


def _fill_with_quantiles_(input: Tensor, generator: Generator | None, quantile: Callable[[Tensor], Tensor]) -> Tensor:
    return fill_in_parts_(input, lambda shape: quantile(draw(shape, dtypes.float64, input._backend, generator)))


def exponential_(input: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill with exponential numbers of rate `lambd`."""
    check_floating("exponential_", input)
    if not lambd > 0:
        raise ValueError(f"exponential_: lambd must be positive, got {lambd}")
    least = dtypes.finfo(input.dtype).tiny * dtypes.finfo(input.dtype).eps  # never 0, whose logarithm is often taken
    return _fill_with_quantiles_(input, generator, lambda u: ((-u).log1p() / -lambd).clamp(min=least))


def cauchy_(input: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill with Cauchy numbers, half of which lie within `sigma` of `median`."""
    check_floating("cauchy_", input)
    if not sigma > 0:
        raise ValueError(f"cauchy_: sigma must be positive, got {sigma}")
    return _fill_with_quantiles_(input, generator, lambda u: ((u - 0.5) * math.pi).tan() * sigma + median)


def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of the first trial to succeed, counting from 1, if each does with probability `p`."""
    if not 0 < p < 1:
        raise ValueError(f"geometric_: p must be above 0 and below 1, got {p}")
    return _fill_with_quantiles_(input, generator, lambda u: ((-u).log1p() / math.log1p(-p)).floor() + 1)


def log_normal_(input: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None) -> Tensor:
    """Fill with numbers whose logarithms are normal, with this mean and deviation."""
    check_floating("log_normal_", input)
    if not std > 0:
        raise ValueError(f"log_normal_: std must be positive, got {std}")
    dtype = dtypes.promote_types(input.dtype, dtypes.float32)
    return fill_in_parts_(
        input, lambda shape: (draw(shape, dtype, input._backend, generator, NormalDraw) * std + mean).exp()
    )


def normal(
    mean: Tensor | float = 0.0, std: Tensor | float = 1.0, size: Sequence[int] | None = None, *,
    generator: Generator | None = None, **options: Unpack[TensorOptions],
) -> Tensor:  # fmt: skip
    """Normal numbers: of the shape that tensor arguments broadcast to, or of `size`. Their gradients are zero."""
    tensors = [x for x in (mean, std) if is_tensor(x)]
    if bool(tensors) == (size is not None):
        raise TypeError("normal: give either a tensor as mean or std, or two numbers and a size")
    error = ValueError("normal: std cannot be negative or NaN")
    if is_tensor(std):
        require(std >= 0, error)
    elif not std >= 0:
        raise error
    if tensors:
        size = broadcast("normal", *[x.shape for x in tensors])
        options = {"dtype": common_dtype(*tensors), "device": leading_devices(tensors)[0], **options}
    noise = randn(size, generator=generator, **options).detach()
    return drawn_with(finished((noise * std + mean).detach().to(noise.dtype), options), mean, std)


@tensor_op()
def bernoulli(input: Tensor, p: Tensor | float | None = None, *, generator: Generator | None = None) -> Tensor:
    """Ones and zeros like `input`. The chance of a one is `p`, or else the element of `input`."""
    chance = input if p is None else p
    error = ValueError("bernoulli: each probability must be between 0 and 1")
    if is_tensor(chance):
        require((chance >= 0) & (chance <= 1), error)
        chance = chance.expand(input.shape) if chance.ndim else chance
    elif not 0 <= chance <= 1:
        raise error
    return drawn_with((_uniform(input, generator) < chance).to(input.dtype), input)


def bernoulli_(input: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with ones and zeros. The chance of a one is `p`."""
    if is_tensor(p):
        return input.copy_(bernoulli(input, p, generator=generator))
    return fill_in_parts_(input, lambda shape: bernoulli(input.new_empty(()).expand(shape), p, generator=generator))


@tensor_op()
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Indices drawn from a vector of weights, or from each row of a matrix. The weights need not sum to 1."""
    check_floating("multinomial", input)
    if input.ndim not in (1, 2) or not input.shape[-1]:
        raise ShapeError(f"multinomial: expected a vector or a matrix of weights, got shape {input.shape}")
    if num_samples < 1 or (not replacement and num_samples > input.shape[-1]):
        raise ShapeError(
            f"multinomial: cannot draw {num_samples} of {input.shape[-1]} categories; "
            "draw at least one, and pass replacement=True to draw more than there are"
        )
    weights = input.detach().double()
    running = weights.cumsum(-1)
    total = running[..., -1:]
    error = ValueError("multinomial: the weights must be finite and not negative, and each row needs one above 0")
    require((weights >= 0) & (total > 0) & (total < math.inf), error)
    if not replacement and num_samples > 1:  # a race, in which each category arrives at a rate of its weight
        return (weights / -_uniform(weights, generator).log()).topk(num_samples).indices
    points = draw((*input.shape[:-1], num_samples), dtypes.float64, input._backend, generator)
    if num_samples == 1:  # one pass is quicker than a search
        return (running / total <= points).sum(-1, keepdim=True)
    return searchsorted(running / total, points, right=True)

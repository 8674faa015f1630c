"""Poisson, binomial and gamma draws. They take a varying number of tries, so NumPy makes them, on the host.

Its seed is one draw from our generator. So every device gets the same numbers, and a GPU waits for them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._base import dtypes
from ..._core import OUT, Batched, Grads, Inputs, Needs, Op, dispatch
from ...backends._devices import CPU
from ...backends._interface import Array, Backend
from .._conversion import check_floating
from .._declare import tensor_op
from .._rules import all_batched, any_leading_axes
from .._shape.arrange import broadcast_tensors
from .._shape.join import stack
from .draw import Generator, draw
from .sampling import drawn_with

if TYPE_CHECKING:
    from ..._tensor import Tensor

_NODES, _DEPTH, _CHUNK = 32, 25.0, 2048  # of the quadrature, which ends where its integrand is exp(-_DEPTH)


class SeededDraw(Op):
    """(float64 parameters of one shape, a seed): what `method(rng, *parameters)` gives, as float64."""

    differentiable = 0

    def __init__(self, name: str, method: Callable[..., Any], rule: str) -> None:
        self.name, self.method, self.rule = name, method, rule

    def forward(self, backend: Backend, *arrays: Array) -> Array:
        try:
            return np.asarray(self.method(np.random.default_rng(int(arrays[-1])), *arrays[:-1]), np.float64)
        except ValueError:
            raise ValueError(f"{self.name}: {self.rule}") from None

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        samples = list(zip(*all_batched(inputs, batched)))
        return stack([dispatch(self, *sample) for sample in samples]) if samples else inputs[0].clone()

    def of(self, generator: Generator | None, *parameters: Tensor) -> Tensor:
        """Float64 draws on the parameters' device."""
        seed = draw((), dtypes.int64, CPU, generator)
        return dispatch(self, *[x.cpu().double() for x in parameters], seed).to(parameters[0].device)


class LogGammaDraw(SeededDraw):
    """Its derivative is that of the quantile at which the draw lies."""

    differentiable = 1
    reads = ((0, OUT), ())

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return grad * dispatch(QuantileSlope(), inputs[0], inputs[0].digamma(), out), None

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        return self.vjp(tangents[0], inputs, out, ())[0]


class QuantileSlope(Op):
    """(a, digamma(a), y): how the logarithm y of a gamma variable moves with its shape a, at a fixed quantile.

    That is the integral of `(t - digamma(a)) p(t) / p(y)` from y outwards, with p the density of y.
    """

    name = "the gradient of a gamma draw"
    batch = any_leading_axes

    def forward(self, backend: Backend, *arrays: Array) -> Array:
        out, (shapes, means, draws) = np.empty(arrays[0].size), (x.reshape(-1, 1) for x in arrays)
        nodes, weights = _legendre_rule()
        for start in range(0, len(out), _CHUNK):
            a, mean, y = (x[start : start + _CHUNK] for x in (shapes, means, draws))
            # With v = t - log(a), log p(t) falls as a * (exp(v) - 1 - v). These bound the v at which that is a * k.
            v = y - np.log(a)
            k = np.expm1(v) - v + _DEPTH / a
            reach = k + np.sqrt(2 * k)
            length = np.where(y > mean, np.log1p(reach), np.expm1(-reach) - k) - v
            u = length * nodes
            terms = (y - mean + u) * np.exp(a * u - (np.exp(y + u) - np.exp(y)))
            out[start : start + _CHUNK] = (terms * weights).sum(1) * length[:, 0]
        return out.reshape(arrays[0].shape)


@functools.cache
def _legendre_rule() -> tuple[Array, Array]:
    """The nodes and weights of Gauss's quadrature on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return (nodes + 1) / 2, weights / 2


def _log_gamma(rng: Any, shape: Any) -> Any:
    if not (shape > 0).all():
        raise ValueError
    return np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(shape.shape) / shape


def _binomial(rng: Any, count: Any, prob: Any) -> Any:
    if ((whole := count.astype(np.int64)) != count).any():
        raise ValueError
    return rng.binomial(whole, prob)


_LOG_GAMMA = LogGammaDraw("gamma", _log_gamma, "each concentration must be above 0")
_POISSON = SeededDraw("poisson", lambda rng, rate: rng.poisson(rate), "each rate must be between 0 and 9e18")
_BINOMIAL = SeededDraw("binomial", _binomial, "counts must be whole and not negative, and probabilities in [0, 1]")


def log_gamma_draws(concentration: Tensor) -> Tensor:
    """The logarithms of gamma draws of rate 1, in float64. The draws themselves underflow at a small concentration."""
    return _LOG_GAMMA.of(None, concentration)


@tensor_op()
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Counts of events that come at these rates, in the dtype of `input`. It waits for a GPU."""
    check_floating("poisson", input)
    return drawn_with(_POISSON.of(generator, input.detach()).to(input.dtype), input)


@tensor_op()
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The successes in `count` trials of probability `prob`, in the dtype of `count`. It waits for a GPU."""
    check_floating("binomial", count)
    return _BINOMIAL.of(generator, *broadcast_tensors(count.detach(), prob.detach())).to(count.dtype)

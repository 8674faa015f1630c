"""Helpers for writing distributions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import ops
from .._base import dtypes
from .._core import grad_mode
from .._tensor import Tensor

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]

euler_constant = 0.5772156649015329


class lazy_property:
    """A property that is kept. It records gradients even if it is first read under no_grad."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        self.wrapped, self.__doc__ = wrapped, wrapped.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        with grad_mode(True):
            value = vars(instance)[self.name] = self.wrapped(instance)
        return value


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Tensors and numbers as tensors of one shape. Numbers take the dtype and device of the first tensor."""
    tensors = [x for x in values if isinstance(x, Tensor)]
    if len(tensors) < len(values):
        dtype = next((x.dtype for x in tensors if x.dtype.is_floating_point), dtypes.get_default_dtype())
        device = tensors[0].device if tensors else None
        tensors = [x if isinstance(x, Tensor) else ops.tensor(x, dtype=dtype, device=device) for x in values]
    return tuple(tensors) if len({x._array.shape for x in tensors}) == 1 else ops.broadcast_tensors(*tensors)


def _floats(*values: Any) -> tuple[Tensor, ...]:
    """`broadcast_all`, with integer tensors as floats."""
    if len(values) == 1 and isinstance(values[0], Tensor) and values[0].dtype.is_floating_point:
        return values
    tensors = broadcast_all(*values)
    floating = [x.dtype for x in tensors if x.dtype.is_floating_point]
    if len(floating) == len(tensors):
        return tensors
    dtype = floating[0] if floating else dtypes.get_default_dtype()
    return tuple([x if x.dtype.is_floating_point else x.to(dtype) for x in tensors])


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities kept from 0 and 1, so that their logarithms and gradients are finite."""
    eps = dtypes.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The probabilities of unnormalised log-probabilities along the last axis, or with `is_binary` of log-odds."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Finite log-probabilities, or with `is_binary` log-odds."""
    return ops.logit(clamp_probs(probs)) if is_binary else clamp_probs(probs).log()


def _softplus(x: Tensor) -> Tensor:
    return ops.logaddexp(x, x.new_zeros(()))


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value


def _standard_normal(shape: Sequence[int], dtype: dtypes.dtype, device: Any) -> Tensor:
    return ops.randn(shape, dtype=dtype, device=device)


def _open_uniform(shape: Sequence[int], like: Tensor) -> Tensor:
    """Float64 draws from (0, 1), so that the tails made from them are long and finite."""
    return ops.rand(shape, dtype=dtypes.float64, device=like.device).clamp(min=2.0**-54)

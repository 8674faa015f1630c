"""Working on all of a model's parameters at once."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from ..._base.caller import warn
from ..._base.errors import ShapeError
from ..._core import is_tensor, modes
from ..._core.modes import set_mode
from ..._tensor import Tensor
from ...autograd import no_grad
from ...ops import cat, zeros
from ...ops._random.draw import Generator, default_generator
from ...ops._updates import clip_, joint_norm
from .._module import Module

M = TypeVar("M", bound=Module)


def _gradients(name: str, parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    if inspect.isgenerator(parameters) and inspect.getgeneratorstate(parameters) == inspect.GEN_CLOSED:
        raise ValueError(f"{name}: the generator of parameters is used up, so nothing would be clipped; use a list")
    listed = [parameters] if is_tensor(parameters) else list(parameters)
    if not listed and isinstance(parameters, Iterator):
        warn(f"{name}: the iterator of parameters is empty or used up, so nothing is clipped; keep them in a list")
    return [x.grad for x in dict.fromkeys(listed) if x.grad is not None]


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:  # fmt: skip
    """Scale the gradients, taken as one vector, down to `max_norm` if they are longer. Returns their norm before."""
    grads, order = _gradients("clip_grad_norm_", parameters), float(norm_type)
    if not grads:
        return zeros(())
    total, shrunken = joint_norm(grads, order)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"clip_grad_norm_: the gradients' norm is non-finite ({total.item()}); none was changed")
    clip_(grads, total, shrunken, float(max_norm))  # always, since asking would wait for a GPU
    return total


@no_grad()
def get_total_norm(
    tensors: Tensor | Iterable[Tensor], norm_type: float = 2.0, error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:  # fmt: skip
    """The norm of the tensors, taken as one vector."""
    listed = [tensors] if is_tensor(tensors) else list(tensors)
    total = joint_norm(listed, float(norm_type))[0] if listed else zeros(())
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"get_total_norm: the norm is non-finite ({total.item()})")
    return total


@no_grad()
def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """The second half of `clip_grad_norm_`, given the gradients' norm."""
    factor = (float(max_norm) / (total_norm + 1e-6)).clamp(max=1)
    for grad in _gradients("clip_grads_with_norm_", parameters):
        grad.mul_(factor.to(grad.device))


@no_grad()
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    """Bring each element of the gradients within `clip_value` of zero."""
    for grad in _gradients("clip_grad_value_", parameters):
        grad.clamp_(-float(clip_value), float(clip_value))


def skip_init(module_cls: type[M], *args: Any, **kwargs: Any) -> M:
    """A module whose values are to be filled in afterwards. As in PyTorch, making it uses up no random numbers."""
    if not (isinstance(module_cls, type) and issubclass(module_cls, Module)):
        raise TypeError(f"skip_init: expected a subclass of Module, got {module_cls!r}")
    with set_mode("streams", {**modes.streams, default_generator: Generator()}):
        return module_cls(*args, **kwargs)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters, flattened and joined."""
    return cat([x.flatten() for x in parameters])


@no_grad()
def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copy a vector from `parameters_to_vector` back into the parameters."""
    listed = list(parameters)
    sizes = [x.numel() for x in listed]
    if vec.shape != (sum(sizes),):
        raise ShapeError(f"vector_to_parameters: the parameters need a vector of {sum(sizes)}, got shape {vec.shape}")
    for x, values in zip(listed, vec.split(sizes)):
        x.copy_(values.reshape(x.shape))

"""Working on all of a model's parameters at once."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator

from ..._base.caller import warn
from ..._base.errors import ShapeError
from ..._core import is_tensor
from ..._tensor import Tensor
from ...autograd import no_grad
from ...ops import cat, zeros
from ...ops._updates import clip_, joint_norm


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
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    """Bring each element of the gradients within `clip_value` of zero."""
    for grad in _gradients("clip_grad_value_", parameters):
        grad.clamp_(-float(clip_value), float(clip_value))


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

"""The `out=` keyword, for every op: the plain op, and then a write of its result."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from .._base import dtypes
from .._base.caller import warn
from .._base.errors import DeviceError, DTypeError, GradientError, ShapeError
from .._core import is_tensor, modes
from ._resize import is_part_of_another, resize_

if TYPE_CHECKING:
    from .._tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])
_GIVE_INDICES = {"argmax", "argmin", "argsort", "argwhere", "bucketize", "multinomial", "nonzero", "searchsorted"}


def _check_target(name: str, target: Tensor, result: Tensor, holds_indices: bool) -> None:
    if modes.grad_enabled and (result.requires_grad or target.requires_grad):
        raise GradientError(f"{name}: out= records no gradient, yet a tensor requires one; drop it, or use no_grad")
    if result.dtype._kind > target.dtype._kind or (holds_indices and target.dtype is not result.dtype):
        raise DTypeError(f"{name}: a result of {result.dtype} cannot be stored in an `out` of {target.dtype}")
    if result.device != target.device:
        raise DeviceError(f"{name}: the result is on {result.device} but `out` is on {target.device}; move it there")
    leaves = target.shape != result.shape and (result.numel() > target.numel() or not target.is_contiguous())
    if leaves and target._view and is_part_of_another(target) and target._view.base.numel():
        raise ShapeError(
            f"{name}: `out` is a view of shape {target.shape}, and resized to {result.shape} it would cover other "
            "memory; give it the result's shape"
        )


def call_into(function: Callable[..., Any], out: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call an op, and store what it gives in `out`: a tensor, or one for each result."""
    if out is None:
        return function(*args, **kwargs)
    name, targets = function.__name__, out if isinstance(out, tuple | list) else [out]
    if not all(map(is_tensor, targets)):
        raise TypeError(f"{name}: out must be a Tensor, or a tuple of them; got {type(out).__name__}")
    parameters, as_leaf = getattr(function, "__annotations__", {}), kwargs.pop("requires_grad", False)
    if is_tensor(out):  # what makes a tensor, or accumulates in a dtype, follows `out`
        if "options" in parameters:
            kwargs = {"device": out.device, **kwargs}
        if ("options" in parameters or "dtype" in parameters) and "norm" not in name:
            kwargs["dtype"] = kwargs.get("dtype") or out.dtype
    found = function(*args, **kwargs)
    results = found if isinstance(found, tuple) else [found]
    if len(results) != len(targets) or not all(map(is_tensor, results)):
        raise TypeError(f"{name}: out must hold a Tensor for each of {len(results)} results, not {len(targets)}")
    for place, (target, result) in enumerate(zip(targets, results)):
        _check_target(name, target, result, result.dtype is dtypes.int64 and (place > 0 or name in _GIVE_INDICES))
    for target, result in zip(targets, results):
        if target.numel() and target.shape != result.shape:
            warn(f"{name}: `out` of shape {target.shape} was resized to {result.shape}")
        resize_(target, result.shape).copy_(result)
    if isinstance(found, tuple):
        return getattr(found, "_make", tuple)(targets)
    return targets[0].requires_grad_() if as_leaf else targets[0]


_WITH_OUT: dict[Callable[..., Any], Any] = {}  # so that each op has one such form, whichever module offers it


def with_out(function: F) -> F:
    """The top-level form of an op that is no `tensor_op`. Methods and operators keep calling the bare one."""

    def general(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        return function(*args, **kwargs) if out is None else call_into(function, out, args, kwargs)

    def unary(input: Any, *, out: Any = None) -> Any:  # without stars, the extra call costs a third as much
        return function(input) if out is None else call_into(function, out, [input], {})

    op = functools.wraps(function)(unary if [*function.__annotations__] == ["input", "return"] else general)
    op.__module__ = "minigrad"  # where pickle finds it
    return _WITH_OUT.setdefault(function, op)

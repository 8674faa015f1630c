"""The `out=` keyword, for every op: the plain op, and then a write of its result. Also the `resize_` that it needs."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from .._base import dtypes
from .._base.errors import DeviceError, DTypeError, GradientError, ShapeError
from .._core import graph_break, is_tensor, modes
from ._arguments import sizes

if TYPE_CHECKING:
    from .._tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])
_GIVE_INDICES = {"argmax", "argmin", "argsort", "argwhere", "bucketize", "multinomial", "nonzero", "searchsorted"}


def resize_(input: Tensor, *shape: Any, size: Sequence[int] | None = None) -> Tensor:
    """Give a tensor another shape. It then holds, row by row, what lies in memory from its first element on.

    If that memory is too short it moves, and the new elements are arbitrary.
    """
    wanted = sizes("resize_", shape if size is None else [size])
    if wanted == input.shape:
        return input
    if input.requires_grad:
        raise GradientError("resize_: a tensor that requires grad cannot be resized; use reshape, or detach() it")
    graph_break("resize_, or an out= of another shape", "give the tensor its shape beforehand")
    length = math.prod(wanted)
    try:
        flat = input.as_strided([length], [1])
    except ShapeError:
        old = input.permute(sorted(range(input.ndim), key=input.stride, reverse=True)).flatten()[:length]
        flat = input.new_empty(length)
        flat[: len(old)] = old
    input.data = flat.view(wanted)
    return input


def resize_as_(input: Tensor, the_template: Tensor) -> Tensor:
    """`resize_` to the shape of another tensor."""
    return resize_(input, the_template.shape)


def _check_target(name: str, target: Tensor, result: Tensor, holds_indices: bool) -> None:
    if modes.grad_enabled and (result.requires_grad or target.requires_grad):
        raise GradientError(f"{name}: out= records no gradient, yet a tensor requires one; drop it, or use no_grad")
    if result.dtype._kind > target.dtype._kind or (holds_indices and target.dtype is not result.dtype):
        raise DTypeError(f"{name}: a result of {result.dtype} cannot be stored in an `out` of {target.dtype}")
    if result.device != target.device:
        raise DeviceError(f"{name}: the result is on {result.device} but `out` is on {target.device}; move it there")
    leaves = target.shape != result.shape and (result.numel() > target.numel() or not target.is_contiguous())
    if leaves and target._view is not None and target._view.base.numel():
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
            warnings.warn(f"{name}: `out` of shape {target.shape} was resized to {result.shape}", stacklevel=3)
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

"""In-place ops. `op_` is the plain op followed by a write of its result, or for a view by a change of shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate

from .._base.errors import DTypeError, GradientError, ShapeError, mismatch
from .._core import (
    Batched,
    Grads,
    Inputs,
    Needs,
    Op,
    Version,
    check_writable,
    dispatch,
    is_tensor,
    modes,
    node_of,
    wrap,
)
from .._core.node import next_order
from .._core.saved import give_copies, is_data, spare_holders
from .._core.tracers import layers
from ..backends._interface import Array, Backend
from ._arguments import broadcast
from ._conversion import move
from ._creation import as_number, number_for, zeros_like
from ._declare import P
from ._planning.functions import update_in_place
from ._rules import all_aligned

if TYPE_CHECKING:
    from .._tensor import Tensor


class Assign(Op):
    """(target, source): the target takes the source's values."""

    writes = 1

    def __init__(self, name: str, zero_for_target: bool) -> None:
        self.name, self.zero_for_target = name, zero_for_target

    def forward(self, backend: Backend, target: Array, source: Array | float) -> None:
        backend.assign(target, source)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return zeros_like(grad) if needs[0] and self.zero_for_target else None, grad

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        return dispatch(self, tangents[0], 0.0 if tangents[1] is None else tangents[1])

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        return dispatch(self, *all_aligned(inputs, batched))


_ASSIGN = Assign("copy_", zero_for_target=True)
# These hand a number to their ops as it is, so a plan can take it anew at each run.
_UPDATES = {"add_", "addcdiv_", "addcmul_", "div_", "mul_", "sub_"}
_LARGE = 1 << 15  # elements, from which on a pass over memory costs more than finding a plan


def check_fits(name: str, source: tuple[int, ...], target: tuple[int, ...]) -> None:
    """Refuse a source shape that does not broadcast to the target's: a target never grows."""
    if source != target and (both := broadcast(name, target, source)) != target:
        raise ShapeError(
            f"{name}: the target has shape {target} and cannot grow to {both} in place, as {mismatch(target, both)}; "
            "use the out-of-place form"
        )


def copy_(input: Tensor, src: Tensor | float, non_blocking: bool = False) -> Tensor:
    """Overwrite with `src`, broadcast, cast and moved as needed."""
    if not is_tensor(src):
        return dispatch(_ASSIGN, input, number_for("copy_", as_number("copy_", src), input.dtype))
    if src._array.shape != input._array.shape:
        check_fits("copy_", src._array.shape, input._array.shape)
    return dispatch(_ASSIGN, input, move(src, input._backend))


def fill_(input: Tensor, value: Tensor | float) -> Tensor:
    """Set every element to one number."""
    if is_tensor(value) and value.ndim:
        raise ShapeError(f"fill_: the value must be one number, not of shape {value.shape}; use copy_")
    return copy_(input, value)


def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
    return copy_(input, 0)


def in_place(function: Callable[Concatenate[Any, P], Tensor]) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The form of an op that writes its result into its first argument."""
    name = function.__name__ + "_"
    assign = Assign(name, zero_for_target=False)  # the gradient reaches the old value through the result
    is_update = name in _UPDATES

    def method(input: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        if is_update and input._array.size >= _LARGE and _fused_update(name, function, input, args, kwargs):
            return input
        start = next_order()
        result = function(input, *args, **kwargs)
        if result._array.dtype is not input._array.dtype and result.dtype._kind > input.dtype._kind:
            raise DTypeError(
                f"{name}: a result of {result.dtype} cannot be stored in {input.dtype}; "
                "convert the target first, or use the out-of-place form"
            )
        if result._array.shape != input._array.shape:
            check_fits(name, result._array.shape, input._array.shape)
        if node_of(result) is not None:
            check_writable(name, input, tracked=True)
            _save_copies(layers(result), {x._version for x in layers(input)}, start)
        return dispatch(assign, input, result)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"`{function.__name__}`, in place."
    return method


def _fused_update(name: str, function: Callable[..., Tensor], x: Tensor, args: Any, kwargs: dict[str, Any]) -> bool:
    """Write an op's result in one pass with no temporary, if nothing records or watches it. Say whether it did."""
    given = [x, *args, *kwargs.values()]
    tensors, numbers = [*filter(is_tensor, given)], [float(n) for n in given if type(n) in (int, float)]
    if len(tensors) + min(len(numbers), 1) != len(given) or not x.dtype.is_floating_point:
        return False
    if modes.dispatch_modes or modes.transforms or not x._backend.plans_eager_work:
        return False
    if modes.grad_enabled and any(map(node_of, tensors)):
        return False
    if any(y._is_sparse or y.dtype is not x.dtype or y._array.shape != x._array.shape for y in tensors):
        return False

    def update(tensors: Sequence[Tensor], numbers: Sequence[float]) -> None:
        remaining = iter(tensors)
        values = [next(remaining) if is_tensor(value) else numbers[0] for value in given]
        dispatch(_ASSIGN, tensors[0], function(*values[: 1 + len(args)], **dict(zip(kwargs, values[1 + len(args) :]))))

    check_writable(name, x, tracked=False)
    if is_data(x):
        spare_holders(x._version)
    options = name, *kwargs, *map(is_tensor, given), numbers == [1]
    update_in_place(update, options, [x.detach()], tensors[1:], numbers)
    x._version.spared += is_data(x)
    return True


def _save_copies(results: Sequence[Tensor], doomed: set[Version], start: int) -> None:
    """Where a node made since `start` saved memory that is about to be overwritten, give it a copy."""
    seen = {node for node in map(node_of, results) if node is not None}
    stack = list(seen)
    while stack:
        node = stack.pop()
        if node.order > start:
            continue
        for version in doomed:
            give_copies(node, version, {})
        fresh = {parent for parent in node.parents if parent is not None} - seen
        seen |= fresh
        stack += fresh


def view_in_place(function: Callable[Concatenate[Any, P], Tensor]) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The form of a view op after which the tensor itself is that view, of a fake for what it was."""
    name = function.__name__ + "_"

    def method(input: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        node = node_of(input)
        if node is not None and (node.op is None or not modes.grad_enabled):
            raise GradientError(
                f"{name}: a tensor that requires grad cannot change its shape in place if it is a leaf, or under "
                f"no_grad; use {function.__name__}, and assign the result to .data if need be"
            )
        before = wrap(input._array, input._backend, input._version, node)
        before._view = input._view
        after = function(before, *args, **kwargs)
        if node is not None and after._node is not None:
            after._node.owner, node.owner = node.owner, None  # `retain_grad` follows the tensor
        input._array, input._node, input._view = after._array, after._node, after._view
        return input

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"`{function.__name__}`, in place."
    return method

"""In-place forms of the views: the tensor keeps its memory and takes a new shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate

from .._errors import GradientError
from .._graph import modes, node_of, wrap
from ._arguments import P

if TYPE_CHECKING:
    from .._tensor import Tensor


def view_in_place(function: Callable[Concatenate[Any, P], Tensor]) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The form of a view op after which the tensor itself is that view, of a stand-in for what it was."""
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

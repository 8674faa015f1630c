"""The fused family: ops with a tuned kernel, and a decomposition for wherever there is none."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._base.errors import DTypeError
from .._core import Op, apply_checked, dispatch, modes
from .._core.dispatch_modes import active_modes, intercept
from .._core.interpreters import innermost
from .._core.tracers import active_interpreters, has_rules
from ..backends._interface import Array, Backend
from ._autocast import for_product

if TYPE_CHECKING:
    from .._tensor import Tensor

_PRODUCTS = frozenset({"linear", "conv", "attention", "masked_attention", "rnn", "lstm", "gru"})


class Kernel(Op):
    """A call of one method of `backends._kernels.Kernels`, with no derivative: the inputs, then static arguments."""

    differentiable = 0

    def __init__(self, name: str, *static: Any) -> None:
        self.name, self.static = name, static

    def forward(self, backend: Backend, *arrays: Array) -> Any:
        return getattr(backend.kernels(arrays[0].dtype), self.name)(*arrays, *self.static)


class Fused(Kernel):
    """A kernel with a first derivative. Call it with its inputs; its decomposition may leave out by-products."""

    differentiable = 1
    first_order_only = True
    floats = 3  # how many leading inputs must share a floating dtype
    # Inside a transform the decomposition runs, unless the op has that transform's rule. So does backward, unless it has this:
    batch_backward: Callable[..., Any]  # (the backward kernel, its inputs, which are batched)

    def __call__(self, *inputs: Any) -> Any:
        if modes.autocast and self.name in _PRODUCTS:
            inputs = tuple(for_product(*inputs))
        first, backend = inputs[0]._array, inputs[0]._backend
        dtype = first.dtype
        fused = first.size and hasattr(backend.kernels(dtype), self.name)
        for x in inputs[1 : self.floats]:
            if x is not None:
                array = x._array
                if array.dtype is not dtype and array.dtype != dtype:
                    raise DTypeError(
                        f"{self.name}: the input is {inputs[0].dtype} but the weights are {x.dtype}, of shapes "
                        f"{first.shape} and {x.shape}; convert one of them with .to(dtype)"
                    )
                if x._backend is not backend:
                    self.colocate(inputs)
                if not array.size:
                    fused = False
        if active_interpreters and not has_rules(self) and innermost(inputs):
            fused = False
        if active_modes and not fused and not (active_interpreters and innermost(inputs)):
            return intercept("decompose", functools.partial(self.decompose, *inputs), self, inputs)
        return dispatch(self, *inputs) if fused else self.decompose(*inputs)

    def backward(self, *inputs: Tensor | None, static: tuple[Any, ...] | None = None) -> Any:
        """Run the backward kernel, by default with the forward one's static arguments."""
        kernel = Kernel(self.name + "_backward", *(self.static if static is None else static))
        kernel.keeps_layout = self.keeps_layout
        if active_interpreters and hasattr(self, "batch_backward"):
            kernel.batch = functools.partial(self.batch_backward, kernel)
        return apply_checked(kernel, inputs)

    def backward_is_plain(self) -> bool:
        """Whether nothing will differentiate or batch the gradient, so that any kernel may compute it."""
        return not modes.grad_enabled and (not active_interpreters or has_rules(self, "_backward"))

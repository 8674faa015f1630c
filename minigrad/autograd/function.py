"""Where PyTorch keeps custom Functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._base.errors import GradientError
from .._core import grad_mode, is_tensor, modes
from ._function import Function, FunctionCtx

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class _Undifferentiable(Function):
    """Passes a gradient on, and refuses to take a derivative of it."""

    @staticmethod
    def forward(ctx: FunctionCtx, grad: Any, *sources: Any) -> Any:
        return grad.clone()

    @staticmethod
    def backward(ctx: FunctionCtx, grad: Any) -> Any:
        raise GradientError("backward: a Function marked with @once_differentiable cannot be differentiated twice")


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a Function's `backward` that cannot be recorded. A second derivative through it is an error."""

    @functools.wraps(fn)
    def backward(ctx: FunctionCtx, *grads: Any) -> Any:
        sources = [x for x in (*grads, *ctx.saved_tensors) if is_tensor(x) and x.requires_grad and modes.grad_enabled]
        with grad_mode(False):
            found = fn(ctx, *grads)
        results = found if isinstance(found, tuple) else (found,)
        return tuple([_Undifferentiable.apply(x, *sources) if sources and is_tensor(x) else x for x in results])

    return backward

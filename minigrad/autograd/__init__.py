"""Gradients: computing them, switching them off, defining them by hand and checking them."""

from .._engine import backward, grad
from .._legacy import Variable
from ..ops import matmul, reshape, transpose
from ._check import gradcheck, gradgradcheck
from ._function import Function, FunctionCtx
from ._modes import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled

__all__ = [
    "Function", "FunctionCtx", "Variable", "backward", "enable_grad", "grad", "gradcheck", "gradgradcheck",
    "inference_mode", "is_grad_enabled", "matmul", "no_grad", "reshape", "set_grad_enabled", "transpose",
]  # fmt: skip

"""Gradients: computing them, switching them off, defining them by hand, checking and debugging them."""

import importlib
import typing

from .._core.engine import backward
from .._base.errors import AnomalyError
from .._base.unknown import unknown_name
from .._tensor.legacy import Variable
from ..ops import matmul, reshape, transpose
from ._anomaly import detect_anomaly, is_anomaly_enabled, set_detect_anomaly
from ._check import gradcheck, gradgradcheck
from ._function import Function, FunctionCtx
from ._grad import grad
from ._modes import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled

__all__ = [
    "AnomalyError", "Function", "FunctionCtx", "Variable", "backward", "detect_anomaly", "enable_grad", "grad",
    "gradcheck", "gradgradcheck", "inference_mode", "is_anomaly_enabled", "is_grad_enabled", "matmul", "no_grad",
    "reshape", "set_detect_anomaly", "set_grad_enabled", "transpose",
]  # fmt: skip

if typing.TYPE_CHECKING:
    from . import function as function
    from . import functional as functional
else:

    def __getattr__(name: str) -> typing.Any:
        if name in ("function", "functional"):  # the second loads the transforms, so only on first use
            return importlib.import_module(f".{name}", __name__)
        if name == "profiler":  # PyTorch's older home of `record_function`
            return importlib.import_module("minigrad.profiler")
        raise unknown_name(__name__, name)

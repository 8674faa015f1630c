"""ONNX models as modules, over minigrad's own ops. See docs/onnx.md."""

import importlib.util as _util

if _util.find_spec("onnx") is None:
    raise ModuleNotFoundError("minigrad.onnx needs the onnx package: pip install onnx", name="onnx")

from . import backend
from ._model import load

__all__ = ["backend", "load"]

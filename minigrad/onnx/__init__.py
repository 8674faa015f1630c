"""ONNX models as modules, and modules as ONNX models. See docs/onnx.md and docs/onnx_export.md."""

import importlib.util as _util

if _util.find_spec("onnx") is None:
    raise ModuleNotFoundError("minigrad.onnx needs the onnx package: pip install onnx", name="onnx")

from . import backend
from ._exporter.export import export
from ._exporter.graph import ExportError
from ._importer.model import load

__all__ = ["ExportError", "backend", "export", "load"]

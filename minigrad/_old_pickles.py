"""A pickle names the private module of each class and function in it. This finds those that have moved since."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# The modules of release 0.1.0 that a pickle may name, by the modules that now hold what they held.
_MOVES = {
    ("", "autograd", "linalg", "_tensor.interop", "_base.hooks", "ops._conversion"): (
        "_devices _dtypes _engine _errors _hooks _interop _legacy _printing ops._arrange ops._convert ops._join "
        "ops._norms ops._random ops._reduce ops._sampling ops._scan ops._scatter ops._shape ops._softmax"
    ),
    ("linalg", "ops._linalg.systems"): "ops._linalg",
    ("nn", "nn.functional"): (
        "nn._activations nn._attention nn._containers nn._convolution nn._linear nn._loss_layers nn._normalization "
        "nn._pooling nn._recurrent nn._resample nn._transformer"
    ),
    ("onnx", "onnx._importer.model", "onnx._importer.running"): "onnx._export onnx._model onnx._running",
    ("quant",): "quant._matmul",
}
_RENAMED = {"_Plan": "_ModelPlan", "Step": "Instruction"}
_HOMES = {f"minigrad.{old}": homes for homes, olds in _MOVES.items() for old in olds.split()}


class _MovedModules:
    """A finder and loader. Its base class, in `importlib.abc`, would add a third to the time of our import."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _HOMES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def find(name: str) -> Any:
            name = _RENAMED.get(name, name)
            for home in () if name.startswith("__") else _HOMES[module.__name__]:
                if hasattr(holder := importlib.import_module(f".{home}", "minigrad"), name):
                    return getattr(holder, name)
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        vars(module)["__getattr__"] = find


sys.meta_path.append(_finder := _MovedModules())
for _name in _HOMES.keys() & sys.modules.keys():  # files that have become folders
    _finder.exec_module(sys.modules[_name])

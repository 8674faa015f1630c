"""Introduces our tensors to einops, whether it is imported before us or after. It is never imported here."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from typing import Any

_BACKENDS = "einops._backends"


def _introduce(backends: Any) -> None:
    """einops looks through the subclasses of its base class, and what it does for PyTorch suits us."""

    class MinigradBackend(backends.TorchBackend):
        framework_name = "minigrad"

        def __init__(self) -> None:
            self.torch = sys.modules["minigrad"]

    backends.MinigradBackend = MinigradBackend  # a base holds its subclasses only weakly


class _EinopsFinder:
    """Lets the other finders find that one module, and goes on from where its loader ends."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != _BACKENDS:
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        if spec := next(filter(None, others), None):
            self.loader, spec.loader = spec.loader, self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        module.__loader__.exec_module(module)
        _introduce(module)


if _BACKENDS in sys.modules:
    _introduce(sys.modules[_BACKENDS])
else:
    sys.meta_path.insert(0, _EinopsFinder())

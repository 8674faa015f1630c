"""Introduces our tensors to libraries that know arrays by their type, whether they are imported before us or after.

None of them is ever imported here.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from typing import Any

from ._base.dtypes import bfloat16
from ._core import is_tensor


def _meet_einops(backends: Any) -> None:
    """einops looks through the subclasses of its base class, and what it does for PyTorch suits us."""

    class MinigradBackend(backends.TorchBackend):
        framework_name = "minigrad"

        def __init__(self) -> None:
            self.torch = sys.modules["minigrad"]

    backends.MinigradBackend = MinigradBackend  # a base holds its subclasses only weakly


def _meet_tensorboardx(x2num: Any) -> None:
    """All that it logs goes through one function, which `summary` may have imported already."""
    theirs = x2num.make_np

    def make_np(x: Any) -> Any:
        if is_tensor(x):
            x = (x.float() if x.dtype is bfloat16 else x).numpy(force=True)
        return theirs(x)

    for module in x2num, sys.modules.get("tensorboardX.summary"):
        if hasattr(module, "make_np"):
            vars(module)["make_np"] = make_np


_MEETINGS = {"einops._backends": _meet_einops, "tensorboardX.x2num": _meet_tensorboardx}


class _NeighbourFinder:
    """Lets the other finders find one of those modules, and goes on from where its loader ends."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _MEETINGS:
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        if spec := next(filter(None, others), None):
            spec.loader_state, spec.loader = spec.loader, self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = module.__spec__.loader_state
        module.__loader__.exec_module(module)
        _MEETINGS[module.__name__](module)


sys.meta_path.insert(0, _NeighbourFinder())
for _name in _MEETINGS.keys() & sys.modules.keys():
    _MEETINGS[_name](sys.modules[_name])

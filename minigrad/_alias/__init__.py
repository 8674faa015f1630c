"""Makes `torch` and `torchvision` other names for minigrad's own modules.

The folder `site` holds a module of each name, which calls `take_name`, and the metadata that `importlib.metadata`
reads. Workers and child processes need nothing more than to have that folder on their path.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .._base.lacking import advice
from ..version import __version__
from . import absent, private

SITE = os.path.join(os.path.dirname(__file__), "site")
_ROOTS = {"torch": "minigrad", "torchvision": "minigrad.vision"}

# Files of PyTorch's that programs import from, by the module of ours that has what is in them.
_FILES = {
    "": "functional",
    "amp": "amp.autocast_mode amp.grad_scaler",
    "autograd": "autograd.anomaly_mode autograd.grad_mode autograd.gradcheck autograd.variable",
    "func": "nn.utils.stateless",
    "distributed": "distributed.distributed_c10d",
    "nn.parallel": "nn.parallel.data_parallel",
    "cuda": "cuda.memory cuda.random cuda.streams",
    "multiprocessing": "multiprocessing.spawn",
    "utils.tensorboard": "utils.tensorboard.writer",
    "version": "torch_version",
    "hub": "utils.model_zoo",
    "profiler": "autograd.profiler",
}
_HOMES = {f"torch.{file}": f"minigrad.{home}".rstrip(".") for home, files in _FILES.items() for file in files.split()}
# Programs use these after a plain `import urllib` or the like, which works only because PyTorch has imported them.
_SIDE_EFFECTS = "concurrent.futures", "importlib.metadata", "multiprocessing.connection", "urllib.request"


def as_torch() -> None:
    """From now on `import torch` gives minigrad, and `import torchvision` gives `minigrad.vision`.

    Call it before anything imports PyTorch. It holds in every Python that this process starts, too. `__version__`
    becomes that of the PyTorch release that minigrad follows; minigrad's own stays in `version.minigrad`.
    """
    for name, ours in _ROOTS.items():
        if (module := sys.modules.get(name)) is not None and module is not sys.modules.get(ours):
            raise RuntimeError(
                f"as_torch: the real {name} is already imported; restart Python or the notebook's kernel and call "
                "minigrad.as_torch() first, or start the script with `python -m minigrad run script.py`"
            )
    if SITE not in sys.path:
        sys.path.insert(1, SITE)  # after the script's folder, and before installed packages
    bequeath(SITE)
    take_name("torch")


def bequeath(folder: str) -> None:
    """Put a folder on the path of the Pythons that this process starts."""
    inherited = os.environ.get("PYTHONPATH")
    if folder not in (inherited or "").split(os.pathsep):
        os.environ["PYTHONPATH"] = folder + os.pathsep + inherited if inherited else folder


def take_name(name: str) -> None:
    """Make "torch" or "torchvision", and every name under them, stand for our modules."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)  # before the finder that would load our files a second time
        package = sys.modules["torch"] = sys.modules["minigrad"]
        vars(package).update(private.NAMES, __version__=__version__)
        sys.modules.update({module.__name__: module for module in private.MODULES})
        vars(package.autograd)["forward_ad"] = sys.modules["torch.autograd.forward_ad"]
        for expected in _SIDE_EFFECTS:
            importlib.import_module(expected)
    _alias(name)


def _ours(name: str) -> str:
    root, dot, rest = name.partition(".")
    return _HOMES.get(name) or _ROOTS[root] + dot + rest


def _alias(name: str) -> None:
    module = sys.modules[name] = importlib.import_module(_ours(name))
    absent.complete(name, module)
    if not hasattr(module, "__path__"):  # Python asks no finder for what lies under a plain module
        inner = [path for path in list(sys.modules) if path.startswith(f"{_ours(name)}.")]
        sys.modules.update({name + path.removeprefix(_ours(name)): sys.modules[path] for path in inner})
    for file, home in _HOMES.items():  # now, since an import would put the module in place of a function of its name
        if home == module.__name__ and file.rpartition(".")[0] == name:
            sys.modules[file] = module
            vars(module).setdefault(file.rpartition(".")[2], module)


class _AliasFinder:
    """A finder and loader. An import gives what is in `sys.modules` when the loader ends, so ours stays untouched."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in _ROOTS:
            return None
        if absent.covers(name):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if sys.modules.get(name.rpartition(".")[0]) in private.MODULES:  # which has no package of ours behind it
            return None
        if ours := importlib.util.find_spec(_ours(name)):
            spec = ModuleSpec(name, self, origin=ours.origin)  # type: ignore[arg-type]
            spec.submodule_search_locations = ours.submodule_search_locations
            return spec
        if way_out := advice(name.removeprefix("torch.")):
            raise ModuleNotFoundError(f"minigrad stands for torch here, and has no {name}; {way_out}", name=name)
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if absent.covers(module.__name__):
            absent.fill(module)
        else:
            _alias(module.__name__)


_FINDER = _AliasFinder()

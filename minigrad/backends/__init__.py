"""Arrays and kernels for each device. Nothing here knows of gradients.

The public names are only the switches and questions that PyTorch's scripts look for here.
"""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from . import cpu, cuda, cudnn, mkl, mkldnn, mps, openmp

__all__ = ["cpu", "cuda", "cudnn", "mkl", "mkldnn", "mps", "openmp"]

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.Any:
        if name not in __all__:
            raise AttributeError(f"module 'minigrad.backends' has no attribute {name!r}; it has {', '.join(__all__)}")
        return _importlib.import_module(f".{name}", __name__)

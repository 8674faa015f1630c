"""The kernels of `_kernels` on a GPU, for every floating-point dtype."""

from . import attention, conv, layers, linear, losses, recurrent, sparse, updates
from .context import REGISTRY, CudaContext

__all__ = [
    "REGISTRY", "CudaContext", "attention", "conv", "layers", "linear", "losses", "recurrent", "sparse", "updates",
]  # fmt: skip

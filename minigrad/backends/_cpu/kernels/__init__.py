"""`_kernels.Kernels` for float32. Each function here makes its arrays ready and calls its namesake in csrc/."""

from . import layers, products, windows
from .workshop import Kernels, Workshop

__all__ = ["KERNELS", "Kernels", "Workshop", "layers", "products", "windows"]

KERNELS = Kernels(Workshop())

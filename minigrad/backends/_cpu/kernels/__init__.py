"""`_kernels.Kernels` for float32. Each function here makes its arrays ready and calls its namesake in csrc/."""

from . import layers, products, windows
from .context import Kernels, KernelContext

__all__ = ["KERNELS", "KernelContext", "Kernels", "layers", "products", "windows"]

KERNELS = Kernels(KernelContext())

"""The kernels of `_kernels`. Each function here makes its arrays ready and calls its namesake in csrc/."""

from . import axes, layers, matrices, means, products, resampling, windows
from .context import CpuContext

__all__ = ["CpuContext", "axes", "layers", "matrices", "means", "products", "resampling", "windows"]

"""The CPU: NumPy, which is complete by itself, under optional kernels in C."""

from .backend import CPU

__all__ = ["CPU"]

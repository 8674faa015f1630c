"""Time and memory, by op and by layer."""

from .profiler import profile

__all__ = ["profile"]

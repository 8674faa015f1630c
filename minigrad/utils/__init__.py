"""Data loading, and checkpointing that trades computation for memory."""

from . import checkpoint, data

__all__ = ["checkpoint", "data"]

"""Data loading, and checkpointing that trades computation for memory."""

from . import data

__all__ = ["data"]

"""Checkpoints. docs/formats.md describes the format."""

from .files import load, save

__all__ = ["load", "save"]

"""Complex arrays as pairs of real numbers, which is how they lie in memory."""

from __future__ import annotations

import numpy as np

from ._interface import Array, Backend


def as_pairs(array: Array) -> Array:
    """A view with a new last axis for the real and the imaginary part."""
    return array[..., None].view(np.dtype(f"f{array.itemsize // 2}"))


def holds_pairs(array: Array) -> bool:
    """Whether the strides of real numbers, whose last axis has size 2, let them be seen as complex ones."""
    *steps, last = array.strides
    whole = not any(step % (2 * array.itemsize) for step, n in zip(steps, array.shape) if n > 1)
    return not array.size or (whole and last == array.itemsize)


def from_pairs(backend: Backend, array: Array) -> Array:
    """Undo `as_pairs`: by a view if the strides allow, and else by a copy."""
    return (array if holds_pairs(array) else backend.copy(array)).view(np.dtype(f"c{2 * array.itemsize}"))[..., 0]

"""Joins many small arrays in one launch."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._interface import Array, Shape
from .layouts import Layout, layout_of, merged_stride, strides_over

if TYPE_CHECKING:
    from .backend import CudaBackend

LENGTH = 32  # arrays in a launch
_LARGE = 1 << 20  # elements: a part of this size is worth a launch of its own, which moves whole packs


class Joint(NamedTuple):
    """The struct of this name in join.cu."""

    outer: int
    length: int
    inner: int
    first: int
    whole: int


def join(backend: CudaBackend, out: Array, parts: Sequence[Array], axis: int) -> bool:
    """Fill `out` with the parts, end to end along an axis, or say that they are better copied one by one."""
    plan = _plan(backend, out.shape, tuple(map(layout_of, parts)), axis)
    for launcher, chosen, count, arguments in plan or ():
        launcher(count, out, parts[chosen], *arguments)
    return plan is not None


@functools.lru_cache(1024)
def _plan(backend: CudaBackend, shape: Shape, parts: tuple[Layout, ...], axis: int) -> list[tuple[Any, ...]] | None:
    strides = []  # of each part, seen as three axes
    for part in parts:
        own, steps = part[0], strides_over(part, part[0])
        before, after = slice(axis), slice(axis + 1, None)
        outer, inner = merged_stride(own[before], steps[before]), merged_stride(own[after], steps[after])
        strides.append((outer, steps[axis], inner))
    lengths = [part[0][axis] for part in parts]
    if math.prod(shape) >= _LARGE * len(parts) or 0 in lengths or any(None in steps for steps in strides):
        return None
    launcher, plan = backend.library("join.cu", S=parts[0][2], LENGTH=LENGTH).join, []
    for start in range(0, len(parts), LENGTH):
        chosen = slice(start, start + LENGTH)
        ends = tuple(itertools.accumulate(lengths[chosen]))
        joint = Joint(math.prod(shape[before]), ends[-1], math.prod(shape[after]), sum(lengths[:start]), shape[axis])
        plan.append((launcher, chosen, math.prod(joint[:3]), (ends, *zip(*strides[chosen]), joint)))
    return plan

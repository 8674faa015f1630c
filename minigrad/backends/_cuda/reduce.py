"""Reductions over any axes of any layout."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..._base.errors import ShapeError
from .._interface import Array, Shape
from .launch import THREADS, TICKETS, arithmetic
from .layouts import Layout, layout_of, strides_over, walk

if TYPE_CHECKING:
    from .backend import CudaBackend

_NAMES = ("sum", "prod", "max", "min")  # as numbered in reduce.cuh
_LEAST_SHARE = 8  # of elements for each thread: for fewer, joining the parts would take longer than it saves


class Teams(NamedTuple):
    """The struct of this name in reduce.cuh."""

    results: int
    length: int
    parts: int
    team: int
    spacing: int


def reduce(
    backend: CudaBackend, name: str, x: Array, axes: Shape, keepdims: bool, dtype: np.dtype, *,
    times: Array | None = None, divisor: int = 1, out: Array | None = None,
) -> Array:  # fmt: skip
    """See `Backend.reduce`. The result has `dtype`, and so has the arithmetic unless that is a half.

    The values may first be multiplied by an array that broadcasts to them, and the result divided by a number.
    """
    layouts = (layout_of(x),) if times is None else (layout_of(x), layout_of(times))
    shape, launcher, count, kept, over, teams = _plan(backend, name, layouts, tuple(axes), keepdims, dtype)
    out = backend.empty(shape, dtype) if out is None else out
    shrink = 0.5 ** (divisor - 1).bit_length()
    launcher(count, out, x, times, kept, over, shrink, divisor * shrink, teams, partials(backend, teams, dtype))
    return out


def power_of_two(least: int, most: int) -> int:
    """The first power of two that reaches `least`, but no more than `most`."""
    return min(1 << max(least - 1, 0).bit_length(), most)


@functools.lru_cache(4096)
def plan_teams(backend: CudaBackend, results: int, length: int, side_by_side: bool) -> tuple[Teams, int]:
    """Teams that fill the GPU, and their threads. `side_by_side`: neighbouring results' values are adjacent."""
    # Narrow blocks of results still read whole sectors, and spread a small reduction over more of the GPU.
    across = power_of_two(results, 32 if results >= 32 * backend.processors else 8) if side_by_side else 1
    team = power_of_two(-(-length // 4), THREADS // across)
    groups = max(1, -(-results * team // THREADS))
    parts = max(1, min(min(8 * backend.processors, TICKETS) // groups, length // (team * _LEAST_SHARE)))
    teams = Teams(results, length, parts, team, THREADS // team if across > 1 else 1)
    return teams, groups * parts * THREADS if results else 0


def partials(backend: CudaBackend, teams: Teams, dtype: np.dtype) -> Array | None:
    """Room for the parts' results, if there are several."""
    return backend.empty((teams.parts * teams.results,), arithmetic(dtype)) if teams.parts > 1 else None


@functools.lru_cache(4096)
def _plan(
    backend: CudaBackend, name: str, factors: tuple[Layout, ...], axes: Shape, keepdims: bool, dtype: np.dtype
) -> tuple[Any, ...]:
    shape = factors[0][0]
    strides, *_ = each = [strides_over(x, shape) for x in factors]
    groups = [axis for axis in range(len(shape)) if axis not in axes], sorted(axes, key=lambda a: -abs(strides[a]))
    paths = [(_picked(shape, group), [_picked(steps, group) for steps in each]) for group in groups]
    room = max(walk(*path).room for path in paths)
    kept, over = (walk(*path, room) for path in paths)
    if kept.size and not over.size and name in ("max", "min"):
        raise ShapeError(f"{name}: an empty axis of shape {shape} has no extreme")
    fastest = min((axis for axis in range(len(shape)) if strides[axis]), key=lambda a: abs(strides[a]), default=None)
    teams, count = plan_teams(backend, kept.size, over.size, fastest not in axes)
    types = {"S": factors[0][2], "T": arithmetic(dtype), "Out": dtype}
    library = backend.library("reduce.cu", **types, RANK=room, HOW=_NAMES.index(name), FACTORS=len(factors))
    result = tuple([1 if axis in axes else n for axis, n in enumerate(shape)]) if keepdims else paths[0][0]
    return result, library.reduction, count, kept, over, teams


def _picked(numbers: Shape, axes: list[int]) -> Shape:
    return tuple([numbers[axis] for axis in axes])

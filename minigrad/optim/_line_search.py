"""A search along a line for a step that meets the strong Wolfe conditions (Nocedal and Wright, section 3.5)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from .._tensor import Tensor

_DECREASE, _FLATNESS, _TOLERANCE = 1e-4, 0.9, 1e-9


class Point(NamedTuple):
    """The objective at step length `t`, with its slope along the line and its whole gradient."""

    t: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: Point, b: Point, low: float, high: float) -> float:
    """Where in [low, high] the cubic through two points is least: the middle, if it has no minimum."""
    a, b = (a, b) if a.t <= b.t else (b, a)
    d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t) if a.t != b.t else math.nan
    square = d1 * d1 - a.slope * b.slope
    if not 0 <= square < math.inf or not (span := b.slope - a.slope + 2 * math.sqrt(square)):
        return (low + high) / 2
    return min(max(b.t - (b.t - a.t) * (b.slope + math.sqrt(square) - d1) / span, low), high)


def strong_wolfe(probe: Callable[[float], Point], start: Point, t: float, reach: float, budget: int) -> Point:
    """The best point found from the first guess `t` and at most `budget` more probes.

    `reach` is the largest element of the direction, by which a range of `t` is judged too narrow to search.
    """

    def too_high(point: Point) -> bool:  # true of NaN, so that the search backs away from it
        return not point.loss <= start.loss + _DECREASE * point.t * start.slope

    def flat(point: Point) -> bool:
        return abs(point.slope) <= -_FLATNESS * start.slope

    # Lengthen the step until a minimum lies between two points.
    last, new = start, probe(t)
    for used in range(budget):
        if too_high(new) or (used > 1 and new.loss >= last.loss):
            break
        if flat(new):
            return new
        if new.slope >= 0:
            break
        last, new = new, probe(_cubic_minimum(last, new, new.t + (new.t - last.t) / 100, new.t * 10))
    else:
        return new if new.loss < start.loss else start

    # Narrow that range, keeping its lower end in `best`.
    best, other = (new, last) if new.loss < last.loss else (last, new)
    crept = False
    for _ in range(used, budget):
        low, high = sorted((best.t, other.t))
        if (high - low) * reach < _TOLERANCE:
            break
        t, margin = _cubic_minimum(best, other, low, high), (high - low) / 10
        near_end = min(t - low, high - t) < margin
        crept = near_end and not crept and low < t < high
        if near_end and not crept:  # a second guess at an end would barely shrink the range
            t = min(max(t, low + margin), high - margin)
        new = probe(t)
        if too_high(new) or new.loss >= best.loss:
            best, other = (new, best) if new.loss < best.loss else (best, new)
        elif flat(new):
            return new
        else:
            best, other = new, best if new.slope * (other.t - best.t) >= 0 else other
    return best

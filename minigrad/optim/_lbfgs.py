"""Limited-memory BFGS and its line search."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from .._base import dtypes
from .._core import grad_mode
from .._tensor import Tensor
from ..ops import cat
from ..ops._updates import as_real
from ._first_order import check_numbers, update_dtype
from .optimizer import Group, Optimizer, Params

_DECREASE, _FLATNESS, _TOLERANCE = 1e-4, 0.9, 1e-9  # of the line search


class LBFGS(Optimizer):
    """A quasi-Newton method for smooth objectives without noise. One `step` makes up to `max_iter` updates.

    `step` needs a closure, and decides from the values that it sees, so it waits for a GPU. There is one parameter
    group. `line_search_fn="strong_wolfe"` searches for each update's length; without it that is `lr`.
    """

    _unread: ClassVar[Mapping[str, str]] = {
        **Optimizer._unread,
        **dict.fromkeys(["_gather_flat_grad", "_add_grad", "_set_param", "_directional_evaluate"], "override step"),
    }

    def __init__(
        self, params: Params, lr: float = 1, max_iter: int = 20, max_eval: int | None = None,
        tolerance_grad: float = 1e-7, tolerance_change: float = 1e-9, history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:  # fmt: skip
        defaults = {
            "lr": lr, "max_iter": max_iter, "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change, "history_size": history_size,
            "line_search_fn": line_search_fn,
        }  # fmt: skip
        super().__init__(params, defaults)

    def add_param_group(self, param_group: Group) -> None:
        if self.param_groups:
            raise ValueError("LBFGS: all parameters share one history, so they must be in one group")
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Improve the parameters, and return the loss from before. `closure` zeroes and computes the gradients."""
        if closure is None:
            raise TypeError("LBFGS.step: needs a closure that calls zero_grad() and backward(), and returns the loss")
        group = self.param_groups[0]
        objective = _Objective(list(dict.fromkeys(group["params"])), closure)
        state = self.state[group["params"][0]]
        with grad_mode(False):
            first_loss, grad = objective.evaluate()
            try:
                self._descend(group, state, objective, float(first_loss), grad)
            finally:
                state["func_evals"] = state.get("func_evals", 0) + objective.evaluations
        return first_loss

    def _descend(self, group: Group, state: dict[str, Any], objective: _Objective, loss: float, grad: Tensor) -> None:
        tiny = group["tolerance_change"]
        for remaining in reversed(range(group["max_iter"])):
            if float(grad.abs().max()) <= group["tolerance_grad"]:
                return
            t = float(group["lr"])
            if state.get("n_iter"):
                _remember(state, grad, group["history_size"])
            else:
                state.update(n_iter=0, old_dirs=[], old_stps=[], ro=[], H_diag=1)
                t /= max(1, float(grad.abs().sum()))
            direction = _direction(state, grad)
            state.update(n_iter=state["n_iter"] + 1, d=direction, t=t, prev_flat_grad=grad, prev_loss=loss)
            slope, max_norm = float(grad.dot(direction)), float(direction.abs().max())
            if slope > -tiny:
                return
            origin = objective.position()
            probe = functools.partial(objective.probe, origin, direction)
            if group["line_search_fn"]:
                budget = group["max_eval"] - objective.evaluations
                try:
                    found = strong_wolfe(probe, Point(0, loss, slope, grad), t, max_norm, budget)
                except BaseException:
                    objective.move_to(origin)
                    raise
                objective.move_to(origin + direction * found.t)
            elif remaining:
                found = probe(t)
            else:  # nothing would use the last evaluation
                objective.move_to(origin + direction * t)
                return
            state["t"] = found.t
            stalled = found.t * max_norm <= tiny or abs(found.loss - loss) < tiny
            if stalled or objective.evaluations >= group["max_eval"]:
                return
            loss, grad = found.loss, found.grad

    def _check_options(self, group: Group) -> None:
        check_numbers("LBFGS", group, ("lr", "max_iter", "max_eval", "history_size"))
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise ValueError(f"LBFGS: line_search_fn must be None or 'strong_wolfe', got {group['line_search_fn']!r}")

    def _state_dtype(self, param: Tensor, key: object) -> dtypes.dtype:
        return _common_dtype(self.param_groups[0]["params"])


def _common_dtype(params: list[Tensor]) -> dtypes.dtype:
    return update_dtype(functools.reduce(dtypes.promote_types, [param.dtype.to_real() for param in params]))


class _Objective:
    """The closure as a function of one flat vector."""

    def __init__(self, params: list[Tensor], closure: Callable[[], Any]) -> None:
        self.params, self.closure, self.evaluations = params, closure, 0

    def _flat(self, parts: list[Tensor]) -> Tensor:
        return cat([as_real(part).reshape(-1) for part in parts]).to(_common_dtype(self.params))

    def position(self) -> Tensor:
        return self._flat(self.params)

    def move_to(self, position: Tensor) -> None:
        params = [*map(as_real, self.params)]
        for param, part in zip(params, position.split([param.numel() for param in params])):
            param.copy_(part.reshape(param.shape))

    def evaluate(self) -> tuple[Any, Tensor]:
        with grad_mode(True):
            loss = self.closure()
        if loss is None:
            raise TypeError("LBFGS.step: the closure must return the loss")
        self.evaluations += 1
        return loss, self._flat([p.new_zeros(p.shape) if p.grad is None else p.grad for p in self.params])

    def probe(self, origin: Tensor, direction: Tensor, t: float) -> Point:
        self.move_to(origin + direction * t)
        loss, grad = self.evaluate()
        return Point(t, float(loss), float(grad.dot(direction)), grad)


def _remember(state: dict[str, Any], grad: Tensor, history_size: int) -> None:
    """Add the last move, and how it changed the gradient, to the history. The keys are PyTorch's."""
    change, move = grad - state["prev_flat_grad"], state["d"] * float(state["t"])
    curvature = change.dot(move)
    if float(curvature) > 1e-10:
        for key, item in ("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature):
            state[key] = [*state[key], item][max(0, len(state[key]) + 1 - history_size) :]
        state["H_diag"] = curvature / change.dot(change)


def _direction(state: dict[str, Any], grad: Tensor) -> Tensor:
    """Minus the gradient, times the history's estimate of the inverse Hessian: the two-loop recursion."""
    history = list(zip(state["old_dirs"], state["old_stps"], state["ro"]))
    direction, weights = -grad, []
    for change, move, scale in reversed(history):
        weights.append(move.dot(direction) * scale)
        direction = direction - change * weights[-1]
    direction = direction * state["H_diag"]
    for (change, move, scale), weight in zip(history, reversed(weights)):
        direction = direction + move * (weight - change.dot(direction) * scale)
    return direction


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


def strong_wolfe(probe: Callable[[float], Point], start: Point, t: float, max_norm: float, budget: int) -> Point:
    """Search a line for a step that meets the strong Wolfe conditions (Nocedal and Wright, section 3.5).

    Returns the best point found from the first guess `t` and at most `budget` more probes. `max_norm` is the largest
    element of the direction, by which a range of `t` is judged too narrow to search.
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
        if (high - low) * max_norm < _TOLERANCE:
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

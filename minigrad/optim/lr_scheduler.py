"""Schedules for learning rates. Call a scheduler's `step` after the optimizer's.

Most scale the rate that they find, so that several on one optimizer, or changes made by hand, combine.
"""

from __future__ import annotations

import bisect
import math
import types
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, SupportsFloat

from .._base.unknown import refuse_unknown
from ._scheduler import LRScheduler, announce_step, set_option
from .optimizer import Group, Optimizer

__all__ = [
    "ChainedScheduler", "ConstantLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "CyclicLR", "ExponentialLR",
    "LRScheduler", "LambdaLR", "LinearLR", "MultiStepLR", "MultiplicativeLR", "OneCycleLR", "PolynomialLR",
    "ReduceLROnPlateau", "SequentialLR", "StepLR",
]  # fmt: skip


_LRScheduler = LRScheduler  # the name that older programs subclass


class _Scaled(LRScheduler):
    """A schedule that is the first rate times `_factor`. Each step scales the current rate by `_change`."""

    _gradual = False  # built with a last_epoch, PyTorch's gradual schedules keep the rate that they find

    def _factor(self, epoch: int) -> float:
        raise NotImplementedError

    def _change(self, epoch: int) -> float:
        return self._factor(epoch) / before if (before := self._factor(epoch - 1)) else 1

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            scale = self._factor(0)
        else:
            scale = 1 if self._gradual and self._step_count == 1 else self._change(self.last_epoch)
        return [rate * scale for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [base * self._factor(self.last_epoch) for base in self.base_lrs]


class StepLR(_Scaled):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self._require(step_size > 0, f"step_size must be positive, got {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _change(self, epoch: int) -> float:
        return 1 if epoch % self.step_size else self.gamma


class MultiStepLR(_Scaled):
    """Multiplies the rate by `gamma` at each milestone."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = dict(Counter(milestones)), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** sum(times for milestone, times in self.milestones.items() if milestone <= epoch)

    def _change(self, epoch: int) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)


class ExponentialLR(_Scaled):
    """Multiplies the rate by `gamma` every epoch."""

    _gradual = True

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch

    def _change(self, epoch: int) -> float:
        return self.gamma


class ConstantLR(_Scaled):
    """Keeps the rate at `factor` times its value for the first `total_iters` epochs."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        self._require(0 < factor <= 1, f"factor must be in (0, 1], got {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1


class LinearLR(_Scaled):
    """Scales the rate by a factor that goes from `start_factor` to `end_factor` over `total_iters` epochs."""

    _gradual = True

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        self._require(0 < start_factor <= 1, f"start_factor must be in (0, 1], got {start_factor}")
        self._require(0 <= end_factor <= 1, f"end_factor must be in [0, 1], got {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        done = epoch / self.total_iters if epoch < self.total_iters else 1
        return _line(self.start_factor, self.end_factor, done)


class PolynomialLR(_Scaled):
    """Scales the rate by `(1 - epoch / total_iters) ** power`, until that is 0."""

    _gradual = True

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self._require(total_iters > 0, f"total_iters must be positive, got {total_iters}")
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return max(0, 1 - epoch / self.total_iters) ** self.power


def _attributes(function: Any) -> dict[str, Any] | None:
    """What is saved of a callable object. Functions are not saved."""
    plain = types.FunctionType, types.MethodType, types.NoneType
    return None if isinstance(function, plain) else dict(getattr(function, "__dict__", {}))


class LambdaLR(LRScheduler):
    """Sets the rate to its first value times `lr_lambda(epoch)`. A list gives each group its own function."""

    def __init__(
        self, optimizer: Optimizer, lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        self._attach(optimizer)
        self.lr_lambdas = self._for_each_group("lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base * function(self.last_epoch) for base, function in zip(self.base_lrs, self.lr_lambdas)]

    def state_dict(self) -> dict[str, Any]:
        """As for any scheduler, with the attributes of callable objects. Functions are not saved."""
        return {**super().state_dict(), "lr_lambdas": [*map(_attributes, self.lr_lambdas)]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})
        for function, state in zip(self.lr_lambdas, state_dict.get("lr_lambdas", ())):
            if state:
                vars(function).update(state)


class MultiplicativeLR(LambdaLR):
    """Multiplies the rate by `lr_lambda(epoch)` every epoch."""

    def get_lr(self) -> list[float]:
        pairs = zip(self._rates(), self.lr_lambdas)
        return [rate if self._is_initial else rate * function(self.last_epoch) for rate, function in pairs]


def _line(start: float, end: float, done: float) -> float:
    return start * (1 - done) + end * done


def _cosine(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


class CosineAnnealingLR(LRScheduler):
    """Follows a cosine down to `eta_min`, which it reaches after `T_max` epochs."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self._require(T_max > 0, f"T_max must be positive, got {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self._step_count == 1:
            return self._rates()
        before, now = (_cosine(1, 0, epoch / self.T_max) for epoch in (self.last_epoch - 1, self.last_epoch))
        if not before:  # no scaling leads up from the bottom
            return [rate + (base - self.eta_min) * now for rate, base in zip(self._rates(), self.base_lrs)]
        return [self.eta_min + (rate - self.eta_min) * now / before for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [_cosine(base, self.eta_min, self.last_epoch / self.T_max) for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Follows a cosine down to `eta_min` over `T_0` epochs, then again, each time `T_mult` times as slowly."""

    _counted: float | None = None  # the epoch that `T_cur`, the time since a restart, and `T_i`, the period, are of

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require(T_0 > 0 and T_mult >= 1, f"T_0 must be positive and T_mult at least 1, got {T_0} and {T_mult}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self._find_period(max(last_epoch, 0))
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def _find_period(self, epoch: Any) -> None:
        self.T_cur, self.T_i, self._counted = epoch if self.T_mult > 1 else epoch % self.T_0, self.T_0, epoch
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult

    def _update_lr(self, epoch: int | None = None) -> None:
        if epoch is not None or self._counted != self.last_epoch:
            self._find_period(self.last_epoch + 1 if epoch is None else epoch)
        else:  # by counting, so that `T_cur` and `T_i` can be assigned
            self.T_cur, self._counted = self.T_cur + 1, self.last_epoch + 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        super()._update_lr(epoch)


class OneCycleLR(LRScheduler):
    """Raises the rate to `max_lr` and lowers it far below its start, with momentum going the other way.

    Step it after every batch, `total_steps` or `epochs * steps_per_epoch` times.
    """

    _unread: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ["_schedule_phases", "_anneal_func", "_annealing_cos", "_annealing_linear"], "override get_lr"
    )

    def __init__(
        self, optimizer: Optimizer, max_lr: float | Sequence[float], total_steps: int | None = None,
        epochs: int | None = None, steps_per_epoch: int | None = None, pct_start: float = 0.3,
        anneal_strategy: str = "cos", cycle_momentum: bool = True, base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95, div_factor: float = 25.0, final_div_factor: float = 1e4,
        three_phase: bool = False, last_epoch: int = -1,
    ) -> None:  # fmt: skip
        self._attach(optimizer)
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        self._require(total > 0, "needs a positive total_steps, or epochs and steps_per_epoch")
        self._require(0 <= pct_start <= 1, f"pct_start must be in [0, 1], got {pct_start}")
        self._require(anneal_strategy in ("cos", "linear"), f"anneal in 'cos' or 'linear', not {anneal_strategy!r}")
        has_momentum = optimizer.defaults.keys() & {"momentum", "betas"}
        self._require(has_momentum or not cycle_momentum, "this optimizer has no momentum; pass cycle_momentum=False")
        self.total_steps, self.cycle_momentum, self._anneal_func_type = total, cycle_momentum, anneal_strategy
        # The step of each turning point, and the keys under which a group holds its rate and momentum there.
        peak = pct_start * total - 1
        self._turns = [(0, "initial_lr", "max_momentum"), (peak, "max_lr", "base_momentum")]
        if three_phase:
            self._turns.append((2 * peak, "initial_lr", "max_momentum"))
        self._turns.append((total - 1, "min_lr", "max_momentum"))
        given = {"max_lr": max_lr, "base_momentum": base_momentum, "max_momentum": max_momentum}
        columns = [self._for_each_group(option, value) for option, value in given.items()]
        for group, highest, low, high in zip(optimizer.param_groups if last_epoch == -1 else (), *columns):
            first = highest / div_factor
            group.update(initial_lr=first, max_lr=highest, min_lr=first / final_div_factor)
            if cycle_momentum:
                group.update(base_momentum=low, max_momentum=high)
        super().__init__(optimizer, last_epoch)

    def _annealed(self, momentum: bool) -> list[float]:
        """Each group's rate, or its momentum, between the turning points on either side of this step."""
        step = self.last_epoch
        self._require(step <= self.total_steps, f"stepped {step} times, but total_steps is {self.total_steps}")
        turns = [(at, momentum_key if momentum else rate_key) for at, rate_key, momentum_key in self._turns]
        after = next((index for index, (at, _) in enumerate(turns[1:], 1) if step <= at), len(turns) - 1)
        (start, start_key), (end, end_key) = turns[after - 1], turns[after]
        done = (step - start) / (end - start) if end != start else 1
        anneal = _cosine if self._anneal_func_type == "cos" else _line
        return [anneal(group[start_key], group[end_key], done) for group in self.optimizer.param_groups]

    def get_lr(self) -> list[float]:
        return self._annealed(momentum=False)

    def _set(self, rates: Iterable[float]) -> None:
        super()._set(rates)
        if self.cycle_momentum:
            _set_momenta(self.optimizer.param_groups, self._annealed(momentum=True))


def _set_momenta(groups: Sequence[Group], momenta: Sequence[float]) -> None:
    if "betas" in groups[0]:
        set_option(groups, "betas", [(first, *group["betas"][1:]) for group, first in zip(groups, momenta)])
    else:
        set_option(groups, "momentum", momenta)


class CyclicLR(LRScheduler):
    """Takes the rate up to `max_lr` and back, again and again, with momentum going the other way. Step it every batch.

    The height stays ("triangular"), halves with each cycle ("triangular2"), is `gamma ** step` ("exp_range"), or is
    `scale_fn` of the cycle or, with `scale_mode="iterations"`, of the step.
    """

    def __init__(
        self, optimizer: Optimizer, base_lr: float | Sequence[float], max_lr: float | Sequence[float],
        step_size_up: int = 2000, step_size_down: int | None = None, mode: str = "triangular", gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None, scale_mode: str = "cycle", cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8, max_momentum: float | Sequence[float] = 0.9, last_epoch: int = -1,
    ) -> None:  # fmt: skip
        building, groups = self._attach(optimizer), optimizer.param_groups
        self._require(scale_fn or mode in ("triangular", "triangular2", "exp_range"), f"there is no mode {mode!r}")
        down = step_size_up if step_size_down is None else step_size_down
        self._require(step_size_up > 0 and down >= 0, f"cannot go up for {step_size_up} steps and down for {down}")
        has_momentum = optimizer.defaults.keys() & {"momentum", "betas"}
        self._require(has_momentum or not cycle_momentum, "this optimizer has no momentum; pass cycle_momentum=False")
        self.total_size, self.step_ratio = float(step_size_up + down), step_size_up / (step_size_up + down)
        self.mode, self.gamma, self.cycle_momentum, self._scale_fn_custom = mode, gamma, cycle_momentum, scale_fn
        self.scale_mode = scale_mode if scale_fn else "iterations" if mode == "exp_range" else "cycle"
        lowest, self.max_lrs = self._for_each_group("base_lr", base_lr), self._for_each_group("max_lr", max_lr)
        if cycle_momentum:
            self.use_beta1 = "betas" in has_momentum
            self.base_momentums = self._for_each_group("base_momentum", base_momentum)
            self.max_momentums = self._for_each_group("max_momentum", max_momentum)
            for group, low, high in zip(groups, self.base_momentums, self.max_momentums):
                group.update(base_momentum=low, max_momentum=high)
        for group, rate in zip(groups, lowest):
            group.setdefault("initial_lr", rate)
        self.base_lrs, self.last_epoch = [*map(float, lowest)], last_epoch
        self._initial_step()
        building.finish(optimizer)

    def scale_fn(self, x: float) -> float:
        """The share of the full height in cycle `x`, or at step `x`."""
        if self._scale_fn_custom:
            return self._scale_fn_custom(x)
        return self.gamma**x if self.mode == "exp_range" else 0.5 ** (x - 1) if self.mode == "triangular2" else 1

    def _between(self, starts: Sequence[float], peaks: Sequence[float]) -> list[float]:
        cycles, done = divmod(self.last_epoch / self.total_size, 1)
        height = done / self.step_ratio if done <= self.step_ratio else (1 - done) / (1 - self.step_ratio)
        height *= self.scale_fn(int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        return [_line(start, peak, height) for start, peak in zip(starts, peaks)]

    def get_lr(self) -> list[float]:
        return self._between(self.base_lrs, self.max_lrs)

    def _set(self, rates: Iterable[float]) -> None:
        super()._set(rates)
        if self.cycle_momentum:
            _set_momenta(self.optimizer.param_groups, self._between(self.max_momentums, self.base_momentums))

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_scale_fn_custom": _attributes(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "_scale_fn_custom": self._scale_fn_custom})
        if state := state_dict.get("_scale_fn_custom"):
            vars(self._scale_fn_custom).update(state)


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` when a metric has not improved for more than `patience` epochs."""

    best: float
    cooldown_counter: int
    num_bad_epochs: int

    def __init__(
        self, optimizer: Optimizer, mode: str = "min", factor: float = 0.1, patience: int = 10,
        threshold: float = 1e-4, threshold_mode: str = "rel", cooldown: int = 0, min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:  # fmt: skip
        self._attach(optimizer)
        self._require(mode in ("min", "max"), f"mode must be 'min' or 'max', got {mode!r}")
        self._require(threshold_mode in ("rel", "abs"), f"threshold_mode is 'rel' or 'abs', not {threshold_mode!r}")
        self._require(0 <= factor < 1, f"factor must be in [0, 1), got {factor}")
        self.factor, self.patience, self.cooldown, self.eps = factor, patience, cooldown, eps
        self.min_lrs = self._for_each_group("min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.last_epoch, self._last_lr = 0, self._rates()
        self._init_is_better(mode=mode, threshold=threshold, threshold_mode=threshold_mode)
        self._reset()

    @property
    def in_cooldown(self) -> bool:
        """Whether the rate was lowered so lately that bad epochs are not counted."""
        return self.cooldown_counter > 0

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Note this epoch's value of the metric, such as the validation loss."""
        announce_step()
        value = float(metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self._is_better(value, self.best):
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._reduce_lr(self.last_epoch)
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = self._rates()

    # Subclasses override these under PyTorch's names.

    def _init_is_better(self, mode: str, threshold: float, threshold_mode: str) -> None:
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.mode_worse = math.inf if mode == "min" else -math.inf

    def _reset(self) -> None:
        self.best, self.num_bad_epochs, self.cooldown_counter = self.mode_worse, 0, 0

    def _is_better(self, a: float, best: float) -> bool:
        sign = -1 if self.mode == "min" else 1
        margin = sign * self.threshold
        return a * sign > (best * (1 + margin) if self.threshold_mode == "rel" else best + margin) * sign

    def _reduce_lr(self, epoch: int) -> None:
        rates = self._rates()
        floors = self.min_lrs + [self.default_min_lr or 0] * (len(rates) - len(self.min_lrs))
        lowered = [max(rate * self.factor, floor) for rate, floor in zip(rates, floors)]
        self._set(new if old - new > self.eps else old for old, new in zip(rates, lowered))


class _Combined(LRScheduler):
    """A scheduler made of others."""

    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        self._schedulers = list(schedulers)
        self._require(self._schedulers, "expected at least one scheduler")
        for scheduler in self._schedulers:
            self._require(isinstance(scheduler, LRScheduler), f"expected schedulers, got {type(scheduler).__name__}")
            self._require(not isinstance(scheduler, ReduceLROnPlateau), "step ReduceLROnPlateau by itself")
            optimizer = optimizer or scheduler.optimizer
            self._require(scheduler.optimizer is optimizer, "all schedulers must have the same optimizer")
        self._attach(self._schedulers[0].optimizer)
        self._last_lr = self._rates()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        states = state_dict.get("_schedulers", ())
        self._require(len(states) == len(self._schedulers), f"the saved state is of {len(states)} schedulers")
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})
        for scheduler, state in zip(self._schedulers, states):
            scheduler.load_state_dict(state)


class ChainedScheduler(_Combined):
    """Steps several schedulers together."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(optimizer, schedulers)

    def step(self) -> None:  # type: ignore[override]
        """Set the rates of the next epoch."""
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()

    def _restart(self) -> None:
        for scheduler in self._schedulers:
            scheduler._restart()
        self._last_lr = self._rates()


class SequentialLR(_Combined):
    """Hands over to the next scheduler at each milestone. Each starts from the optimizer's first rate."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, schedulers)
        self._milestones = list(milestones)
        self._require(len(milestones) == len(schedulers) - 1, "expected one milestone fewer than schedulers")
        self._require(self._milestones == sorted(milestones), f"the milestones {milestones} must not decrease")
        self.last_epoch = -1
        building = self._attach(optimizer)
        for _ in range(last_epoch + 2):
            self.step()
        building.finish(optimizer)

    def step(self) -> None:  # type: ignore[override]
        """Set the rates of the next epoch."""
        self.last_epoch += 1
        scheduler = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch == 0 or self.last_epoch in self._milestones:
            self._set(group["initial_lr"] for group in self.optimizer.param_groups)
            scheduler._restart()
        else:
            scheduler.step()
        self._last_lr = self._rates()


if not TYPE_CHECKING:
    __getattr__ = refuse_unknown(__name__)

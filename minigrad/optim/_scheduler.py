"""The base class of schedules for learning rates."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from .._base.unread import RefusesUnread
from .._core import graph_break, is_tensor
from .optimizer import Group, Optimizer, refilled

_SCHEDULED = "lr", "momentum", "betas"
_DERIVED = {"optimizer", "default_min_lr", "mode_worse", "T_cur", "T_i"}  # attributes that a saved state may lack


def announce_step() -> None:
    """Tell a trace that a scheduler is stepping."""
    graph_break("scheduler.step()", "call it after the compiled function, which reads the new rates")


def set_option(groups: Sequence[Group], key: str, values: Iterable[Any]) -> None:
    """Give each group its value of one option."""
    for group, value in zip(groups, refilled(zip([group[key] for group in groups], values))):
        group[key] = value


def _scheduled(group: Group) -> Group:
    """The options that schedulers change, as they are now."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return tuple(map(plain, value))
        return value.tolist() if is_tensor(value) else value

    return {key: plain(group[key]) for key in _SCHEDULED if key in group}


class _Overwritten:
    """The options that an optimizer had before schedulers were built on it, each of which takes a first step.

    If they came from a checkpoint, loading a scheduler brings them back. Nothing else about loading sets a rate.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self.groups = list(optimizer.param_groups)
        resumed = all("initial_lr" in group for group in self.groups)
        self.before = [*map(_scheduled, self.groups)] if resumed else []
        self.finish(optimizer)

    def finish(self, optimizer: Optimizer) -> None:
        """Note what building has left."""
        self.after, vars(optimizer)["_overwritten"] = [*map(_scheduled, self.groups)], self

    @staticmethod
    def of(optimizer: Optimizer) -> _Overwritten | None:
        """The optimizer's, unless its options have been loaded, scheduled or assigned since."""
        found, groups = vars(optimizer).get("_overwritten"), optimizer.param_groups
        same = found and [*map(id, found.groups)] == [*map(id, groups)] and found.after == [*map(_scheduled, groups)]
        return found if same else None

    def undo(self) -> None:
        """Put back what building changed."""
        for key in _SCHEDULED:
            changed = [i for i, options in enumerate(self.before) if options.get(key) != self.after[i].get(key)]
            set_option([self.groups[i] for i in changed], key, [self.before[i][key] for i in changed])


class LRScheduler(RefusesUnread):
    """Subclass this and define `get_lr` from `base_lrs` and `last_epoch`, the number of steps so far.

    To resume, load a `state_dict`, or pass the last finished epoch with an optimizer that has been scheduled before.
    """

    # Subclasses that were written for PyTorch read these.
    _get_lr_called_within_step = _is_initial = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        building = self._attach(optimizer)
        if last_epoch != -1 and not all("initial_lr" in group for group in optimizer.param_groups):
            raise KeyError(f"{type(self).__name__}: last_epoch needs 'initial_lr'; load the optimizer's state first")
        self.base_lrs = [float(group.setdefault("initial_lr", float(group["lr"]))) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()
        building.finish(optimizer)

    def get_lr(self) -> list[float]:
        """The rate of each group for `last_epoch`. It is for `step` to call: to see the rates, use `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr(self)")

    def get_last_lr(self) -> list[float]:
        """The rate that this scheduler last gave to each group."""
        return list(self._last_lr)

    def step(self, epoch: int | None = None) -> None:
        """Set the rates of the next epoch, or of the one given."""
        announce_step()
        self._step_count += 1
        self._update_lr(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The settings and the progress, without the optimizer."""
        return {key: copy.copy(value) for key, value in vars(self).items() if key != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from a `state_dict`, ours or PyTorch's. The rates are the optimizer's: load that before or after."""
        settings = {key for key in vars(self) if key[0] != "_"} - _DERIVED
        missing = settings - state_dict.keys() if type(self).__module__.startswith("minigrad.") else ()
        self._require(not missing, f"the saved state lacks {sorted(missing)}; it is from another kind of scheduler")
        groups = self.optimizer.param_groups
        count = len(state_dict.get("_last_lr", groups))
        self._require(count == len(groups), f"the saved state has {count} rates for {len(groups)} groups")
        vars(self).update({key: copy.copy(value) for key, value in state_dict.items()})
        if overwritten := _Overwritten.of(self.optimizer):
            overwritten.undo()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def _update_lr(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._get_lr_called_within_step = True
        rates = self.get_lr() if epoch is None else self._get_closed_form_lr()
        self._get_lr_called_within_step = False
        self._set(rates)

    def _get_closed_form_lr(self) -> list[float]:
        """The rates of `last_epoch`, whatever they were before."""
        return self.get_lr()

    def _restart(self) -> None:
        """Take the step to epoch 0 again, from the optimizer's current rates."""
        self.last_epoch = -1
        self._initial_step()

    def _attach(self, optimizer: Optimizer) -> _Overwritten:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: expected an Optimizer, got {type(optimizer).__name__}")
        self.optimizer = optimizer
        return _Overwritten.of(optimizer) or _Overwritten(optimizer)

    def _require(self, condition: object, message: str) -> None:
        if not condition:
            raise ValueError(f"{type(self).__name__}: {message}")

    def _for_each_group(self, option: str, value: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, list | tuple) else [value] * count
        self._require(len(values) == count, f"got {len(values)} values of {option} for {count} parameter groups")
        return values

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _set(self, rates: Iterable[float]) -> None:
        rates = [*map(float, rates)]
        self._require(len(rates) == len(self.optimizer.param_groups), "add all parameter groups before the scheduler")
        set_option(self.optimizer.param_groups, "lr", rates)
        vars(self.optimizer).pop("_overwritten", None)
        self._last_lr = self._rates()

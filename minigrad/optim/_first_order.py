"""What the optimizers that follow one gradient share: checks, lazy state, and one update for many parameters."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, repeat
from operator import attrgetter, itemgetter
from types import NoneType
from typing import Any

from .._base import dtypes
from .._base.errors import ShapeError
from .._core import assume, grad_mode, runtime_scalars
from .._core.dispatch_modes import active_modes
from .._tensor import Tensor
from ..backends._devices import CPU
from ..ops._creation import filled
from ..ops._pairs import view_as_real
from ..ops._planning.functions import update_in_place
from .optimizer import Group, Optimizer, Params

_GRAD, _IS_SPARSE = attrgetter("_grad"), attrgetter("_is_sparse")
_KIND = attrgetter("_backend", "_array.dtype", "_grad._is_sparse")
_HINTS = ("foreach", "fused", "capturable")
_SWITCHES = ("weight_decay", "decoupled_weight_decay", "momentum", "nesterov", "amsgrad", "centered", "maximize")


def update_dtype(dtype: dtypes.dtype) -> dtypes.dtype:
    """The dtype that updates are worked in. In float16, `eps` and the squares of small gradients would be zero."""
    return dtypes.float32 if dtype.itemsize == 2 else dtype


def check_numbers(name: str, group: Group, keys: Sequence[str]) -> None:
    """Refuse a group in which one of these options is absent, negative or NaN."""
    for key in keys:
        if key not in group:
            raise ValueError(f"{name}: the saved options lack {key!r}; they come from another kind of optimizer")
        if not group[key] >= 0:
            raise ValueError(f"{name}: {key} must be at least 0, got {group[key]}")


class FirstOrder(Optimizer):
    """A subclass names its numbers and its buffers, and defines `_coefficients` and `_update`."""

    _numbers: tuple[str, ...]  # the options that cannot be negative
    _counts_steps = True
    _takes_dense, _takes_sparse = True, False  # gradients

    def __init__(self, params: Params, hints: dict[str, Any], **defaults: Any) -> None:
        if unknown := hints.keys() - {*_HINTS, "differentiable"}:
            raise TypeError(f"{type(self).__name__}: unexpected keyword argument {min(unknown)!r}")
        super().__init__(params, {**defaults, **hints})

    def _buffers(self, group: Group) -> dict[str, float]:
        """The state tensors that each parameter of this group needs, and their first values."""
        raise NotImplementedError

    def _shape(self, key: str, param: Tensor) -> Sequence[int] | None:
        """The shape of one of a parameter's buffers, or None if it does without."""
        return param.shape

    def _tallies(self, group: Group) -> dict[str, float]:
        """The numbers that each parameter's state holds beside its step count, and their first values."""
        return {}

    def _switches(self, group: Group) -> Any:
        """All that `_update` asks of the options."""
        return tuple(map(bool, map(group.get, _SWITCHES)))

    def _coefficients(self, group: Group, count: float) -> Sequence[float]:
        """Every number that step number `count` multiplies or adds. A compiled step asks for them in each replay.

        Any tallies follow `count`, as 0-d arrays to update.
        """
        raise NotImplementedError

    def _update(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> None:
        """Change parameters of one device and dtype, and a list of each of their buffers.

        Any other package's gets the `numbers` as 0-d tensors. Ours get floats, which are quicker, but which a trace
        knows by identity: so do no arithmetic on them, and ask `group` only for what `_switches` gives.
        """
        raise NotImplementedError

    def _run_kernel(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> bool:
        """Do all that `_update` does in a hand-written kernel, if one applies, and say whether it did."""
        return False

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters that have a gradient. A closure computes the loss first; the loss is returned."""
        if hasattr(self, "_init_group"):
            raise TypeError(f"{type(self).__name__}: minigrad's step never calls _init_group; write the whole step")
        loss = None
        if closure is not None:
            with grad_mode(True):
                loss = closure()
        with grad_mode(False):
            for group in self.param_groups:
                for count, counters, columns in self._batches(group):
                    if active_modes:
                        assume("an optimizer's options or counts", functools.partial(self._outline, group, counters))
                    numbers = runtime_scalars(self._advance, group, counters, count)
                    (self._run_sparse if columns[1][0]._is_sparse else self._run)(group, numbers, *columns)
        return loss

    def _run_sparse(self, group: Group, numbers: Any, *columns: Any) -> None:
        """`_run` on the rows that have a gradient: or on all of them, if momentum or decay moves the others too."""
        for param, grad, *buffers in zip(*columns):
            if group.get("momentum") or group.get("weight_decay"):
                self._run(group, numbers, *[[x] for x in (param, grad.to_dense(), *buffers)])
                continue
            grad = grad.coalesce()
            rows = grad.indices().unbind()
            parts = [x[rows] for x in (param, *buffers)]
            self._run(group, numbers, *[[x] for x in (parts[0], grad.values(), *parts[1:])])
            for whole, part in zip((param, *buffers), parts):
                whole[rows] = part

    def _run(self, group: Group, numbers: Any, *columns: Any) -> None:
        """`_update` as one kernel or one fused plan, with complex numbers as pairs."""
        if (dtype := columns[0][0].dtype).is_complex:
            columns = tuple([[*map(view_as_real, column)] for column in columns])
        if not self._update.__module__.startswith("minigrad."):
            numbers = [filled((), x, update_dtype(dtype.to_real()), columns[0][0]._backend) for x in numbers]
            self._update_widened(group, numbers, *columns)
        elif dtype.itemsize == 2 or not self._run_kernel(group, numbers, *columns):
            self._run_planned(group, numbers, *columns)

    def _run_planned(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> None:
        def update(tensors: Sequence[Tensor], numbers: Sequence[float]) -> None:
            given = iter(tensors)
            first, *states = ([x if x is None else next(given) for x in column] for column in (params, *buffers))
            self._update_widened(group, numbers, first, [*given], *states)

        written = [x for x in chain(params, *buffers) if x is not None]
        options: Any = type(self), self._switches(group)
        update_in_place(update, options, written, grads, numbers)

    def _update_widened(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> None:
        if params[0]._array.itemsize > 2:
            self._update(group, numbers, params, grads, *buffers)
            return
        for param, grad, *states in zip(params, grads, *buffers):  # one at a time, so that the copies stay small
            self._update(group, numbers, [wide := param.float()], [grad.float()], *[[x] for x in states])
            param.copy_(wide)

    def _by_tally(self, group: Group, counters: Sequence[Any]) -> list[Sequence[Any]]:
        size = len(counters) // (1 + len(self._tallies(group))) or 1
        return [counters[start : start + size] for start in range(0, len(counters), size)]

    def _outline(self, group: Group, counters: Sequence[Any]) -> Any:
        """All that decides which ops an update runs."""
        return [len({*map(float, column)}) for column in self._by_tally(group, counters)], self._switches(group)

    def _advance(self, group: Group, counters: Sequence[Any], count: float) -> tuple[float, ...]:
        if counters and self._tallies(group):
            steps, *tallies = self._by_tally(group, counters)
        else:
            steps, tallies = counters, []
        count = steps[0].item() + 1 if steps else count
        numbers = tuple(map(float, self._coefficients(group, count, *map(itemgetter(0), tallies))))
        for step in steps:
            step[()] = count
        for first, *others in tallies:
            for other in others:
                other[()] = first
        return numbers

    def _batches(self, group: Group) -> list[tuple[float, list[Any], list[Any]]]:
        """The parameters that can share an update: their count, their tallies' arrays, and the columns for `_run`.

        It works a column at a time, since for small models a loop over the parameters takes longer than the update.
        """
        params = [x for x in dict.fromkeys(group["params"]) if x._grad is not None]  # once each, though listed twice
        if not params:
            return []
        columns, counters, buffers = [params, grads := [*map(_GRAD, params)]], [], self._buffers(group)
        for sparse in {*map(_IS_SPARSE, grads)}:
            if not (self._takes_sparse if sparse else self._takes_dense):
                kind, other = ("sparse", "SparseAdam, SGD or Adagrad") if sparse else ("dense", "Adam")
                raise RuntimeError(f"{type(self).__name__} does not support {kind} gradients; use {other} for them")
        states = [*map(self.state.__getitem__, params)] if buffers or self._counts_steps else []
        counts = [2.0] * len(params)  # without a counter, a step is known only as the first or a later one
        for key, first in buffers.items():
            columns.append(column := [*map(dict.get, states, repeat(key))])
            for index, param in enumerate(params) if NoneType in map(type, column) else ():
                if column[index] is None and (shape := self._shape(key, param)) is not None:
                    value: Any = float(first) * (1 + 1j if param.dtype.is_complex else 1)
                    column[index] = states[index][key] = filled(shape, value, update_dtype(param.dtype), param._backend)
                    counts[index] = 1.0
        for key, first in {"step": 0, **self._tallies(group)}.items() if self._counts_steps else ():
            counters.append(_tally_arrays(states, key, first))
        kinds = [*zip(map(_KIND, params), *map(map, repeat(float), counters or [counts]))]
        if kinds.count(kinds[0]) == len(kinds):
            return [(0 if counters else counts[0], [*chain(*counters)], columns)]
        places = defaultdict(list)
        for index, traits in enumerate(kinds):
            places[traits].append(index)
        return [
            (0 if counters else count, [x[i] for x in counters for i in rows], [[x[i] for i in rows] for x in columns])
            for (_, count, *_), rows in places.items()
        ]

    def _check_options(self, group: Group) -> None:
        check_numbers(type(self).__name__, group, self._numbers)
        betas = group.get("betas", ())
        if "betas" in self.defaults and (len(betas) != 2 or not all(0 <= beta < 1 for beta in betas)):
            raise ValueError(f"{type(self).__name__}: betas must be two numbers in [0, 1), got {betas}")
        if group.get("differentiable"):
            raise ValueError(f"{type(self).__name__}: differentiable=True is not supported; write the update with ops")

    def _state_dtype(self, param: Tensor, key: object) -> dtypes.dtype | None:
        ours = any(key in self._buffers(group) for group in [self.defaults, *self.param_groups])
        return update_dtype(param.dtype) if ours else super()._state_dtype(param, key)

    def _restored(self, value: Any, param: Tensor, key: object = None) -> Any:
        buffers = [name for group in [self.defaults, *self.param_groups] for name in self._buffers(group)]
        if key in buffers and isinstance(value, Tensor) and value.shape != self._shape(key, param):
            raise ShapeError(
                f"{type(self).__name__}.load_state_dict: the saved {key} has shape {value.shape}, but its parameter "
                f"has {param.shape}; give the optimizer the same parameters in the same order"
            )
        if key in self._tallies(self.defaults):  # PyTorch's loading may have made it a half
            key, value = "step", value.to(update_dtype(value.dtype)) if isinstance(value, Tensor) else value
        return super()._restored(value, param, key)


def _tally_arrays(states: list[dict[str, Any]], key: str, first: float) -> list[Any]:
    """A number in each state. It is a tensor, as in PyTorch, and stays on the CPU so that reading it never waits."""
    arrays = []
    for state in states:
        if type(tally := state.get(key)) is not Tensor or tally._backend is not CPU:
            dtype = dtypes.float32 if key == "step" else update_dtype(dtypes.get_default_dtype())
            tally = state[key] = filled((), float(first if tally is None else tally), dtype, CPU)
        arrays.append(tally._array.reshape(()) if tally._array.ndim else tally._array)  # scripts start one as zeros(1)
    return arrays


def average_in(average: Tensor, value: Tensor, old: float, new: float) -> Tensor:
    """Update a running average, and give it."""
    return average.copy_(average * old + value * new)


def descent_gradient(group: Group, param: Tensor, grad: Tensor, decay: float) -> Tensor:
    """The gradient of what is minimised, with weight decay."""
    grad = -grad if group["maximize"] else grad
    return grad + param * decay if decay else grad

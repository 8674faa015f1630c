"""What the optimizers that follow one gradient share: checks, lazy state, and one update for many parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from .._base import dtypes
from .._base.errors import ShapeError
from .._core import assume, grad_mode, runtime_scalars
from .._tensor import Tensor
from ..backends._devices import CPU
from ..ops._creation import filled
from .optimizer import Group, Optimizer, Params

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

    def __init__(self, params: Params, hints: dict[str, Any], **defaults: Any) -> None:
        if unknown := hints.keys() - {*_HINTS, "differentiable"}:
            raise TypeError(f"{type(self).__name__}: unexpected keyword argument {min(unknown)!r}")
        super().__init__(params, {**defaults, **hints})

    def _buffers(self, group: Group) -> dict[str, float]:
        """The state tensors that each parameter of this group needs, and their first values."""
        raise NotImplementedError

    def _coefficients(self, group: Group, count: float) -> Sequence[float]:
        """Every number that step number `count` multiplies or adds. A compiled step asks for them in each replay."""
        raise NotImplementedError

    def _update(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> None:
        """Change parameters of one device and dtype, and a list of each of their buffers.

        Any other package's gets the `numbers` as 0-d tensors. Ours get floats, which are quicker, but which a compiled
        step knows by identity: so do no arithmetic on them, and ask `group` only whether an option is zero.
        """
        raise NotImplementedError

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
                buffers = self._buffers(group)
                for (count, backend, dtype), params in self._batches(group, buffers).items():
                    grads: list[Any] = [param._grad for param in params]
                    states = [*map(self.state.__getitem__, params)] if buffers else []
                    columns = [[*map(itemgetter(key), states)] for key in buffers]
                    counters = [state["step"]._array for state in states] if self._counts_steps else []
                    assume("an optimizer's options or step counts", functools.partial(_outline, group, counters))
                    numbers: Any = runtime_scalars(self._advance, group, counters, 0 if counters else count)
                    if not self._update.__module__.startswith("minigrad."):
                        numbers = [filled((), x, update_dtype(params[0].dtype), backend) for x in numbers]
                    if dtype.itemsize > 2:
                        self._update(group, numbers, params, grads, *columns)
                        continue
                    wide = [param.float() for param in params]
                    self._update(group, numbers, wide, [grad.float() for grad in grads], *columns)
                    for param, new in zip(params, wide):
                        param.copy_(new)
        return loss

    def _advance(self, group: Group, counters: Sequence[Any], count: float) -> tuple[float, ...]:
        if counters:
            count = counters[0].item() + 1
            for counter in counters:
                counter[()] = count
        return tuple(map(float, self._coefficients(group, count)))

    def _batches(self, group: Group, buffers: dict[str, float]) -> dict[tuple[float, Any, Any], list[Tensor]]:
        """Make any state that is missing, and sort the parameters by step count, device and dtype."""
        batches: dict[tuple[float, Any, Any], list[Tensor]] = {}
        for param in dict.fromkeys(group["params"]):  # once each, though it be listed twice
            if param._grad is None:
                continue
            count = 2.0  # without a counter, a step is known only as the first or a later one
            state = self.state[param] if buffers or self._counts_steps else {}
            for key in buffers:
                if state.get(key) is None:
                    state[key] = filled(param.shape, buffers[key], update_dtype(param.dtype), param._backend)
                    count = 1.0
            if self._counts_steps:
                count = _steps_taken(state)
            batches.setdefault((count, param._backend, param._array.dtype), []).append(param)
        return batches

    def _check_options(self, group: Group) -> None:
        check_numbers(type(self).__name__, group, self._numbers)
        if group.get("differentiable"):
            raise ValueError(f"{type(self).__name__}: differentiable=True is not supported; write the update with ops")

    def _state_dtype(self, param: Tensor, key: object) -> dtypes.dtype | None:
        ours = any(key in self._buffers(group) for group in [self.defaults, *self.param_groups])
        return update_dtype(param.dtype) if ours else super()._state_dtype(param, key)

    def _restored(self, value: Any, param: Tensor, key: object = None) -> Any:
        buffers = [name for group in [self.defaults, *self.param_groups] for name in self._buffers(group)]
        if key in buffers and isinstance(value, Tensor) and value.shape != param.shape:
            raise ShapeError(
                f"{type(self).__name__}.load_state_dict: the saved {key} has shape {value.shape}, but its parameter "
                f"has {param.shape}; give the optimizer the same parameters in the same order"
            )
        return super()._restored(value, param, key)


def _steps_taken(state: dict[str, Any]) -> float:
    """The step count. It is a tensor, as in PyTorch, and stays on the CPU so that reading it never waits."""
    step = state.get("step", 0)
    if not isinstance(step, Tensor) or step._backend is not CPU:
        step = state["step"] = filled((), float(step), dtypes.float32, CPU)
    return step._array.item()


def _outline(group: Group, counters: Sequence[Any]) -> Any:
    """All that decides which ops an update runs."""
    return len({*map(float, counters)}), [*map(bool, map(group.get, _SWITCHES))]


def descent_gradient(group: Group, param: Tensor, grad: Tensor, decay: float) -> Tensor:
    """The gradient of what is minimised, with weight decay."""
    grad = -grad if group["maximize"] else grad
    return grad + param * decay if decay else grad

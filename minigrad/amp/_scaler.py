"""Loss scaling, which keeps small gradients from underflowing float16."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base import devices, dtypes
from .._base.caller import warn
from .._base.errors import DeviceError
from .._core import grad_mode, graph_break
from .._tensor import Tensor
from ..backends import _cuda
from ..ops import stack

if TYPE_CHECKING:
    from ..optim import Optimizer

_KEYS = "scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker"


class GradScaler:
    """Multiplies the loss by a scale that shrinks whenever a gradient overflows, and grows while none does.

    Each iteration calls `scale(loss).backward()`, `step(optimizer)` and `update()`. `step` waits once for a GPU.
    """

    def __init__(
        self, device: devices.DeviceLike = "cuda", init_scale: float = 2.0**16, growth_factor: float = 2.0,
        backoff_factor: float = 0.5, growth_interval: int = 2000, enabled: bool = True,
    ) -> None:  # fmt: skip
        if enabled and devices.device(device).type == "cuda":
            try:
                _cuda.find_gpus()
            except DeviceError:
                warn("GradScaler: there is no GPU, so it is disabled; for the CPU pass 'cpu'")
                enabled = False
        self._enabled = enabled
        self._scale, self._growth_tracker = _float32(init_scale), 0
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        if enabled:
            _check_scale(init_scale)
            _check_settings(growth_factor, backoff_factor, growth_interval)
        # Since the last update: for each unscaled optimizer, whether its gradients on each device were finite.
        self._finite: dict[int, list[Tensor]] = {}
        self._stepped: set[int] = set()
        self._used = False

    def scale(self, outputs: Any) -> Any:
        """A tensor, or each of several, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            self._used = True
            return outputs * outputs.new_full((), self._scale, dtype=dtypes.float32)
        if not isinstance(outputs, Iterable) or isinstance(outputs, str):
            raise ValueError(f"GradScaler.scale: expected a Tensor or several, got {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide an optimizer's gradients by the scale, as before clipping them. `step` then does not do it again."""
        if not self._enabled:
            return
        if not self._used:
            raise RuntimeError("GradScaler: no loss has been scaled; call scaler.scale(loss).backward() first")
        if id(optimizer) in self._finite:
            raise RuntimeError("GradScaler: unscale_() or step() has already unscaled these gradients; call update()")
        params = dict.fromkeys(param for group in optimizer.param_groups for param in group["params"])
        grads = [param.grad for param in params if param.grad is not None]
        if any(grad.dtype is dtypes.float16 for grad in grads):
            raise ValueError("GradScaler: float16 gradients would underflow again; keep the parameters in float32")
        inverse = _float32(1 / self._scale) if self._scale else math.inf
        finite: dict[devices.device, list[Tensor]] = {}
        with grad_mode(False):
            for grad in grads:
                grad = grad.mul_(inverse)
                values = grad._values() if grad._is_sparse else grad
                finite.setdefault(grad.device, []).append(values.isfinite().all())
        self._finite[id(optimizer)] = [stack(flags).all() for flags in finite.values()]

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients and call `optimizer.step`, unless any is inf or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs or any(map(callable, args)):
            raise RuntimeError("GradScaler.step: a closure's gradients would not be unscaled; call backward() first")
        if id(optimizer) in self._stepped:
            raise RuntimeError("GradScaler: step() has already been called for this optimizer; call update()")
        if id(optimizer) not in self._finite:
            self.unscale_(optimizer)
        graph_break("GradScaler.step()", "call it and update() outside the compiled function")
        result = optimizer.step(*args, **kwargs) if all(self._finite[id(optimizer)]) else None
        self._stepped.add(id(optimizer))
        return result

    def update(self, new_scale: Tensor | float | None = None) -> None:
        """End the iteration: shrink the scale after an overflow, or grow it after `growth_interval` without one."""
        if not self._enabled:
            return
        if new_scale is not None:
            _check_scale(float(new_scale))
            self._scale = _float32(float(new_scale))
        elif not any(self._finite.values()):
            raise RuntimeError("GradScaler.update: no gradient has been checked; call backward() and step() first")
        elif not all(map(all, self._finite.values())):
            self._scale, self._growth_tracker = _float32(self._scale * self._backoff_factor), 0
        elif self._growth_tracker + 1 < self._growth_interval:
            self._growth_tracker += 1
        else:
            grown = _float32(self._scale * self._growth_factor)
            self._scale, self._growth_tracker = grown if grown < math.inf else self._scale, 0
        self._finite, self._stepped = {}, set()

    def is_enabled(self) -> bool:
        """Whether it scales anything."""
        return self._enabled

    def get_scale(self) -> float:
        """The current scale, which is 1 if it is disabled."""
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """What the scale is multiplied by when it grows."""
        return self._growth_factor

    def get_backoff_factor(self) -> float:
        """What the scale is multiplied by after an overflow."""
        return self._backoff_factor

    def get_growth_interval(self) -> int:
        """After how many iterations without an overflow the scale grows."""
        return self._growth_interval

    def set_growth_factor(self, new_factor: float) -> None:
        """See `get_growth_factor`."""
        self._configure(new_factor, self._backoff_factor, self._growth_interval)

    def set_backoff_factor(self, new_factor: float) -> None:
        """See `get_backoff_factor`."""
        self._configure(self._growth_factor, new_factor, self._growth_interval)

    def set_growth_interval(self, new_interval: int) -> None:
        """See `get_growth_interval`."""
        self._configure(self._growth_factor, self._backoff_factor, new_interval)

    def _configure(self, growth: float, backoff: float, interval: int) -> None:
        _check_settings(growth, backoff, interval)
        self._growth_factor, self._backoff_factor, self._growth_interval = growth, backoff, interval

    def state_dict(self) -> dict[str, Any]:
        """The scale, the settings and the progress towards growing. It is empty if the scaler is disabled."""
        return {key: getattr(self, "_" + key.removeprefix("_")) for key in _KEYS} if self._enabled else {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Carry on from a `state_dict`."""
        if not self._enabled:
            return
        if missing := [key for key in _KEYS if key not in state_dict]:
            raise RuntimeError(f"GradScaler.load_state_dict: the state lacks {missing}; was its scaler disabled?")
        scale, growth, backoff, interval, tracker = (state_dict[key] for key in _KEYS)
        _check_scale(scale)
        self._configure(growth, backoff, interval)
        self._scale, self._growth_tracker = _float32(scale), tracker


def _float32(number: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(number))


def _check_scale(scale: float) -> None:
    if not 0 < _float32(scale) < math.inf:
        raise ValueError(f"GradScaler: the scale must be positive and within float32's range, got {scale}")


def _check_settings(growth: float, backoff: float, interval: int) -> None:
    if not (growth > 1 and 0 < backoff < 1 and interval >= 1):
        raise ValueError(
            "GradScaler: expected growth_factor > 1, 0 < backoff_factor < 1 and growth_interval >= 1, "
            f"got {growth}, {backoff} and {interval}"
        )

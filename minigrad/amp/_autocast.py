"""Switching autocast on and off, for the current thread only. `ops/_declare.py` has what it does to ops."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar, cast

from .._base import dtypes
from .._base.errors import DeviceError, DTypeError
from .._base.interrupts import always_runs
from .._core.modes import autocast_mode, modes
from ..ops._declare import cast_float

F = TypeVar("F", bound=Callable[..., Any])

_DEFAULTS = {"cpu": dtypes.bfloat16, "cuda": dtypes.float16}


def _checked(name: str, device_type: str) -> str:
    if device_type not in _DEFAULTS:
        raise DeviceError(f"{name}: device_type must be 'cpu' or 'cuda', got {device_type!r}; use a device's .type")
    return device_type


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is in an `autocast` block for a type of device."""
    return _checked("is_autocast_enabled", device_type) in modes.autocast


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    """The dtype of this thread's `autocast` block for a type of device, or outside one the default."""
    return modes.autocast.get(device_type, _DEFAULTS[_checked("get_autocast_dtype", device_type)])


class autocast:
    """In a `with` block or a decorated function, products on one type of device run in `dtype`, and losses in float32.

    `dtype` defaults to the enclosing block's, or to bfloat16 on "cpu" and float16 on "cuda". `cache_enabled` is a hint.
    """

    def __init__(
        self, device_type: str, dtype: dtypes.dtype | None = None, enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:  # fmt: skip
        self._device_type = _checked("autocast", device_type)
        self._dtype = get_autocast_dtype(device_type) if dtype is None else dtype
        if enabled and self._dtype not in (dtypes.float16, dtypes.bfloat16, dtypes.float32):
            raise DTypeError(f"autocast: dtype must be float16, bfloat16 or float32, not {dtype}")
        self._enabled = enabled
        self._outer: dict[int, list[Mapping[str, dtypes.dtype]]] = {}  # one object may be entered again, by any thread

    def __enter__(self) -> Self:
        outer = self._outer.setdefault(threading.get_ident(), [])
        others = {kind: dtype for kind, dtype in modes.autocast.items() if kind != self._device_type}
        outer += [modes.autocast]
        modes.autocast = {**others, self._device_type: self._dtype} if self._enabled else others
        return self

    @always_runs
    def __exit__(self, *exception: object) -> None:
        outer = self._outer[threading.get_ident()]
        modes.autocast = outer[-1]
        del outer[-1]

    def __call__(self, function: F) -> F:
        @functools.wraps(function)
        def switched(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return cast(F, switched)


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: dtypes.dtype | None = None
) -> Any:
    """Decorates a Function's `forward` for `custom_bwd`. With `cast_inputs`, it runs in that dtype without autocast."""
    _checked("custom_fwd", device_type)
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *inputs: Any) -> Any:
        state = dict(modes.autocast)
        if cast_inputs is not None and device_type in state:
            del state[device_type]
            inputs = tuple([cast_float(x, {device_type: cast_inputs}) for x in inputs])
        ctx._autocast = state
        with autocast_mode(state):
            return fwd(ctx, *inputs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorates a Function's `backward`, so that it runs under the same autocast as its `custom_fwd` did."""
    _checked("custom_bwd", device_type)
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        if not hasattr(ctx, "_autocast"):
            raise RuntimeError("custom_bwd: decorate the Function's forward with custom_fwd too")
        with autocast_mode(ctx._autocast):
            return bwd(ctx, *grads)

    return backward

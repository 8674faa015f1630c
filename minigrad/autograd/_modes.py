"""Switching recording on and off, for the current thread only."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from .._base.interrupts import always_runs, made_for_with
from .._core import grad_mode, modes

F = TypeVar("F", bound=Callable[..., Any])


class _Switch:
    """A context manager and a decorator. One object may be entered again, and from several threads."""

    _enabled: bool

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if args and callable(args[0]):  # a decorator without parentheses
            return cls()(args[0])
        switch = super().__new__(cls)
        switch._outer = {}
        return switch

    _outer: dict[int, list[bool]]

    def __enter__(self) -> None:
        outer = self._outer.setdefault(threading.get_ident(), [])
        outer += [modes.grad_enabled]
        modes.grad_enabled = self._enabled

    @always_runs
    def __exit__(self, *exception: object) -> None:
        outer = self._outer[threading.get_ident()]
        modes.grad_enabled = outer[-1]
        del outer[-1]

    def __call__(self, function: F) -> F:
        def switched(*args: Any, **kwargs: Any) -> Any:
            with grad_mode(self._enabled):
                return function(*args, **kwargs)

        def switched_generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = function(*args, **kwargs)
            resume, value = generator.send, None
            while True:
                try:
                    with grad_mode(self._enabled):  # only while it runs: its consumer keeps its own mode
                        item = resume(value)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, value = generator.send, (yield item)
                except BaseException as error:
                    resume, value = generator.throw, error

        wrapper = switched_generator if inspect.isgeneratorfunction(function) else switched
        return cast(F, functools.wraps(function)(wrapper))


class no_grad(_Switch):
    """Record nothing, in a `with` block or a decorated function."""

    _enabled = False


class enable_grad(_Switch):
    """Record again, inside `no_grad`."""

    _enabled = True


class inference_mode(_Switch):
    """`no_grad`, or with `mode=False` `enable_grad`. Its results are ordinary tensors."""

    def __init__(self, mode: bool = True) -> None:
        self._enabled = not mode


class set_grad_enabled(_Switch):
    """Turn recording on or off: from now on, or for a `with` block or a decorated function."""

    def __init__(self, mode: bool) -> None:
        self._enabled = bool(mode)
        self._before: bool | None = None
        if not made_for_with():
            self._before, modes.grad_enabled = modes.grad_enabled, self._enabled

    def _undo(self) -> None:
        if self._before is not None:
            modes.grad_enabled, self._before = self._before, None

    def __enter__(self) -> None:
        self._undo()
        super().__enter__()

    def __call__(self, function: F) -> F:
        self._undo()
        return super().__call__(function)


def is_grad_enabled() -> bool:
    """Whether this thread records ops."""
    return modes.grad_enabled

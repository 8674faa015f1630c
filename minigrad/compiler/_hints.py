"""Hints for PyTorch's compiler. Ours needs none, since it skips Python only where that changes nothing."""

from __future__ import annotations

from typing import Any, TypeVar

F = TypeVar("F")


def allow_in_graph(fn: F) -> F:
    """The function itself."""
    return fn


assume_constant_result = allow_in_graph


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """The function itself, as `@disable` or `@disable(...)`. A call that cannot be traced is eager anyway."""
    return allow_in_graph if fn is None else fn


def is_dynamo_compiling() -> bool:
    """False: tracing runs the Python as it is."""
    return False


def is_exporting() -> bool:
    """False: there is no `torch.export`."""
    return False


def reset() -> None:
    """Nothing: each compiled function holds its own traces, which go when it does."""


def cudagraph_mark_step_begin() -> None:
    """Nothing: a replay never overwrites the results of an earlier one."""


def list_backends() -> list[str]:
    """The default's name alone. Whichever is named, there is one backend."""
    return ["inductor"]

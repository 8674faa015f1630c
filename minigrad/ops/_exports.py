"""Gives public functions a clear error for an argument that should have been a tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from .._base.pytree import flatten
from .._core import is_tensor


def refuse_non_tensors(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """After a call has failed, name an argument that should have been a tensor. Checking first would cost time."""
    import inspect

    signature = inspect.signature(function)
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        parameter = signature.parameters[name]
        wanted = str(parameter.annotation)
        if "Tensor" not in wanted or (value is None and "None" in wanted):
            continue
        several = "Sequence[Tensor]" in wanted or parameter.kind is inspect.Parameter.VAR_POSITIONAL
        for item in flatten(value)[0] if several else [value]:
            if not is_tensor(item) and not (isinstance(item, int | float) and ("float" in wanted or "int" in wanted)):
                raise TypeError(
                    f"{function.__name__}: expected a Tensor, got {type(item).__name__} for `{name}`; "
                    "use minigrad.tensor(data)"
                ) from None


@functools.cache  # two names for one function stay one function
def _explained(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except AttributeError:
            refuse_non_tensors(function, args, kwargs)
            raise

    return public


def explain_exports(namespace: dict[str, Any]) -> None:
    """Give `refuse_non_tensors` to the functions in a module's `__all__`. Methods and layers call the bare ones."""
    for name in namespace["__all__"]:
        if isinstance(function := namespace[name], FunctionType) and not hasattr(function, "__wrapped__"):
            namespace[name] = public = _explained(function)
            if public.__module__ == function.__module__:  # pickle must find it under its own name
                public.__module__, public.__qualname__ = namespace["__name__"], name

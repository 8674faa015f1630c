"""Declares a function to be an op: what autocast does to its arguments, and what a wrong argument is told."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar

from .._base.dtypes import dtype, float32, float64
from .._base.errors import type_name
from .._base.pytree import flatten
from .._core import is_tensor, modes
from ._out import call_into
from ._planning.functions import call_composite

P = ParamSpec("P")
R = TypeVar("R")
_HANDLED_HERE = frozenset({"axis", "keepdims", "out"})

# From autocast's dtype for each type of device to the dtype that an op's floats take there.
Autocast: TypeAlias = Callable[[Mapping[str, dtype]], Mapping[str, dtype]]


def to_half(enabled: Mapping[str, dtype]) -> Mapping[str, dtype]:
    """For products."""
    return enabled


def to_float32(enabled: Mapping[str, dtype]) -> Mapping[str, dtype]:
    """For losses, and ops that outgrow float16 on any device."""
    return dict.fromkeys(enabled, float32)


def to_float32_on_gpu(enabled: Mapping[str, dtype]) -> Mapping[str, dtype]:
    """For ops that outgrow float16. As in PyTorch, autocast for the CPU leaves them alone."""
    return dict.fromkeys(enabled.keys() & {"cuda"}, float32)


def cast_float(x: Any, dtypes: Mapping[str, dtype]) -> Any:
    """A float tensor, unless it is float64, in the dtype named for its type of device. Anything else as it is."""
    if dtypes and is_tensor(x) and x.dtype.is_floating_point and x.dtype is not float64:
        return x.to(dtype=dtypes.get(x.device.type))
    return x


def tensor_op(
    autocast: Autocast | None = None, uncast: str = "", planned: bool | Literal["linear"] = False
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Marks a function of tensors. A list or an array in place of one gets a clear error, and `axis` means `dim`.
    It also takes `out=`.

    Under autocast its arguments, but for the one named `uncast`, are first cast as `autocast` says. The casts are
    recorded, so backward needs to know nothing of them.

    A `planned` composite is one op on small inputs, replayed from a plan. It must return new memory, in which only a
    first, floating result has a gradient; and must not write, draw random numbers or read values. Call it
    "linear" if its parts save nothing for backward.
    """
    is_linear = planned == "linear"

    def declare(function: Callable[P, R]) -> Callable[P, R]:
        code = function.__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]

        @functools.wraps(function)
        def op(*args: Any, **kwargs: Any) -> R:
            if kwargs and not _HANDLED_HERE.isdisjoint(kwargs):
                if "out" in kwargs and "out" not in names:
                    return call_into(op, kwargs.pop("out"), args, kwargs)
                if "dim" in names:
                    _rename_numpy_keywords(function.__name__, kwargs)
            if autocast and modes.autocast:
                dtypes, kept = autocast(modes.autocast), names.index(uncast) if uncast else None
                args = tuple([x if place == kept else cast_float(x, dtypes) for place, x in enumerate(args)])
                kwargs = {name: x if name == uncast else cast_float(x, dtypes) for name, x in kwargs.items()}
            try:
                return call_composite(function, args, kwargs, is_linear) if planned else function(*args, **kwargs)
            except AttributeError:
                _refuse_non_tensors(function, args, kwargs)
                raise

        op.autocast = autocast  # type: ignore[attr-defined]
        return op

    return declare


def _rename_numpy_keywords(name: str, kwargs: dict[str, Any]) -> None:
    for theirs, ours in ("axis", "dim"), ("keepdims", "keepdim"):
        if theirs in kwargs:
            if ours in kwargs:
                raise TypeError(f"{name}: pass {ours} or {theirs}, not both")
            kwargs[ours] = kwargs.pop(theirs)


def _refuse_non_tensors(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """After a call has failed, name an argument that should have been a tensor. Checking first would cost time."""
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
                    f"{function.__name__}: expected a Tensor, got {type_name(item)} for `{name}`; "
                    "use minigrad.tensor(data)"
                ) from None

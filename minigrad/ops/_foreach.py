"""PyTorch's `_foreach_*` functions, which hand-written optimizers and averages call, as loops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core import is_tensor

_NAMES = """
    abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac lerp
    lgamma log log10 log1p log2 maximum minimum mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan
    tanh trunc
""".split()  # noqa: SIM905
OPS = {*_NAMES, *[name + "_" for name in _NAMES], "clone", "copy_", "max", "mm", "norm", "zero_"}
_METHODS = {"maximum_": "clamp_min_", "minimum_": "clamp_max_"}
_KEYWORDS = {"ord": "p", "scalars": "value"}


def foreach(name: str) -> Callable[..., Any]:
    """The function that calls a method on each tensor of a list. Other lists give an argument to each call."""
    method = _METHODS.get(name, name)

    def function(tensors: Any, /, *args: Any, **kwargs: Any) -> Any:
        if name.startswith("addc") and len(args) == 3:  # one number, or a list or a vector of them
            *operands, value = args
            args, kwargs = (*operands,), {"value": value.tolist() if is_tensor(value) else value}
        arguments = [tensors, *args, *kwargs.values()]
        lengths = {len(x) for x in arguments if isinstance(x, list | tuple)}
        if len(lengths) != 1:
            raise ValueError(f"_foreach_{name}: expected lists of one length, got lengths {sorted(lengths)}")
        (length,), keywords, results = lengths, [_KEYWORDS.get(key, key) for key in kwargs], []
        for first, *rest in zip(*[x if isinstance(x, list | tuple) else [x] * length for x in arguments]):
            if name == "pow" and not is_tensor(first):
                results.append(first ** rest[0])
            else:
                results.append(getattr(first, method)(*rest[: len(args)], **dict(zip(keywords, rest[len(args) :]))))
        return tensors if name.endswith("_") else tuple(results)

    function.__name__ = function.__qualname__ = f"_foreach_{name}"
    return function

"""Argument orders that PyTorch has deprecated and still takes. Most optimizers written before 2020 use them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def numbers_first(function: F, operands: int, *keywords: str) -> F:
    """A method that also takes keywords by position, before its operands: `p.add_(-lr, grad)`."""

    @functools.wraps(function)
    def method(input: Any, *args: Any, **kwargs: Any) -> Any:
        if 0 < (count := len(args) - operands) <= len(keywords):
            return function(input, *args[count:], **dict(zip(keywords, args[:count])), **kwargs)
        return function(input, *args, **kwargs)

    return cast(F, method)

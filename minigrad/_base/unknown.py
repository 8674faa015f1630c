"""The error for a name that minigrad does not have."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import NoReturn

from .lacking import advice


def unknown_name(module: str, name: str) -> AttributeError:
    """It names the way out if there is one, and else the nearest name in the module."""
    message = f"module {module!r} has no attribute {name!r}"
    if name.startswith("_"):  # tools probe for many of these
        return AttributeError(message)
    import difflib

    own = vars(sys.modules[module])
    names = own["__dir__"]() if "__dir__" in own else own.get("__all__", own)  # not what it only imports
    public = {known.lower(): known for known in names if not known.startswith("_")}
    nearest = [f"the nearest is {public[known]!r}" for known in difflib.get_close_matches(name.lower(), public, 1, 0.5)]
    way_out = advice(f"{module}.{name}".removeprefix("minigrad.")) or next(iter(nearest), "nothing has a similar name")
    return AttributeError(f"{message}: minigrad lacks it; {way_out}")


def refuse_unknown(module: str) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`. Assign it under `if not TYPE_CHECKING`, or type checkers will pass any name."""

    def __getattr__(name: str) -> NoReturn:
        raise unknown_name(module, name)

    return __getattr__

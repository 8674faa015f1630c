"""Whether a kernel whose rounding varies between runs may run."""

from .._base.caller import warn

_required = _warn_only = False


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Make it an error, or a warning, to run an op whose result can vary between runs.

    No op on the CPU does. On a GPU, those that add floats at indices do, since they add atomically.
    """
    global _required, _warn_only
    _required, _warn_only = bool(mode), bool(warn_only)


def are_deterministic_algorithms_enabled() -> bool:
    """See `use_deterministic_algorithms`."""
    return _required


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """See `use_deterministic_algorithms`."""
    return _warn_only


def varies(what: str) -> None:
    """Called before a kernel that adds floats atomically."""
    if not _required:
        return
    problem = f"use_deterministic_algorithms: on a GPU, {what} adds atomically, so its rounding varies between runs"
    if not _warn_only:
        raise RuntimeError(f"{problem}; run it on the CPU, or pass warn_only=True")
    warn(problem)

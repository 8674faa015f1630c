"""Flags that scripts set for cuDNN. minigrad does not use that library, so they change nothing."""

import contextlib as _contextlib
import types as _types

enabled = True
benchmark = False
deterministic = False
allow_tf32 = True
fp32_precision = "none"
conv = _types.SimpleNamespace(fp32_precision="tf32")
rnn = _types.SimpleNamespace(fp32_precision="tf32")


def is_available() -> bool:
    """False: minigrad has its own kernels."""
    return False


def version() -> None:
    """None, as there is no cuDNN."""


def flags(enabled: bool = False, benchmark: bool = False, **others: object) -> _contextlib.AbstractContextManager[None]:
    """A `with` block that changes nothing."""
    return _contextlib.nullcontext()

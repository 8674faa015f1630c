"""How a tensor prints."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._base import dtypes
from .._core import graph_break
from .._core.tracers import Tracer
from ..ops._conversion import on_host

if TYPE_CHECKING:
    from . import Tensor

_DEFAULTS: dict[str, Any] = {"precision": 4, "threshold": 1000, "edgeitems": 3, "max_line_width": 80, "sci_mode": None}
_PROFILES: dict[str, Any] = {"default": {}, "short": {"precision": 2, "edgeitems": 2}, "full": {"threshold": np.inf}}
_options = dict(_DEFAULTS)


def set_printoptions(
    precision: int | None = None, threshold: float | None = None, edgeitems: int | None = None,
    linewidth: int | None = None, profile: str | None = None, sci_mode: bool | None = None,
) -> None:  # fmt: skip
    """Choose how tensors print. A `profile` of "default", "short" or "full" resets what is not given."""
    graph_break("set_printoptions()", "call it outside the compiled function")
    if profile is not None:
        if profile not in _PROFILES:
            raise ValueError(f"set_printoptions: profile must be one of {', '.join(_PROFILES)}, got {profile!r}")
        _options.update(_DEFAULTS, **_PROFILES[profile])
    given = zip(_DEFAULTS, (precision, threshold, edgeitems, linewidth))
    _options.update({name: value for name, value in given if value is not None}, sci_mode=sci_mode)


def describe(tensor: Tensor) -> str:
    """The values, followed by whatever about the tensor they do not show."""
    if isinstance(tracer := tensor._array, Tracer):
        return (
            f"{tracer.interpreter.name} tensor of shape {tracer.shape} over {' and '.join(map(describe, tracer.parts))}"
        )
    values = on_host(tensor, "printing a tensor")
    if tensor.dtype is dtypes.bfloat16:
        values = values.astype(np.float32)
    size = np.abs(values[np.isfinite(values) & (values != 0)]) if values.size <= 1000 else np.ones(0)
    tiny = bool(size.size and size.min() < 1e-4)  # fixed notation would show it as zero
    options: dict[str, Any] = {"separator": ", ", "prefix": "tensor(", **_options}
    if scientific := options.pop("sci_mode"):
        options["formatter"] = {"float_kind": f"{{:.{options['precision']}e}}".format}
    parts = [np.array2string(values, suppress_small=scientific is False or not tiny, **options)]
    if not values.size and values.ndim != 1:
        parts.append(f"size={tensor.shape}")
    if tensor.is_cuda:
        parts.append(f"device='{tensor.device}'")
    if tensor.dtype not in map(dtypes.of_number, (True, 1, 1.0, 1j)):
        parts.append(f"dtype={tensor.dtype}")
    if tensor.requires_grad:
        parts.append("requires_grad=True" if tensor.is_leaf else f"grad_fn={tensor.grad_fn}")
    return f"tensor({', '.join(parts)})"

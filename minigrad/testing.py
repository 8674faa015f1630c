"""Comparisons for tests."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from . import ops
from ._tensor import Tensor

__all__ = ["assert_close"]

# rtol and atol. Integers must be equal.
_TOLERANCES = {
    "float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5), "float32": (1.3e-6, 1e-5), "float64": (1e-7, 1e-7),
    "complex64": (1.3e-6, 1e-5), "complex128": (1e-7, 1e-7),
}  # fmt: skip
_NUMBER = int | float | complex | np.generic


def assert_close(
    actual: Any, expected: Any, *, allow_subclasses: bool = True, rtol: float | None = None, atol: float | None = None,
    equal_nan: bool = False, check_device: bool = True, check_dtype: bool = True, check_layout: bool = True,
    check_stride: bool = False, msg: str | Callable[[str], str] | None = None,
) -> None:  # fmt: skip
    """Raise an AssertionError unless `abs(actual - expected) <= atol + rtol * abs(expected)` everywhere.

    It takes tensors, arrays and numbers, and sequences and mappings of them. The default tolerances follow the dtype.
    """
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither")
    checks = {"device": check_device, "dtype": check_dtype, "layout": check_layout, "stride": check_stride}
    try:
        for place, a, b in _pairs(actual, expected, ""):
            if not allow_subclasses and type(a) is not type(b):
                raise TypeError(f"assert_close: the types differ{place}: {type(a).__name__} and {type(b).__name__}")
            if isinstance(a, _NUMBER) and isinstance(b, _NUMBER):
                _compare_values(ops.tensor(np.asarray(a)), ops.tensor(np.asarray(b)), rtol, atol, equal_nan, place)
                continue
            if not any(isinstance(a, kind) and isinstance(b, kind) for kind in (Tensor, np.ndarray)):
                raise TypeError(f"assert_close: cannot compare {type(a).__name__} with {type(b).__name__}{place}")
            a, b = ops.as_tensor(a), ops.as_tensor(b)
            for name in "shape", *filter(checks.get, checks):
                ours, theirs = (x.stride() if name == "stride" else getattr(x, name) for x in (a, b))
                if ours != theirs:
                    raise AssertionError(f"The values for attribute {name!r} do not match{place}: {ours} != {theirs}.")
            _compare_values(a, b, rtol, atol, equal_nan, place)
    except AssertionError as error:
        raise AssertionError(msg(str(error)) if callable(msg) else msg or str(error)) from None


def _pairs(a: Any, b: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    place = f" at {path}" if path else ""
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        if a.keys() != b.keys():
            raise AssertionError(f"The keys of the mappings do not match{place}: {[*a.keys() ^ b.keys()]} are in one.")
        for key in a:
            yield from _pairs(a[key], b[key], f"{path}[{key!r}]")
    elif all(isinstance(x, Sequence) and not isinstance(x, str) for x in (a, b)):
        if len(a) != len(b):
            raise AssertionError(f"The lengths of the sequences do not match{place}: {len(a)} != {len(b)}.")
        for index, (x, y) in enumerate(zip(a, b)):
            yield from _pairs(x, y, f"{path}[{index}]")
    elif (a is None) != (b is None):
        raise AssertionError(f"Only one of the values is None{place}.")
    elif a is not None:
        yield place, a, b


def _compare_values(a: Tensor, b: Tensor, rtol: float | None, atol: float | None, equal_nan: bool, place: str) -> None:
    if rtol is None or atol is None:
        rtol, atol = map(max, *(_TOLERANCES.get(x.dtype._name, (0, 0)) for x in (a, b)))
    x, y = (t.numpy(force=True) for t in (a, b))
    wide_x, wide_y = (t.astype(np.complex128 if t.dtype.kind == "c" else np.float64) for t in (x, y))
    with np.errstate(all="ignore"):
        if x.dtype.kind in "biu" and y.dtype.kind in "biu" and not (rtol or atol):  # float64 would round large ones
            wrong = x != y
        else:
            wrong = ~np.isclose(wide_x, wide_y, rtol, atol, equal_nan)
        if not wrong.any():
            return
        differences = np.where(wrong, abs(wide_x - wide_y), -1)
    worst = tuple(map(int, np.unravel_index(differences.argmax(), x.shape)))
    raise AssertionError(
        f"Tensor-likes are not close{place}!\n\nMismatched elements: {wrong.sum()} / {x.size} ({wrong.mean():.1%})\n"
        f"Greatest absolute difference: {differences[worst]} at index {worst}, where {x[worst]} should be {y[worst]} "
        f"(atol={atol}, rtol={rtol})"
    )

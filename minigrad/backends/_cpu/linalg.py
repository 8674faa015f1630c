"""NumPy's linear algebra, with the slowest routines in single precision where that is what they are given."""

from __future__ import annotations

from typing import Any

import numpy as np

from .native import runtime
from .products import _WAKES_BLAS

# `numpy.linalg` converts to double precision before it calls these, which takes half as long again. They are private,
# so it stays the way to any that a release renames.
_LOOPS = vars(np.linalg._umath_linalg)
_NAMES = {
    ("svd", ("full_matrices", True)): "svd_f",
    ("svd", ("full_matrices", False)): "svd_s",
    ("svd", ("compute_uv", False)): "svd",
    ("eigh",): "eigh_lo",
    ("eigvalsh",): "eigvalsh_lo",
}


def call(name: str, *arrays: np.ndarray, **options: Any) -> Any:
    """See `Backend.linalg`."""
    out, (m, n) = _call(name, arrays, options), arrays[0].shape[-2:]
    if m * n * min(m, n) >= _WAKES_BLAS and runtime:
        runtime.blas_has_woken()
    return out


def _call(name: str, arrays: tuple[np.ndarray, ...], options: dict[str, Any]) -> Any:
    if (loop := _LOOPS.get(_NAMES.get((name, *options.items()), ""))) is None:
        return getattr(np.linalg, name)(*arrays, **options)
    try:
        with np.errstate(invalid="raise"):  # which is how a loop reports failure
            return loop(*arrays)
    except FloatingPointError:
        raise np.linalg.LinAlgError(name) from None

"""Points that fill the unit cube more evenly than random ones. They need SciPy."""

from __future__ import annotations

import warnings
from typing import Self

from . import ops
from ._base import dtypes
from ._tensor import Tensor

__all__ = ["SobolEngine"]


class SobolEngine:
    """Sobol's sequence. Without `scramble` the points are PyTorch's; without a `seed`, `manual_seed` decides."""

    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        try:
            from scipy.stats import qmc
        except ImportError as error:
            raise ImportError("SobolEngine needs SciPy: pip install scipy") from error
        self.dimension, self.scramble, self.seed = dimension, scramble, seed
        if scramble and seed is None:
            seed = int(ops.randint(1 << 31, ()))
        self._points = qmc.Sobol(dimension, scramble=scramble, seed=seed)

    @property
    def num_generated(self) -> int:
        """How many points have been drawn or skipped."""
        return self._points.num_generated

    def draw(self, n: int = 1, *, dtype: dtypes.dtype | None = None) -> Tensor:
        """The next `n` points, as rows."""
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # that `n` is no power of 2
            return ops.tensor(self._points.random(n), dtype=dtype or dtypes.get_default_dtype())

    def draw_base2(self, m: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
        """The next `2 ** m` points. The total so far must come to a power of 2."""
        return ops.tensor(self._points.random_base2(m), dtype=dtype or dtypes.get_default_dtype())

    def reset(self) -> Self:
        """Go back to the first point."""
        self._points.reset()
        return self

    def fast_forward(self, n: int) -> Self:
        """Skip `n` points."""
        self._points.fast_forward(n)
        return self

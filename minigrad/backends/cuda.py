"""Switches for products and attention on a GPU."""

from __future__ import annotations

import contextlib
import importlib.util

from . import _precision

__all__ = [
    "enable_cudnn_sdp", "enable_flash_sdp", "enable_math_sdp", "enable_mem_efficient_sdp", "is_built", "matmul",
    "sdp_kernel",
]  # fmt: skip


class _Matmul:
    # Permissions that minigrad does not use: it always sums halves in float32.
    allow_fp16_reduced_precision_reduction = allow_bf16_reduced_precision_reduction = True

    @property
    def allow_tf32(self) -> bool:
        """Another spelling of `set_float32_matmul_precision("high")`."""
        return _precision.get_float32_matmul_precision() != "highest"

    @allow_tf32.setter
    def allow_tf32(self, allow: bool) -> None:
        _precision.set_float32_matmul_precision("high" if allow else "highest")

    @property
    def fp32_precision(self) -> str:
        """And a third: "tf32" or "ieee"."""
        return "tf32" if self.allow_tf32 else "ieee"

    @fp32_precision.setter
    def fp32_precision(self, precision: str) -> None:
        if precision not in ("tf32", "ieee", "none"):
            raise ValueError(f"fp32_precision: expected 'tf32', 'ieee' or 'none', got {precision!r}")
        self.allow_tf32 = precision == "tf32"


matmul = _Matmul()


def is_built() -> bool:
    """Whether CuPy is installed. There may still be no GPU."""
    return importlib.util.find_spec("cupy") is not None


def enable_flash_sdp(enabled: bool) -> None:
    """A hint that changes nothing: minigrad has one attention kernel, with derivatives of every order."""


enable_math_sdp = enable_mem_efficient_sdp = enable_cudnn_sdp = enable_flash_sdp


def sdp_kernel(
    enable_flash: bool = True, enable_math: bool = True, enable_mem_efficient: bool = True, enable_cudnn: bool = True
) -> contextlib.AbstractContextManager[None]:
    """The same hint, for a `with` block."""
    return contextlib.nullcontext()

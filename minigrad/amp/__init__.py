"""Automatic mixed precision: products in half precision, and what needs its range in float32."""

from ._autocast import autocast, custom_bwd, custom_fwd
from ._scaler import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]

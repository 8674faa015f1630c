"""Intel's GPUs, which minigrad does not use."""

from ._compat.no_device import device_count, empty_cache, is_available, manual_seed, manual_seed_all, synchronize

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed", "manual_seed_all", "synchronize"]

"""The answers of a kind of device that minigrad does not have."""

from .._base.errors import DeviceError


def is_available() -> bool:
    """False."""
    return False


def device_count() -> int:
    """0."""
    return 0


def manual_seed(seed: int) -> None:
    """Nothing: there is no such device to seed."""


manual_seed_all = manual_seed


def empty_cache() -> None:
    """Nothing: there is no such memory to free."""


def synchronize(device: object = None) -> None:
    """An error: there is no such device to wait for."""
    raise DeviceError("synchronize: minigrad has no such device; ask is_available() first, and use 'cpu' or 'cuda'")

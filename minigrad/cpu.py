"""The CPU, asked as a GPU would be."""

__all__ = ["device_count", "is_available", "synchronize"]


def is_available() -> bool:
    """True."""
    return True


def device_count() -> int:
    """1, however many cores there are."""
    return 1


def synchronize(device: object = None) -> None:
    """Nothing: an op on the CPU has finished when it returns."""

"""minigrad does not use OpenMP."""


def is_available() -> bool:
    """False: minigrad has its own thread pool."""
    return False

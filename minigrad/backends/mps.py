"""minigrad does not use Apple's GPUs."""


def is_available() -> bool:
    """False: on a Mac, minigrad runs on the CPU."""
    return False


def is_built() -> bool:
    """False."""
    return False

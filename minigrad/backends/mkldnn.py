"""minigrad does not use oneDNN."""

enabled = True
deterministic = False


def is_available() -> bool:
    """False: minigrad has its own kernels."""
    return False

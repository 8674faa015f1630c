"""minigrad does not use MKL itself, though NumPy may."""


def is_available() -> bool:
    """False: products run on our own kernels, or on NumPy's BLAS."""
    return False

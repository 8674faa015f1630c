"""Whether float32 products on a GPU may round their operands to TensorFloat-32."""

_LEVELS = ("highest", "high", "medium")
_level = "highest"


def get_float32_matmul_precision() -> str:
    """See `set_float32_matmul_precision`."""
    return _level


def set_float32_matmul_precision(precision: str) -> None:
    """With "high" or "medium", a GPU multiplies float32 with 10-bit fractions. The CPU is always "highest"."""
    global _level
    if precision not in _LEVELS:
        raise ValueError(f"set_float32_matmul_precision: expected one of {_LEVELS}, got {precision!r}")
    _level = precision

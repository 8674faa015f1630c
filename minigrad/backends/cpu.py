"""What the CPU's kernels use."""

from ._cpu import native as _native


def get_cpu_capability() -> str:
    """The instruction set of the kernels in use: "AVX512", "AVX2" or "DEFAULT"."""
    return next((name for name in ("AVX512", "AVX2") if f"({name.lower()}" in _native.status), "DEFAULT")

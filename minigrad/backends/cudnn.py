"""Flags that scripts set for cuDNN. minigrad does not use that library, so they change nothing.

They are apart from the other old spellings, in `_legacy`, because scripts import this module by its path.
"""

enabled = True
benchmark = False
deterministic = False
allow_tf32 = True


def is_available() -> bool:
    """False: minigrad has its own kernels."""
    return False

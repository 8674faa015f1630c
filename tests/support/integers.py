"""Integer operands, and the check that their product is exact."""

import numpy as np

from .helpers import host

PAIRS = [
    ("int8", "int8"), ("uint8", "int8"), ("int8", "uint8"), ("uint8", "uint8"), ("int16", "int16"),
    ("int32", "int32"), ("int64", "int64"),
]  # fmt: skip


def draw(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def assert_exact(got, want):
    np.testing.assert_array_equal(host(got), want, strict=True)

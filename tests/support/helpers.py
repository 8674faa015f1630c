"""What many tests need: tensors to NumPy and back, and comparisons that check the shape too."""

from pathlib import Path

import numpy as np

import minigrad as mg


def host(x):
    """A copy of a minigrad or PyTorch tensor as a NumPy array, with bfloat16 as float32."""
    x = x.detach().cpu()
    return np.array((x.float() if "bfloat16" in str(x.dtype) else x).numpy())


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def leaf(values, dtype=mg.float64):
    return mg.tensor(values, dtype=dtype, requires_grad=True)


def assert_close(got, want, tolerance=1e-6):
    got, want = (host(x) if hasattr(x, "detach") else np.asarray(x) for x in (got, want))
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def assert_equal(got, want):
    assert_close(got, want, 0)


ROOT = Path(__file__).parents[2]

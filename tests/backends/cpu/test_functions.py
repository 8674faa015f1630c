"""The vectorised functions against higher precision, and the casts against NumPy's."""

import math
import os

import numpy as np
import pytest

import minigrad as mg
from minigrad.backends._cpu import native

pytestmark = pytest.mark.skipif(os.environ.get("MINIGRAD_KERNELS") == "0", reason="MINIGRAD_KERNELS is 0")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos"])
def test_a_function_is_good_to_a_few_ulp(name, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    every_size = np.exp2(rng.uniform(limits.minexp - limits.nmant, limits.maxexp - 0.01, 5000))
    near_zeros = rng.integers(600_000, size=3000) * (math.pi / 2)
    sizes = np.concatenate([*[rng.uniform(0, top, 5000) for top in (0.5, 2, 7, 750)], every_size, near_zeros])
    x = np.concatenate([sign * np.append(sizes, [0, 1, np.inf, np.nan]) for sign in (1, -1)]).astype(dtype)
    got = getattr(mg.from_numpy(x), name)().numpy()
    with np.errstate(all="ignore"):
        exact = np.vectorize(math.erf)(x) if name == "erf" else getattr(np, name)(x.astype(np.longdouble))
        want = exact.astype(dtype)
        ordinary = np.isfinite(want) & (want != 0)
        assert (np.abs(got - exact) / np.spacing(np.abs(want)))[ordinary].max() <= 3.5
    np.testing.assert_allclose(got[~ordinary], want[~ordinary], rtol=0, atol=limits.smallest_subnormal)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def assert_cast_like_numpy(x, dtype):
    got = np.empty(x.shape, dtype)
    assert native.kernels.assign(got, x)
    with np.errstate(all="ignore"):
        want = x.astype(dtype)
        missing = want != want
        np.testing.assert_array_equal(got != got, missing)
    assert got[~missing].tobytes() == want[~missing].tobytes()


@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16])
def test_every_half_and_every_tie_between_two_is_cast_as_numpy_casts_it(dtype):
    halves = np.arange(1 << 16, dtype=np.uint16).view(mg.empty(0, dtype=dtype, device="cpu")._array.dtype)
    assert_cast_like_numpy(halves, np.float32)
    ties = np.arange(1 << 20, dtype=np.uint32) << 12
    assert_cast_like_numpy(np.concatenate([ties - 1, ties, ties + 1])[1:].view(np.float32), halves.dtype)


def test_float64_is_rounded_to_float16_once():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (halves + np.append(halves[1:], 65536)) / 2
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [np.inf, np.nan, 1e300, 5e-324]])
    assert_cast_like_numpy(np.concatenate([x, -x]), np.float16)


@pytest.mark.parametrize("source", ["bool", "int8", "uint8", "int16", "int64", "float32", "float64"])
@pytest.mark.parametrize("key", [np.s_[:], np.s_[::-1, ::3], np.s_[:, :2], np.s_[3, 4, ...]])
def test_casts_of_any_strides(source, key):
    x = np.random.default_rng(0).integers(-300, 300, (70, 600)).astype(source)[key]
    for target in "bool", "float32", "float64", *["int32"] * ("float" not in source):
        assert_cast_like_numpy(x, target)


def test_a_copy_between_overlapping_arrays_is_left_to_numpy():
    x = np.arange(100.0)
    assert not any(native.kernels.assign(x[1:], source) for source in (x[:-1], x[:0:-1], x[99:]))
    assert native.kernels.assign(x[:50], x[:49:-1]) and x[0] == 99

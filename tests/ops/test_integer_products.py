"""Integer products are exact, or wrap round exactly, whatever the values, shapes and strides."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minigrad as mg

from ..support.integers import PAIRS, assert_exact, draw


def product(a, b):
    """By NumPy's plain integer loop."""
    return np.asarray(a.astype(np.int64) @ b.astype(np.int64)).astype(np.int32 if a.itemsize in (1, 4) else np.int64)


def check(a, b):
    assert_exact(mg.tensor(a) @ mg.tensor(b), product(a, b))


@pytest.mark.parametrize(("left", "right"), PAIRS)
@pytest.mark.parametrize("inner", [0, 1, 258, 259, 513, 515, 1024, 1025, 1041, 2049])
def test_the_largest_sums_lose_no_digit(left, right, inner):
    def extremes(dtype):
        """Rows of the largest magnitudes, some with a 1 that makes their sums odd, which a float would round."""
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        rows = np.repeat(np.array([low, low + 1, high, high - 1] * 3, dtype)[:, None], inner, 1)
        rows[4:8, -1:] = rows[8:, :1] = 1
        return rows

    check(extremes(left), extremes(right).T)


@pytest.mark.parametrize(("dtype", "inner"), [("int8", 131_072), ("uint8", 33_026)])
def test_8_bit_sums_wrap_from_the_documented_size(dtype, inner):
    value = -128 if dtype == "int8" else 255
    for size, wrapped in (inner - 1, 0), (inner, 2**32):
        x = mg.tensor(np.full(size, value, dtype))
        assert (x @ x).item() == size * value**2 - wrapped


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64"])
def test_every_magnitude_is_exact(dtype):
    rng = np.random.default_rng(0)
    sizes = [bits for bits in (0, 3, 8, 9, 15, 22, 23, 31, 44, 45, 63) if bits < np.iinfo(dtype).bits]
    for bits in sizes:
        for other in sizes:
            a = rng.integers(2**bits * 7 // 8, 2**bits, (4, 1100), dtype)
            check(a, rng.integers(-(2**other), -(2**other * 7 // 8), (1100, 5), dtype))


@given(
    st.sampled_from(PAIRS), st.sampled_from([(), (1,), (2, 1), (2, 3)]), st.sampled_from([(), (3,), (2, 1)]),
    st.sampled_from([0, 1, 9, 20]), st.sampled_from([3, 70, 1100]), st.sampled_from([1, 7, 33]),
    st.tuples(*[st.sampled_from(["plain", "flag", "stepped", "expanded", "vector"])] * 2),
)  # fmt: skip
def test_every_shape_stride_and_flag(pair, batch_a, batch_b, rows, inner, columns, layouts):
    def operand(dtype, shape, layout):
        values = draw(dtype, *((inner,) if layout == "vector" else shape))
        if layout == "flag":
            return mg.tensor(values.swapaxes(-1, -2).copy()), values
        if layout == "stepped":
            return mg.tensor(values.repeat(2, -1))[..., ::2], values
        if layout == "expanded":
            return mg.tensor(values[:1]).expand(shape), np.broadcast_to(values[:1], shape)
        return mg.tensor(values), values

    x, a = operand(pair[0], (*batch_a, rows, inner), layouts[0])
    y, b = operand(pair[1], (*batch_b, inner, columns), layouts[1])
    assert_exact(mg.matmul(x, y, *[layout == "flag" for layout in layouts]), product(a, b))
    assert_exact(y, b.swapaxes(-1, -2) if layouts[1] == "flag" else b)


@pytest.mark.parametrize(("left", "right"), PAIRS)
def test_batches_that_are_both_broadcast(left, right):
    a, b = draw(left, 6, 1100), draw(right, 1100, 5)
    out = mg.tensor(a).expand(3, -1, -1) @ mg.tensor(b).expand(3, -1, -1)
    assert_exact(out, np.stack([product(a, b)] * 3))


def test_integers_cannot_require_gradients():
    with pytest.raises(mg.GradientError, match="fake_quantize"):
        mg.ones(2, dtype=mg.int8, requires_grad=True)

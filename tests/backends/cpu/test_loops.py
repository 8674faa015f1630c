"""Fused loops against eager ops, over shapes that take several blocks and tasks."""

import contextlib
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minigrad as mg

pytestmark = pytest.mark.skipif(os.environ.get("MINIGRAD_KERNELS") == "0", reason="MINIGRAD_KERNELS is 0")

SHAPES = [
    (1,),
    (513,),
    (70001,),
    (3000, 3),
    (257, 33),
    (70, 255),
    (41, 1030),
    (9, 70, 65),
    (2, 3, 5000),
    (900, 2, 3, 4),
]
DTYPES = ["float32", "float64", "int64"]


@pytest.fixture(autouse=True)
def on_the_cpu(device):
    mg.set_default_device("cpu")


@contextlib.contextmanager
def threads(count):
    before = mg.get_num_threads()
    mg.set_num_threads(count)
    try:
        yield
    finally:
        mg.set_num_threads(before)


def small_integers(data, shape, dtype, broadcasts=True):
    """In a random layout. Their sums and products are exact in any order."""
    rng = np.random.default_rng(data.draw(st.integers(0, 1000)))
    if broadcasts:
        shape = [data.draw(st.sampled_from([n, n, 1])) for n in shape]
    order, every = rng.permutation(len(shape)), data.draw(st.sampled_from([1, 1, 2]))
    order = order if data.draw(st.booleans()) else np.arange(len(shape))
    whole = mg.from_numpy(rng.integers(-3, 4, [shape[axis] * every for axis in order]).astype(dtype))
    return whole[(slice(None, None, every),) * len(shape)].permute(*np.argsort(order).tolist())


def replayed(function, *arguments):
    """The results of a replay, which must have run nothing but loops."""
    compiled = mg.compile(function, fullgraph=True)
    results = [compiled(*arguments) for _ in range(3)][-1]
    assert all("loop<" in line for line in compiled.graph().splitlines()), compiled.graph()
    return results


def assert_same(got, want):
    for one, other in zip(got, want, strict=True):
        np.testing.assert_array_equal(one.numpy(), other.numpy(), strict=True)


@given(st.sampled_from(SHAPES), st.sampled_from(DTYPES), st.integers(1, 3), st.data())
def test_formulas_casts_and_sums_over_any_strides(shape, dtype, count, data):
    a, b = small_integers(data, shape, dtype, broadcasts=False), small_integers(data, shape, dtype)
    c = small_integers(data, shape, data.draw(st.sampled_from(["bool", "uint8", "int16", "int32", dtype])))
    axes = data.draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))

    def function(a, b, c):
        y = mg.where((a > b) & (a != 2), a * b, -b) + c.to(a.dtype) * 2
        return y, y > 0, y.sum(axes), (y * a).sum(), (b + 1).expand(shape).contiguous(), (b * b).sum()

    with threads(count):
        assert_same(replayed(function, a, b, c), function(a, b, c))


@given(st.sampled_from(SHAPES), st.sampled_from([*DTYPES, "bool", "int16", "uint8"]), st.data())
def test_copies_into_parts_of_a_result(shape, dtype, data):
    a, b = (small_integers(data, shape, dtype, broadcasts=False) for _ in range(2))
    axis = data.draw(st.integers(0, len(shape) - 1))

    def function(a, b):
        return mg.cat([a, mg.ones_like(a), b], axis), mg.stack([a, b], -1)

    assert_same(replayed(function, a, b), function(a, b))


@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16])
def test_halves_are_rounded_after_each_op(dtype):
    def function(a, b):
        half = a.to(dtype)
        y = mg.where(half > b, (half * b + 0.1).tanh(), half / 3)
        return y.float() * a, y.T.contiguous().float(), (y == b)

    a, b = mg.randn(70, 600), mg.randn(600).to(dtype)
    assert_same(replayed(function, a, b), function(a, b))


def swap(x, y):
    old = x.clone()
    x.copy_(y), y.copy_(old)
    return x + 1


def read_before_the_write(x, y):
    new = x + y
    double = x * 2
    x.copy_(new)
    return double


@pytest.mark.parametrize("function", [swap, read_before_the_write])
@pytest.mark.parametrize("every", [1, 2])
def test_an_operand_that_is_overwritten_is_read_in_time(function, every):
    (x, y), (eager_x, eager_y) = ([mg.arange(3000.0)[::every], -mg.arange(3000.0 / every)] for _ in range(2))
    got = replayed(lambda: function(x, y))
    want = [function(eager_x, eager_y) for _ in range(3)][-1]
    assert_same([got, x, y], [want, eager_x, eager_y])


@pytest.mark.parametrize(("shape", "axes"), [((3_000_000,), 0), ((100_000, 7), 0), ((50, 40, 300), (0, 2))])
def test_a_sum_does_not_drift_or_depend_on_the_threads(shape, axes):
    x, results = mg.rand(shape) + 100, []
    for count in 1, 2, 5:
        with threads(count):
            results.append(replayed(lambda x: (x * 1).sum(axes), x))
    assert_same(results[1:], results[:1] * 2)
    np.testing.assert_allclose(results[0].numpy(), x.numpy().sum(axes, np.float64), rtol=1e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["a % b", "a // b", "a**0.5"])
def test_zeros_and_infinities_keep_numpys_signs(name, dtype):
    function = eval(f"lambda a, b: {name}")
    a, b = np.meshgrid(*[np.array([-np.inf, -4, -0.25, -0.0, 0, 0.25, 4, np.inf], dtype)] * 2)
    with np.errstate(all="ignore"):
        want = function(a, b)
    for run in function, lambda *arguments: replayed(function, *arguments):
        got = run(mg.tensor(a), mg.tensor(b)).numpy()
        np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def test_any_nonzero_byte_is_true():
    mask = np.array([0, 1, 2, 255] * 4, np.uint8).view(bool)  # Pillow's one-bit images have 255
    other = np.repeat([False, True], 8)
    results = replayed(lambda a, b: (a == b, a & b, a ^ b), mg.from_numpy(mask), mg.tensor(other))
    truth = mask.view(np.uint8) != 0
    assert [x.tolist() for x in results] == [x.tolist() for x in (truth == other, truth & other, truth ^ other)]

"""Kinks, ties, extremes and dtypes, against values worked out by hand."""

import numpy as np
import pytest

import minigrad as mg

from ..support.helpers import assert_close, assert_equal, leaf, noise

GRADIENTS = {
    "amax shares ties": (mg.amax, [4, 1, 4, 4], [1 / 3, 0, 1 / 3, 1 / 3]),
    "min shares ties": (mg.min, [1, 1, 4], [0.5, 0.5, 0]),
    "min over a dim takes the first": (lambda x: x.min(0).values, [4, 1, 1], [0, 1, 0]),
    "maximum halves a tie": (lambda x: x.maximum(x.detach()), [2], [0.5]),
    "abs": (mg.abs, [0, -0.0], [0, 0]),
    "relu": (mg.relu, [0, -0.0], [0, 0]),
    "zeroth power": (lambda x: x**0, [0, -2], [0, 0]),
    "first power": (lambda x: x**1, [0, -2], [1, 1]),
    "fourth power": (lambda x: x**4, [0, -2], [0, -32]),
    "tensor powers of zero": (lambda x: x ** mg.tensor([0, 1, 2]), [0, 0, 0], [0, 1, 0]),
    "exponents of zero": (lambda x: 0**x + x.new_zeros(2) ** x, [0.5, 3], [0, 0]),
    "std of equals": (mg.std, [3, 3, 3], [0, 0, 0]),
    "atan2 at the origin": (lambda x: x[0].atan2(x[1]), [0, 0], [0, 0]),
    "saturated sigmoid": (mg.sigmoid, [-1e4, 1e4], [0, 0]),
    "saturated tanh": (mg.tanh, [-1e4, 1e4], [0, 0]),
    "huge logsumexp": (lambda x: x.logsumexp(0), [1e30, 1e30, -np.inf], [0.5, 0.5, 0]),
    "huge log_softmax": (lambda x: x.log_softmax(0)[2], [5e8, 5e8, -5e8], [-0.5, -0.5, 1]),
    "repeated indices": (lambda x: x[[1, 1, -1, 0]] * mg.tensor([1, 2, 4, 8]), [0, 0], [8, 7]),
}


@pytest.mark.parametrize(("function", "values", "want"), GRADIENTS.values(), ids=GRADIENTS)
@pytest.mark.parametrize("dtype", [mg.float32, mg.float64])
def test_gradient_at_a_hard_point(function, values, want, dtype):
    x = leaf(values, dtype)
    out = function(x).sum()
    out.backward()
    assert out.dtype is x.grad.dtype is dtype
    assert_close(x.grad, want)


def test_variance_survives_a_large_mean():
    assert_close(mg.tensor([65536.0, 65537, 65538]).var(), 1)


def test_long_sums_do_not_stall():
    assert_equal(mg.ones(1, 2).expand(2**24 + 2**20, 2).sum(0), [2**24 + 2**20] * 2)
    halves = mg.full((5000, 2), 100, dtype=mg.float16)
    assert_equal(halves.mean(0), [100, 100])
    assert mg.ones(300, dtype=mg.uint8).sum().item() == 300


@pytest.mark.parametrize("number", [np.float64(2), np.float16(2), np.int32(2), np.uint8(2)], ids=repr)
def test_a_numpy_scalar_is_a_python_number(number):
    x = leaf([1, 4], mg.float32)
    y = number / x + x * number - number ** x.detach() + (number < x)
    y.sum().backward()
    assert y.dtype is mg.float32
    assert_equal(y, [2, -6.5])
    assert_equal(x.grad, [0, 1.875])


def test_alpha_applies_in_the_dtype_of_the_sum():
    assert_equal(mg.zeros(1).add(mg.tensor([100], dtype=mg.int8), alpha=3), [300])
    assert_equal(mg.zeros(1, dtype=mg.float64).sub(mg.tensor([1]), alpha=0.1), [-0.1])


@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16, mg.float32])
def test_a_tensor_equals_the_number_that_it_was_made_from(dtype):
    x = mg.tensor([0.1], dtype=dtype)
    assert [bool(result) for result in (x == 0.1, x <= 0.1, x >= 0.1, x != 0.1)] == [True, True, True, False]


def test_a_number_never_wraps_round_to_fit():
    pixels = mg.tensor([0, 255], dtype=mg.uint8)
    assert ((pixels > -1) & (pixels != 256)).all()
    for call in lambda: pixels + 256, lambda: pixels * -1, lambda: pixels.masked_fill(pixels > 0, 300):
        with pytest.raises(mg.DTypeError, match=r"does not fit in minigrad\.uint8"):
            call()


@pytest.mark.parametrize("divide", [mg.floor_divide, mg.remainder, mg.fmod])
def test_integer_division_by_zero_is_refused(divide):
    with pytest.raises(ZeroDivisionError):
        divide(mg.tensor([1, 2], device="cpu"), mg.tensor([1, 0], device="cpu"))


def test_plain_integers_index_before_arrays():
    values = noise(2, 4, 5)
    assert_equal(mg.tensor(values)[1, :, [4, 0, 2]], values[1][:, [4, 0, 2]])


def test_numpy_keywords():
    x = mg.tensor(noise(2, 3))
    assert_equal(x.sum(axis=1, keepdims=True), x.sum(1, True))
    with pytest.raises(TypeError, match="not both"):
        x.sum(axis=1, dim=1)


@pytest.mark.parametrize(
    ("call", "error", "pattern"),
    [
        (lambda x: x.bool() << x.bool(), mg.DTypeError, "shift.*bool"),
        (lambda x: x >> 1, mg.DTypeError, "shift.*float"),
        (lambda x: x.masked_fill(x > 0, np.ones(2)), TypeError, "masked_fill: expected a number"),
        (lambda x: x.argmax((0, 1)), TypeError, r"argmax: expected one integer as dim, got \(0, 1\)"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_refused(call, error, pattern):
    with pytest.raises(error, match=pattern):
        call(mg.ones(2, 2))


def test_integer_ranges_truncate_their_bounds_first():
    assert_equal(mg.arange(0.5, -7.5, -4.5, dtype=mg.int64), [0, -4])
    assert_equal(mg.linspace(0.9, 3.9, 3, dtype=mg.int64), [0, 1, 3])


def test_unsigned_arrays_that_we_lack_are_widened():
    for name, dtype in ("uint16", mg.int32), ("uint32", mg.int64):
        array = np.array([0, np.iinfo(name).max], name)
        for x in mg.from_numpy(array), mg.as_tensor(array), mg.tensor(array), mg.tensor(list(array)):
            assert (x.dtype, x.tolist()) == (dtype, array.tolist())


def test_spellings_of_old_scripts():
    class Square(mg.autograd.Function):
        forward = staticmethod(lambda ctx, x: ctx.save_for_backward(x) or x * x)
        backward = staticmethod(lambda ctx, grad: 2 * grad * ctx.saved_variables[0])

    x = mg.tensor(3.0, requires_grad=True)
    assert mg.autograd.grad(Square.apply(x), x)[0].item() == 6
    assert sorted(mg.randperm(mg.tensor(3)).tolist()) == [0, 1, 2]
    assert mg.where(mg.tensor([2, 0]).byte(), 1, 5).tolist() == [1, 5]

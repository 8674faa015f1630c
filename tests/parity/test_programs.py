"""Random programs, index keys and mixtures of dtypes behave as in PyTorch."""
# ruff: noqa: SIM905

import itertools
import operator

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import minigrad as mg

from ..support.helpers import assert_close, assert_equal, host, noise
from ..support.op_table.opinfo import EVERY, FLOATS, INTEGERS, TOLERANCE
from ..support.programs import loss, programs


def name_of(x):
    return str(x.dtype).split(".")[-1]


def derivatives(framework, steps, arrays, tracked):
    inputs = [framework.tensor(array, requires_grad=flag) for array, flag in zip(arrays, tracked)]
    leaves, value = [x for x in inputs if x.requires_grad], loss(framework, steps, inputs)
    first = framework.autograd.grad(value, leaves, create_graph=True, materialize_grads=True)
    along = sum((g * framework.tensor(noise(*g.shape, seed=5))).sum() for g in first)
    return value, *first, *framework.autograd.grad(along, leaves, materialize_grads=True)


@settings(max_examples=120)
@given(programs())
def test_first_and_second_derivatives_of_a_program(program):
    try:
        expected = derivatives(torch, *program)
    except RuntimeError as error:  # PyTorch takes a few views for leaves, and refuses to write to them
        assume("a leaf Variable" not in str(error))
        raise
    for got, want in zip(derivatives(mg, *program), expected, strict=True):
        assert_close(got, want, 1e-9)


@st.composite
def keys(draw):
    """A shape and a key for it that is mostly valid."""
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 4]), min_size=1, max_size=4))
    bound, key, axis = st.none() | st.integers(-5, 5), [], 0
    while axis < len(shape) and draw(st.integers(0, 7)):
        n, kind = shape[axis], draw(st.sampled_from(["array", "array", "int", "slice", "mask", "new", "rest"]))
        rng, used = np.random.default_rng(draw(st.integers(0, 99))), 1
        if kind == "int":
            item = draw(st.integers(-n, n))
        elif kind == "slice":
            item = slice(draw(bound), draw(bound), draw(st.sampled_from([None, 1, 2])))
        elif kind == "array":
            item = rng.integers(-n, n, draw(st.sampled_from([(2,), (1,), (3, 1), (), (1, 2), (0,)])))
        elif kind == "mask":
            used = draw(st.integers(1, min(2, len(shape) - axis)))
            item = rng.random(shape[axis : axis + used]) < 0.6
        elif kind == "rest" and not any(item is ... for item in key):
            item, used = ..., draw(st.integers(0, len(shape) - axis))
        else:
            item, used = draw(st.sampled_from([None, None, True])), 0
        key.append(item)
        axis += used
    if any(item is ... for item in key):
        key += [slice(None)] * (len(shape) - axis)
    return shape, key


def read_and_write(framework, shape, key, scalar):
    key = tuple(framework.tensor(item) if isinstance(item, np.ndarray) else item for item in key)
    x = framework.tensor(noise(*shape), requires_grad=True)
    try:
        picked = x[key]
    except IndexError:
        return []
    found = [picked, *framework.autograd.grad(picked, x, framework.tensor(noise(*picked.shape)))]
    places = host(framework.arange(x.numel()).reshape(shape)[key])
    if len(np.unique(places)) == places.size:  # PyTorch leaves repeated writes undefined
        y, value = x.clone(), framework.tensor(noise(*() if scalar else picked.shape, seed=1), requires_grad=True)
        y[key] = value
        found += [y, *framework.autograd.grad(y, [x, value], framework.tensor(noise(*shape, seed=2)))]
    return found


@settings(max_examples=400)
@given(keys(), st.booleans())
def test_reading_and_writing_by_a_random_key(case, scalar):
    for got, want in zip(read_and_write(mg, *case, scalar), read_and_write(torch, *case, scalar), strict=True):
        assert_close(got, want, 1e-12)


NUMBERS = [True, 3, 2.5, np.float64(2.5), np.float32(2.5), np.int16(3)]
OPERANDS = [*itertools.product(EVERY, [[1, 2], 3])]


@pytest.mark.parametrize(
    "combine",
    [
        operator.add, operator.truediv, operator.pow, operator.floordiv, operator.mod, operator.lt, operator.xor,
        operator.imul, lambda a, b: a.where(a > 1, b), lambda a, b: a.clamp(max=b),
    ],
)  # fmt: skip
def test_promotion(combine):
    def outcome(framework, operands):
        a, b = (framework.tensor(x[1], dtype=getattr(framework, x[0])) if type(x) is tuple else x for x in operands)
        return combine(a, b)

    pairs = list(itertools.product(OPERANDS, OPERANDS + NUMBERS))
    if combine.__name__ not in ("<lambda>", "imul"):
        pairs += itertools.product(NUMBERS, OPERANDS)
    compared = 0
    for pair in pairs:
        try:
            want = outcome(torch, pair)
        except (RuntimeError, TypeError):
            continue
        if name_of(want) == "bool" and combine is operator.pow:
            continue  # we refuse a power of two bools
        got = outcome(mg, pair)
        assert name_of(got) == name_of(want), pair
        assert_close(got, want, 2 * TOLERANCE.get(name_of(want), 0))
        compared += 1
    assert compared > 150


SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e4, -1e4]
UNARY = (
    "abs acos asin atan ceil cos cosh erf exp expm1 floor isfinite isinf isnan log log10 log1p log2 logical_not neg "
    "reciprocal relu round rsqrt sigmoid sign sin sinh sqrt square tan tanh trunc"
).split()
BINARY = "add atan2 div eq floor_divide fmod ge logical_xor lt maximum minimum mul ne pow remainder sub".split()
REDUCING = "all amax amin any argmax argmin logsumexp log_softmax max mean min softmax std sum var".split()
# Which of two equal zeros these give is unspecified.
EITHER_ZERO = {"amax", "amin", "maximum", "minimum", "relu", "remainder", "sum", "mean", "log_softmax"}


def on_grid(framework, name, values, dtype, grad=False):
    """The op on every value, or on every pair of them, and perhaps its gradients."""
    pairs = np.array(list(itertools.product(values, repeat=2)))
    arrays = [values] if name in UNARY else [pairs] if name in REDUCING else pairs.T.copy()
    inputs = [framework.tensor(array, dtype=getattr(framework, dtype), requires_grad=grad) for array in arrays]
    out = getattr(framework, name)(*inputs, *[1] * (name in REDUCING))
    outs = list(out) if isinstance(out, tuple) else [out]
    if outs[0].requires_grad:
        outs += framework.autograd.grad(outs[0].sum(), inputs)
    return [host(x) for x in outs]


@pytest.mark.parametrize("name", UNARY + BINARY + REDUCING)
def test_nan_infinity_and_signed_zero(name):
    for dtype in FLOATS:
        for got, want in zip(*[on_grid(framework, name, SPECIAL, dtype) for framework in (mg, torch)], strict=True):
            assert_close(got, want, 2 * TOLERANCE[dtype])
            if name not in EITHER_ZERO:
                assert_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("name", [name for name in UNARY + BINARY + REDUCING if name != "floor_divide"])
def test_gradients_at_kinks_ties_and_poles(name):
    """Wherever PyTorch's gradient is a number. Where it is NaN or infinite, ours may be a limit instead."""
    for got, want in zip(*[on_grid(fw, name, SPECIAL[3:], "float64", grad=True) for fw in (mg, torch)], strict=True):
        assert_close(got[np.isfinite(want)], want[np.isfinite(want)], 1e-10)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_extremes(dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min or 2, limits.max, limits.max - 1, 1, 3, -3 if limits.min else 7], dtype)
    exact = "abs neg sign square isinf isfinite add sub mul floor_divide remainder fmod maximum lt sum amin argmax"
    for name in exact.split():
        for got, want in zip(*[on_grid(framework, name, values, dtype) for framework in (mg, torch)], strict=True):
            np.testing.assert_array_equal(got, want, name, strict=True)
    for call in (
        lambda x: x[:, None].div(x, rounding_mode="trunc"), lambda x: x[:, None] ** x[3:], lambda x: x**5,
        lambda x: x << 3, lambda x: x >> 2, lambda x: x == int(limits.max), lambda x: x.char(), lambda x: x.float(),
    ):  # fmt: skip
        np.testing.assert_array_equal(*[host(call(fw.tensor(values))) for fw in (mg, torch)], strict=True)

"""The checks that every random op's record drives, and the generator."""

import numpy as np
import pytest

import minigrad as mg

from ..support.helpers import assert_equal, host
from ..support.op_table import DRAWS

each_draw = pytest.mark.parametrize("draw", DRAWS, ids=lambda draw: draw.name)
COUNT = 40_000


@each_draw
def test_statistics(draw):
    """Each estimate lies within five standard errors."""
    x = host(draw.call(COUNT)).astype(float)
    assert x.shape == (COUNT,) and draw.low <= x.min() and x.max() <= draw.high
    unit = (x - draw.mean) / draw.variance**0.5
    for terms in unit, unit**2 - 1, unit[1:] * unit[:-1]:
        assert abs(terms.mean()) <= 5 * terms.std() / COUNT**0.5 + 1e-9


@each_draw
def test_a_seed_or_a_state_repeats_the_stream(draw):
    generator = mg.manual_seed(5)
    first, state, second = host(draw.call(64)), generator.get_state(), host(draw.call(64))
    assert not np.array_equal(first, second)
    generator.set_state(state)
    assert_equal(draw.call(64), second)
    mg.manual_seed(5)
    assert_equal(draw.call(64), first)
    mg.manual_seed(6)
    assert not np.array_equal(host(draw.call(64)), first)


@pytest.mark.parametrize("draw", [draw for draw in DRAWS if draw.takes_generator], ids=lambda draw: draw.name)
def test_a_generator_is_a_stream_of_its_own(draw):
    mg.manual_seed(5)
    own = draw.call(64, generator=mg.Generator().manual_seed(5))
    assert_equal(draw.call(64), own)


def test_randn_is_normal_into_its_tails():
    share = (np.abs(host(mg.randn(COUNT)))[:, None] > [1, 2, 3]).mean(0)
    want = np.array([0.3173, 0.0455, 0.0027])
    assert (np.abs(share - want) < 5 * np.sqrt(want / COUNT)).all()


def test_randperm_is_a_permutation_and_randint_takes_each_form():
    assert sorted(mg.randperm(50).tolist()) == list(range(50))
    for x in mg.randint(3, (99,)), mg.randint(3, size=(99,)), mg.randint(high=3, size=[99]), mg.randint(0, 3, (99,)):
        assert x.dtype is mg.int64 and set(x.tolist()) == {0, 1, 2}


@pytest.mark.parametrize("make", [mg.rand, mg.randn])
def test_shapes_and_options(make):
    assert [make(shape).shape for shape in [(), (0, 2), (2, 3)]] == [(), (0, 2), (2, 3)]
    x = make(2, dtype=mg.bfloat16, requires_grad=True)
    assert x.dtype is mg.bfloat16 and x.is_leaf and x.requires_grad


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: mg.rand(2, dtype=mg.int64), mg.DTypeError),
        (lambda: mg.randn(-1), mg.ShapeError),
        (lambda: mg.randint(3, 3, (1,)), ValueError),
        (lambda: mg.randint(300, (1,), dtype=mg.uint8), mg.DTypeError),
        (lambda: mg.randperm(-1), mg.ShapeError),
        (lambda: mg.ones(2).normal_(0, -1), ValueError),
        (lambda: mg.default_generator.set_state(mg.ones(16)), mg.DTypeError),
    ],
)
def test_bad_input_is_refused_and_draws_nothing(call, error):
    state = mg.default_generator.get_state()
    with pytest.raises(error):
        call()
    assert_equal(mg.default_generator.get_state(), state)


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        (mg.bfloat16, 0, 1), (mg.bfloat16, 0.1, 0.3), (mg.float16, -1, -0.5), (mg.float16, -6e4, 6e4),
        (mg.float32, 1e6, 1e6 + 1), (mg.float32, -3e38, 3e38), (mg.float64, 2.0**50, 2.0**50 + 4),
    ],
)  # fmt: skip
def test_uniform_draws_fill_their_half_open_range(dtype, low, high):
    x = host(mg.empty(COUNT, dtype=dtype).uniform_(low, high)).astype(float)
    assert low <= x.min() < low + (high - low) / 10 and high - (high - low) / 10 < x.max() < high
    assert abs((x < (low + high) / 2).mean() - 0.5) < 0.05


def test_other_bounded_draws_stay_inside_when_rounded():
    assert mg.randint(1000, 1024, (COUNT,), dtype=mg.bfloat16).max() == 1020
    x = host(mg.nn.init.trunc_normal_(mg.empty(COUNT, dtype=mg.bfloat16), a=-0.1, b=0.1)).astype(float)
    assert -0.1 <= x.min() < -0.099 and 0.099 < x.max() <= 0.1
    assert mg.empty(COUNT, dtype=mg.float16).exponential_(1e5).min() > 0
    assert_equal(mg.empty(2).uniform_(3, 3), [3, 3])
    with pytest.raises(ValueError, match="within the range"):
        mg.empty(2, dtype=mg.float16).uniform_(0, 1e5)
    with pytest.raises(mg.DTypeError, match="cannot hold each integer"):
        mg.randperm(300, dtype=mg.bfloat16)


@pytest.mark.parametrize("fill", [mg.Tensor.uniform_, mg.Tensor.exponential_, mg.Tensor.bernoulli_])
def test_filling_in_parts_draws_what_filling_at_once_does(fill):
    found = []
    for target in mg.empty(600, 500), mg.empty(500, 600).T:
        mg.manual_seed(1)
        found.append(fill(target))
    assert_equal(*found)

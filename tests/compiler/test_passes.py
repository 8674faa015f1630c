"""Simplifying and fusing save work, and keep the numbers."""

import pytest

import minigrad as mg
from minigrad.backends._cpu import native

from ..support.compile_cases import floats
from ..support.helpers import assert_close, assert_equal

pytestmark = pytest.mark.filterwarnings("error:compile")


def test_dead_and_repeated_work_goes_and_chains_fuse():
    @mg.compile
    def function(x, w):
        (x @ w.T).cos()
        return ((x @ w).tanh() * (x @ w) + 1).reshape(2, 2, 3).square().sum(0)

    x, w = floats(4, 3), floats(3, 3)
    assert_close([function(x, w), function(x, w)][1], function.__wrapped__(x, w), 1e-5)
    names = [line.split(" = ")[1].partition("(")[0] for line in function.graph().splitlines()]
    if not native.kernels:
        assert (names, function.source()) == (["matmul", "tanh", "mul", "add", "square", "sum"], "")
    elif not x.is_cuda:
        assert names == ["matmul", "loop<tanh mul add square sum>"] and "float32(tanh(a))" in function.source()


def test_fusing_rounds_each_op_as_eager_does():
    function = mg.compile(lambda a, b: (a * a - b * b).sqrt())
    for _ in range(2):
        assert_equal(function(floats(99), floats(99)), mg.zeros(99))


def test_a_long_sum_does_not_drift():
    function = mg.compile(lambda x: ((x * 0.1).sum(), (x.view(-1, 2) * 0.1).sum(0)))
    for _ in range(2):
        total, columns = function(mg.ones(1 << 20))
        assert_close(mg.cat([total[None] / 2, columns]), [0.1 * (1 << 19)] * 3)

"""An elementwise result does not depend on the path that the size of its operands, or `compile`, picks."""

import functools

import pytest

import minigrad as mg
from minigrad._core import dispatch

from ..support.formulas import assert_like_small_pieces, extreme_operands, on_floats

each_op = pytest.mark.parametrize("op", on_floats(), ids=lambda op: op.name)


@each_op
@pytest.mark.parametrize("dtype", [mg.float32, mg.float64, mg.float16, mg.bfloat16], ids=str)
def test_many_elements(op, dtype):
    operands = extreme_operands(op, dtype)
    assert_like_small_pieces(op, operands, dispatch(op, *operands))


@pytest.mark.parametrize("dtype", [mg.float32, mg.float64], ids=str)
def test_compiled(dtype):
    operands = {op: extreme_operands(op, dtype) for op in on_floats()}
    calls = [functools.partial(dispatch, op) for op in operands]
    compiled = mg.compile(lambda groups: [call(*group) for call, group in zip(calls, groups)], fullgraph=True)
    for _ in range(3):
        results = compiled(list(operands.values()))
    for op, got in zip(operands, results, strict=True):
        assert_like_small_pieces(op, operands[op], got)

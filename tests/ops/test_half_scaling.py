"""A half tensor times or over a 0-d tensor, which is not rounded to half first."""

import pytest

import minigrad as mg

from ..support.helpers import assert_equal


@pytest.mark.parametrize("half", [mg.float16, mg.bfloat16])
@pytest.mark.parametrize("wide", [mg.int64, mg.float32, mg.float64])
@pytest.mark.parametrize("repeats", [1, 20000])
@pytest.mark.parametrize(("name", "values"), [("mul", [0.001, 0.37, -0.61]), ("div", [1000, 37, -61000])])
def test_a_wider_scalar_stays_wide(half, wide, repeats, name, values):
    x, factor = mg.tensor(values * repeats, dtype=half, requires_grad=True), mg.tensor(70000, dtype=wide)
    out, want = getattr(x, name)(factor), getattr(x.float(), name)(70000).to(half)
    assert out.dtype is half
    assert_equal(out.float(), want.float())
    assert_equal(getattr(x.detach().clone(), name + "_")(factor).float(), want.float())
    out.backward(x.detach())
    assert_equal(x.grad.float(), want.float())


def test_the_scalar_gets_a_gradient_of_its_own_dtype():
    factor = mg.tensor(4.0, dtype=mg.float64, requires_grad=True)
    x = mg.tensor([1, 3], dtype=mg.float16)
    (x * factor + x / factor).sum().backward()
    assert factor.grad.dtype is mg.float64 and factor.grad.item() == 3.75

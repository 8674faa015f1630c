"""In-place arithmetic on large tensors is replayed from plans, and must act as the op and a write do."""

import pytest

import minigrad as mg

from ..support.helpers import assert_equal

SIZE = 1 << 15


@pytest.mark.parametrize("dtype", [mg.float32, mg.float64, mg.bfloat16], ids=str)
def test_each_call_takes_its_own_numbers(dtype):
    x, y, z = mg.rand(3, SIZE, dtype=dtype) + 1
    for number in [0.5] * 4 + [0.3, 1, 1.0, 1, 1, 2, -0.7, 0]:
        for name, args, kwargs in [
            ("add", [y], {"alpha": number}), ("sub", [number, y], {}), ("mul", [number], {}), ("div", [y], {}),
            ("addcmul", [y, z], {"value": number}), ("addcdiv", [y, z], {"value": number}), ("add", [x], {}),
            ("add", [number], {"alpha": 2}), ("div", [y], {"rounding_mode": "floor"}),
        ]:  # fmt: skip
            want = getattr(x, name)(*args, **kwargs)
            assert getattr(x, name + "_")(*args, **kwargs) is x
            assert_equal(x, want)


def test_graphs_see_each_write_unless_it_is_through_data():
    w = mg.ones(SIZE, requires_grad=True)
    for _ in range(5):
        before, loss = w.detach().clone(), (w * w).sum()
        w.data.mul_(1.5)
        assert_equal(mg.autograd.grad(loss, w)[0], 2 * before)
        loss = (w * w).sum()
        with mg.no_grad():
            w.mul_(1.5)
        with pytest.raises(mg.GradientError):
            loss.backward()
        with pytest.raises(mg.GradientError, match="leaf"):
            w.mul_(1.5)
        with pytest.raises(mg.ShapeError, match="mul_: several"):
            mg.ones(1).expand(SIZE).mul_(1.5)

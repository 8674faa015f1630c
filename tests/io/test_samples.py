"""The short cuts that make and collate samples give what the general way gives."""

import numpy as np
import pytest

import minigrad as mg
from minigrad._core.dispatch_modes import DispatchMode
from minigrad.utils.data import DataLoader, StackDataset, default_collate


def both_ways(function):
    """The result, after checking it against that under a dispatch mode, which turns every short cut off."""
    quick = function()
    with DispatchMode():
        general = function()
    assert (quick.dtype, quick.shape, quick.stride()) == (general.dtype, general.shape, general.stride())
    assert quick.tolist() == general.tolist()
    return quick


DATA = [3, 0.1, [1, 2**40], [0.1, 1e60], [1, 0.5], [], True, np.float64(0.1), np.uint8(200), np.eye(2, 3, dtype="i4").T]


@pytest.mark.parametrize("dtype", [None, mg.float32, mg.float64, mg.bool])
def test_tensor_of_a_sample(dtype):
    for data in DATA:
        made = both_ways(lambda data=data: mg.tensor(data, dtype=dtype))
        assert not np.shares_memory(made.numpy(), data)


def test_tensor_still_refuses_what_does_not_fit():
    for data, dtype in ([2**70], None), ([300], mg.uint8), ([1e30], mg.int64):
        with pytest.raises(mg.DTypeError):
            mg.tensor(data, dtype=dtype)


@pytest.mark.parametrize("key", [1, -3, np.int64(2), slice(1, 3), slice(-2, 9)], ids=str)
def test_a_row_follows_later_writes(key):
    x, weight = mg.zeros(3, 2), mg.ones(2, requires_grad=True)
    row, inner = both_ways(lambda: x[key]), x[key][0]
    x += weight * 2
    (row.sum() + inner.sum()).backward()
    assert weight.grad.sum().item() == 2 * (row.numel() + inner.numel())


def test_collation():
    x = mg.arange(12.0).view(4, 3)
    for batch in (
        [x[0], x[2]], [x[0, 0], x[1, 1]], [x.T, x.T], [x[0].long(), x[1].half()], [x[0].bfloat16()] * 2, [1, 2],
        [0.1, 2], [1, 0.5], [True, False], [np.float32(1)] * 2, [np.ones(2, "f"), np.ones(2, "d")],
    ):  # fmt: skip
        both_ways(lambda batch=batch: default_collate(batch))


def test_collation_keeps_a_history_that_a_write_gave_its_samples():
    x, weight = mg.zeros(3, 2), mg.ones(2, requires_grad=True)
    rows = [x[0], x[2]]
    x += weight
    default_collate(rows).sum().backward()
    assert weight.grad.tolist() == [2, 2]


def test_stacked_datasets():
    assert list(StackDataset([1, 2], "ab")) == [(1, "a"), (2, "b")]
    (batch,) = DataLoader(StackDataset(x=mg.eye(2), name="ab"), 2)
    assert (batch["x"].tolist(), batch["name"]) == ([[1, 0], [0, 1]], ["a", "b"])
    with pytest.raises(ValueError, match=r"lengths \[2, 1\]"):
        StackDataset([1, 2], [1])

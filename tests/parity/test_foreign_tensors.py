"""The real PyTorch's tensors, given to minigrad."""

import pickle

import pytest
import torch

import minigrad as mg

from ..support.children import run_as_torch


@pytest.mark.parametrize("name", ["float32", "bfloat16", "int64", "bool"])
def test_as_tensor_shares_the_memory_and_tensor_copies_it(name):
    theirs = torch.zeros(2, 3, dtype=getattr(torch, name)).T
    shared, copied = mg.as_tensor(theirs), mg.tensor(theirs)
    theirs[2, 0] = 1
    assert shared.dtype is copied.dtype is getattr(mg, name)
    assert shared.tolist() == theirs.tolist() and not copied.any()


def test_a_gradient_is_not_dropped_silently():
    with pytest.raises(TypeError, match=r"torch\.Tensor; pass its detach"):
        mg.as_tensor(torch.ones(1, requires_grad=True))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, t: x + t, lambda x, t: t * x, lambda x, t: x == t, lambda x, t: x @ t, lambda x, t: x.copy_(t),
        lambda x, t: mg.relu(t), lambda x, t: mg.sum(t), lambda x, t: mg.cat([x, t]), lambda x, t: mg.nn.Parameter(t),
        lambda x, t: mg.nn.Conv1d(2, 2, 1)(t), lambda x, t: mg.optim.SGD([t], 1),
    ],
)  # fmt: skip
def test_elsewhere_the_error_names_the_package(use):
    with pytest.raises(TypeError, match=r"torch\.Tensor"):
        use(mg.ones(2, 2), torch.ones(2, 2))


def test_its_plain_pickles_open_under_the_alias(tmp_path):
    x = torch.arange(6).view(2, 3)
    values = [x[:, 1:].T, x.bfloat16(), x[:0], torch.tensor(True), torch.nn.Parameter(torch.ones(2))]
    (tmp_path / "data.pkl").write_bytes(pickle.dumps(values))
    describe = "[(type(x).__name__, x.dtype, x.shape, x.requires_grad, x.tolist()) for x in values]"
    printed = run_as_torch(tmp_path, f"import pickle; values = pickle.load(open('data.pkl', 'rb')); print({describe})")
    assert printed == f"{eval(describe, {'values': values})}\n"

"""Products of operands of any rank and layout."""

import itertools

import numpy as np
import pytest

import minigrad as mg
from minigrad.autograd import gradcheck, gradgradcheck
from minigrad.backends._cpu import native
from minigrad.ops import matmul, reshape, transpose

from ..support.helpers import assert_close, assert_equal, host, leaf, noise

BATCHES = [None, (), (2,), (1,), (3, 1), (1, 1, 2)]  # None is a vector


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=2)))
def test_transpose_flags_at_every_pair_of_ranks(flags):
    for batches in itertools.product(BATCHES, repeat=2):
        arrays = [noise(3) if b is None else noise(*b, *shape) for b, shape in zip(batches, [(2, 3), (3, 4)])]
        stored = [leaf(a.mT if flag and a.ndim > 1 else a) for a, flag in zip(arrays, flags)]
        out = matmul(*stored, transpose_a=flags[0], transpose_b=flags[1])
        assert_close(out, arrays[0] @ arrays[1], 1e-12)
        plain = [leaf(a) for a in arrays]
        seed = mg.tensor(noise(*out.shape))
        mg.autograd.backward([out, matmul(*plain)], [seed, seed])
        for x, reference, flag in zip(stored, plain, flags):
            assert_close(x.grad, reference.grad.mT if flag and x.ndim > 1 else reference.grad, 1e-12)
    assert gradgradcheck(lambda a, b: matmul(a, b, *flags), [leaf(noise(2, 2, 2)), leaf(noise(2, 2))])


def test_attention_scores_from_permuted_views(device):
    q, k = (noise(2, 96, 5, 48, seed=seed).astype("float32") for seed in (0, 1))
    x, y = leaf(q, mg.float32), leaf(k, mg.float32)
    scores = matmul(transpose(x, (0, 2, 1, 3)), transpose(y, (0, 2, 3, 1)))
    want = q.transpose(0, 2, 1, 3) @ k.transpose(0, 2, 3, 1)
    assert_close(scores, want, 0 if device == "cpu" else 1e-4)  # the CPU promises NumPy's own rounding
    seed = noise(*want.shape)
    scores.backward(mg.tensor(seed))
    assert_close(x.grad, np.einsum("nhqk,nkhc->nqhc", seed, k), 1e-4)
    assert_close(y.grad, np.einsum("nhqk,nqhc->nkhc", seed, q), 1e-4)


@pytest.mark.skipif(not native.kernels, reason="needs the kernels")
def test_only_plain_data_is_multiplied_by_numpy(monkeypatch):
    a, b = (noise(40, 40, seed=seed).astype("float32") for seed in (0, 1))
    data, weight = mg.tensor(a, device="cpu", requires_grad=True), mg.nn.Parameter(mg.tensor(b, device="cpu"))
    assert_equal(data @ weight.detach(), a @ b)
    monkeypatch.delattr(np, "matmul")
    assert_close(data @ weight, a @ b, 1e-4)
    assert_close((data * 2) @ weight.detach(), 2 * a @ b, 1e-4)
    with mg.no_grad():
        assert_close(data @ weight.T, a @ b.T, 1e-4)


@pytest.mark.parametrize(
    "product",
    [
        lambda a, b: a.T @ a,
        lambda a, b: a[:, 1] @ b.T,
        lambda a, b: a.expand(3, 4, 4) @ b.expand(2, 1, 4, 4).mT,
        lambda a, b: a[:1].expand(4, 4) @ b[:, :1].expand(4, 2),
        lambda a, b: reshape(a.T, (2, 4, 2)) @ reshape(b[::2], (2, 4)),
    ],
)
def test_views_multiply_as_their_copies_do(product, monkeypatch):
    a, b = leaf(noise(4, 4)), leaf(noise(4, 4, seed=1))
    assert gradcheck(product, [a, b])
    got = product(a, b)
    monkeypatch.setattr(mg.Tensor, "__matmul__", lambda x, y: host(x) @ host(y))
    assert_close(got, product(a, b), 1e-12)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [("int8", "int8", mg.int32), ("uint8", "int8", mg.int32), ("int16", "int16", mg.int64)],
)
def test_narrow_integers_do_not_wrap_round(left, right, result):
    a, b = np.full((2, 700), np.iinfo(left).max, left), np.full((700, 3), np.iinfo(right).max, right)
    out = mg.tensor(a) @ mg.tensor(b)
    assert out.dtype is result
    assert_equal(out, a.astype("int64") @ b.astype("int64"))


def test_the_founding_three_are_also_in_autograd():
    assert (mg.autograd.matmul, mg.autograd.reshape, mg.autograd.transpose) == (matmul, reshape, transpose)

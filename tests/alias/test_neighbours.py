"""Libraries that were written for PyTorch's tensors, on ours."""

import importlib.util

import numpy as np
import pytest

import minigrad as mg

from ..support.children import python, run_as_torch
from ..support.helpers import assert_close, leaf, noise


def needs(name):
    return pytest.mark.skipif(not importlib.util.find_spec(name), reason=f"needs {name}")


def test_einops_gives_values_and_gradients_without_the_alias():
    einops = pytest.importorskip("einops")
    x = leaf(values := noise(2, 3, 4))
    for function in (
        lambda x: einops.rearrange([x, x], "n a b (c d) -> (n d) b a c", c=2),
        lambda x: einops.repeat(einops.reduce(x, "a b c -> c a", "max"), "c a -> a n c", n=2),
        lambda x: einops.einsum(x, x, "a b c, a d c -> b d"),
        lambda x: einops.unpack(*einops.pack([x, x[:, 0]], "a *"), "a *")[1],
    ):
        assert_close(function(x), function(values))
        assert mg.autograd.gradcheck(function, (x,))


@needs("einops")
def test_einops_may_be_imported_first(tmp_path):
    source = "import einops, minigrad; print(einops.reduce(minigrad.ones(2, 3), 'a b -> a', 'sum').tolist())"
    assert python(tmp_path, "-c", source).stdout == "[3.0, 3.0]\n"


def test_tensorboardx_reads_our_tensors():
    summary = pytest.importorskip("tensorboardX.summary")
    x = mg.tensor([1.0, 3.0], dtype=mg.bfloat16, requires_grad=True)
    assert summary.scalar("loss", x.sum()).value[0].simple_value == 4
    assert summary.make_np(np.ones(2)).tolist() == [1, 1]


def test_safetensors_under_the_alias(tmp_path):
    run_as_torch(tmp_path, """
        import safetensors, safetensors.torch as st, torch

        def same(a, b):
            torch.testing.assert_close(a, b, rtol=0, atol=0)

        x = torch.randn(3, 4)
        tensors = {"a": x, "b": x.bfloat16(), "c": x > 0, "d": torch.tensor(7), "e": torch.ones(0, 2)}
        st.save_file(tensors, "t.safetensors")
        loaded = st.load_file("t.safetensors")
        same(st.load(st.save(tensors)), tensors)
        with safetensors.safe_open("t.safetensors", "pt") as file:
            same(file.get_slice("a")[1:, :2], x[1:, :2])
        del file
        st.save_file({"a": -x}, "t.safetensors")
        same(loaded, tensors)

        def tied():
            model = torch.nn.Sequential(torch.nn.Embedding(3, 2), torch.nn.Linear(2, 3))
            model[1].weight = model[0].weight
            return model

        st.save_model(first := tied(), "m.safetensors")
        st.load_model(second := tied(), "m.safetensors")
        same(second.state_dict(), first.state_dict())
        assert len(st.load_file("m.safetensors")) == 2
    """)  # fmt: skip


@needs("torchdiffeq")
def test_torchdiffeq_and_its_adjoint_under_the_alias(tmp_path):
    printed = run_as_torch(tmp_path, """
        import torch, torchdiffeq

        class Growth(torch.nn.Module):
            def forward(self, t, y):
                return self.rate * y

        for solve in torchdiffeq.odeint, torchdiffeq.odeint_adjoint:
            growth = Growth()
            growth.rate = torch.nn.Parameter(torch.tensor(0.5))
            end = solve(growth, torch.ones(1), torch.tensor([0.0, 2.0]), rtol=1e-5, atol=1e-6)[-1]
            end.backward()
            print(end.item(), growth.rate.grad.item())
    """)  # fmt: skip
    assert_close([*map(float, printed.split())], [np.e, 2 * np.e] * 2, 1e-3)
